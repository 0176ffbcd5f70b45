//! The values that fill a request's text: drawn from a range or a table, or captured from an earlier answer.

use std::sync::Arc;

use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::pick::Picker;
use crate::schedule::Part;
use crate::text::Encoding;

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slot {
    Drawn { variable: usize, column: usize },
    Captured(usize),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub(crate) stock: Stock,
    pub(crate) in_turn: bool,
    /// Whether a visit draws it again for each request.
    pub(crate) per_request: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stock {
    Numbers { first: i64, count: usize },
    Rows(Vec<Vec<String>>),
}

impl Variable {
    fn picker(&self) -> Picker {
        let count = match &self.stock {
            Stock::Numbers { count, .. } => *count,
            Stock::Rows(rows) => rows.len(),
        };
        if self.in_turn { Picker::InTurn { next: 0, count } } else { Picker::Evenly { count } }
    }
}

/// One loop's draws.
pub(crate) struct Dealer {
    variables: Arc<[Variable]>,
    pickers: Vec<Picker>,
}

/// The values of one visit or lone request.
#[derive(Default)]
pub(crate) struct Hand {
    drawn: Vec<Option<usize>>,
    captured: Vec<Option<Box<[u8]>>>,
}

impl Hand {
    pub fn clear(&mut self) {
        self.drawn.clear();
        self.captured.clear();
    }

    pub fn capture(&mut self, index: usize, value: &[u8]) {
        self.captured.resize(self.captured.len().max(index + 1), None);
        self.captured[index] = Some(value.into());
    }

    pub fn captured(&self, index: usize) -> Option<&[u8]> {
        self.captured.get(index)?.as_deref()
    }
}

impl Dealer {
    pub fn new(variables: Arc<[Variable]>, part: Part) -> Self {
        Self { pickers: variables.iter().map(|variable| variable.picker().for_part(part)).collect(), variables }
    }

    /// Draws those of a request's variables that the hand lacks, or that last for one request only.
    pub fn deal(&mut self, hand: &mut Hand, variables: &[usize], random: &mut Pcg64Mcg) {
        hand.drawn.resize(self.variables.len(), None);
        for &variable in variables {
            if hand.drawn[variable].is_none() || self.variables[variable].per_request {
                hand.drawn[variable] = Some(self.pickers[variable].next(random));
            }
        }
    }

    pub fn write(&self, hand: &Hand, slot: Slot, encoding: Encoding, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        let value = match slot {
            Slot::Captured(index) => hand.captured(index).unwrap_or_default(),
            Slot::Drawn { variable, column } => {
                match (&self.variables[variable].stock, hand.drawn[variable].unwrap_or(0)) {
                    (Stock::Numbers { first, .. }, drawn) => {
                        digits.format(first.wrapping_add_unsigned(drawn as u64)).as_bytes()
                    }
                    (Stock::Rows(rows), drawn) => rows[drawn][column].as_bytes(),
                }
            }
        };
        encoding.write(value, out);
    }
}
