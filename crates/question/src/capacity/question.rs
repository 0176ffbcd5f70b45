//! The parameters of a capacity search, and its unit of load.

use corewise_model::load::{Load, LoadScale, LoadUnit};
use corewise_model::slo::SloSpec;
use corewise_model::units::{Count, Rate, Span};

/// An amount of load in the workload's unit. The search assumes only that more is harder.
pub type Level = f64;

/// The most virtual users in a trial. Each takes memory in the generator.
const MAX_USERS: Level = 2e6;

#[derive(Clone, Debug, PartialEq)]
pub struct CapacityQuestion {
    /// The SLOs. Each gets its own capacity, from shared trials.
    pub goals: Vec<SloSpec>,
    /// The time for all trials together, including those before a resume.
    pub budget: Span,
    /// The highest request rate that a trial may offer.
    pub max_rate: Option<Rate>,
    /// The most connections that a trial may open.
    pub connection_cap: Option<Count>,
    /// How long the server is under load before anything is measured: at first, and again after a crash.
    pub warmup: Option<Span>,
    pub seed: u64,
    /// The workload's unit of load.
    pub scale: LoadScale,
    /// Where the capacity is thought to be, in the workload's unit. The search starts there.
    pub expected: Option<f64>,
}

impl CapacityQuestion {
    /// The default budget: a minute, or more if each trial has to wait out think times.
    pub fn default_budget(scale: LoadScale) -> Span {
        Span::from_secs((50.0 * scale.think_cycle.as_secs_f64()).round().max(60.0))
    }

    pub(crate) fn highest_level(&self) -> Level {
        let level = self.max_rate.unwrap_or(Rate::HIGHEST).0 / self.scale.requests_per_level;
        if self.scale.unit == LoadUnit::Users { level.floor().clamp(1.0, MAX_USERS) } else { level }
    }

    pub(crate) fn load_at(&self, level: Level) -> Load {
        let rate = Rate(level.max(Rate::LOWEST.0));
        match self.scale.unit {
            LoadUnit::RequestsPerSecond => Load::Rate(rate),
            LoadUnit::VisitsPerSecond => Load::Visits(rate),
            LoadUnit::Speed => Load::Speed(level),
            LoadUnit::Users => Load::Users(Count(level.round().max(1.0) as u32)),
        }
    }

    /// The seconds between two arrivals from one unit of load: a user's cycle, or 1 for a rate.
    pub(crate) fn period(&self) -> f64 {
        if self.scale.unit == LoadUnit::Users { self.scale.think_cycle.as_secs_f64().max(1e-3) } else { 1.0 }
    }
}
