//! How much load a server can take within each objective. docs/capacity.md gives the method.

mod bounds;
mod caveats;
mod conclusion;
mod errors;
mod evidence;
mod fit;
mod nearby;
mod opening;
mod schedule;
mod search;
mod speed;
mod standing;

use corewise_model::answer::{Answer, Unit};
use corewise_model::slo::{Goal, Slo};
use corewise_model::trial::{Load, Scale, Trial, TrialSpec};
use corewise_model::units::{Count, Rate, Span};

pub(crate) use self::bounds::unfilled_queue;
use crate::{Question, probe};

#[derive(Clone, Debug, PartialEq)]
pub struct CapacityQuestion {
    /// Each gets its own answer, from shared trials.
    pub goals: Vec<Goal>,
    /// For all trials together, those of a resumed history included.
    pub budget: Span,
    /// No trial offers more.
    pub max_rate: Option<Rate>,
    /// No trial has more.
    pub connection_cap: Option<Count>,
    /// How long the server is under load before anything is measured: at first, and again after a crash.
    pub warmup: Option<Span>,
    pub seed: u64,
    /// What the workload counts load in.
    pub scale: Scale,
    /// Where the capacity is thought to be, in the workload's unit. The search starts there.
    pub expected: Option<f64>,
}

impl Question for CapacityQuestion {
    fn next(&self, history: &[Trial]) -> Option<TrialSpec> {
        if self.scale.unit == Unit::Speed {
            return speed::next(self, history);
        }
        let plan = || opening::next(self, history).or_else(|| search::next(self, history));
        probe::dead_end(history).is_none().then(plan).flatten()
    }

    fn conclude(&self, history: &[Trial]) -> Answer {
        if self.scale.unit == Unit::Speed { speed::answer(self, history) } else { conclusion::answer(self, history) }
    }

    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>> {
        self.goals.iter().map(|goal| opening::resolve(goal, history)).collect()
    }
}

/// An amount of load in the workload's unit. The search knows of it only that more is harder.
type Level = f64;

/// Each takes memory in the generator.
const MOST_USERS: Level = 2e6;

impl CapacityQuestion {
    /// A minute, or more where each trial has to wait for users who think.
    pub fn usual_budget(scale: Scale) -> Span {
        Span::from_secs((50.0 * scale.cycle.as_secs_f64()).round().max(60.0))
    }

    pub(crate) fn highest_level(&self) -> Level {
        let level = self.max_rate.unwrap_or(Rate::HIGHEST).0 / self.scale.requests_per_level;
        if self.scale.unit == Unit::Users { level.floor().clamp(1.0, MOST_USERS) } else { level }
    }

    pub(crate) fn load_at(&self, level: Level) -> Load {
        let rate = Rate(level.max(Rate::LOWEST.0));
        match self.scale.unit {
            Unit::RequestsPerSecond => Load::Rate(rate),
            Unit::VisitsPerSecond => Load::Visits(rate),
            Unit::Speed => Load::Speed(level),
            Unit::Users => Load::Users(Count(level.round().max(1.0) as u32)),
        }
    }

    /// The seconds in which each one of the unit comes to the server once.
    pub(crate) fn period(&self) -> f64 {
        if self.scale.unit == Unit::Users { self.scale.cycle.as_secs_f64().max(1e-3) } else { 1.0 }
    }
}
