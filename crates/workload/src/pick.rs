//! Which of several requests, visits or rows comes next: at random by weight, or in turn.

use std::sync::Arc;

use corewise_model::text::BadInput;
use rand::RngExt;
use rand_distr::weighted::WeightedAliasIndex;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::sequences::{Cursor, Sequences};

/// The name of the sequence of a list's entries or sessions. It cannot clash with the name of a value.
pub(crate) const ENTRIES: &str = "(entries)";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pick {
    ByWeight(Vec<f64>),
    InTurn,
}

impl Pick {
    /// The share of the picks that each of `count` things gets.
    pub(crate) fn shares(&self, count: usize) -> Vec<f64> {
        let Self::ByWeight(weights) = self else { return vec![1.0 / count as f64; count] };
        let whole: f64 = weights.iter().sum();
        weights.iter().map(|weight| weight / whole).collect()
    }

    pub(crate) fn picker(&self, count: usize, sequences: &Sequences) -> Result<Picker, BadInput> {
        Ok(match self {
            Self::ByWeight(weights) => Picker::ByWeight(by_weight(weights.iter().copied())?.into()),
            Self::InTurn if count == 1 => Picker::from_first(count),
            Self::InTurn => Picker::InTurn(sequences.cursor(ENTRIES, count)),
        })
    }
}

pub(crate) fn by_weight(weights: impl Iterator<Item = f64>) -> Result<WeightedAliasIndex<f64>, BadInput> {
    WeightedAliasIndex::new(weights.collect()).map_err(|cause| BadInput(format!("the weights are unusable: {cause}")))
}

/// Chooses the index of the next item. Each event loop has its own copy.
#[derive(Clone)]
pub(crate) enum Picker {
    ByWeight(Arc<WeightedAliasIndex<f64>>),
    Evenly {
        count: usize,
    },
    /// In order through the whole run, together with the other loops.
    InTurn(Cursor),
    /// In order within one loop and one trial.
    FromFirst {
        next: usize,
        count: usize,
    },
}

impl Picker {
    pub fn from_first(count: usize) -> Self {
        Self::FromFirst { next: 0, count }
    }

    #[inline]
    pub fn next(&mut self, random: &mut Pcg64Mcg) -> usize {
        match self {
            Self::ByWeight(weights) => random.sample(&**weights),
            Self::Evenly { count } => random.random_range(0..*count),
            Self::InTurn(cursor) => cursor.next(),
            Self::FromFirst { next, count } => std::mem::replace(next, if *next + 1 < *count { *next + 1 } else { 0 }),
        }
    }
}
