//! How much load a server can take within each objective. docs/capacity.md gives the method.

mod bounds;
mod caveats;
mod conclusion;
mod evidence;
mod fit;
mod opening;
mod schedule;
mod search;

use corewise_model::answer::{Answer, Unit};
use corewise_model::slo::{Goal, Slo};
use corewise_model::trial::{Load, Trial};
use corewise_model::units::{Rate, Span};

use crate::{Question, Step, probe};

#[derive(Clone, Debug, PartialEq)]
pub struct CapacityQuestion {
    /// Each gets its own answer, from shared trials.
    pub goals: Vec<Goal>,
    /// For all trials together, those of a resumed history included.
    pub budget: Span,
    /// No trial offers more.
    pub max_rate: Option<Rate>,
    /// How long the server is under load before anything is measured: at first, and again after a crash.
    pub warmup: Option<Span>,
    pub seed: u64,
}

impl Question for CapacityQuestion {
    fn next(&self, history: &[Trial]) -> Step {
        let plan = || opening::next(self, history).or_else(|| search::next(self, history));
        match probe::dead_end(history).is_none().then(plan).flatten() {
            Some(spec) => Step::Run(spec),
            None => Step::Conclude(self.conclude(history)),
        }
    }
}

impl CapacityQuestion {
    /// The answer that `history` supports, however short it is.
    pub fn conclude(&self, history: &[Trial]) -> Answer {
        conclusion::answer(self, history)
    }

    /// The goals with every limit absolute; none until a light load has been measured, if one is relative.
    pub fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.goals.iter().map(|goal| opening::resolve(goal, history)).collect()
    }

    fn highest_level(&self) -> Level {
        self.max_rate.unwrap_or(Rate::HIGHEST).0
    }
}

/// An amount of load in [`UNIT`]. The search knows of it only that more is harder.
type Level = f64;

const UNIT: Unit = Unit::RequestsPerSecond;

fn load_at(level: Level) -> Load {
    Load::Rate(Rate(level.max(Rate::LOWEST.0)))
}

fn level_of(load: Load) -> Option<Level> {
    match load {
        Load::Rate(rate) => Some(rate.0),
        _ => None,
    }
}
