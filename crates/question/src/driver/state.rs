//! What the driver goes by: the search, what its trials are for, and those so far.

use corewise_model::deployment::Deployment;
use corewise_model::load::Load;
use corewise_model::results::compare::Metric;
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose, TrialSpec};
use corewise_model::units::Span;

use crate::CapacityQuestion;

/// What the trials are for, which sets how their time is divided.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    /// The capacity of one deployment.
    Capacity,
    /// A quick ranking of many.
    Screen,
    /// The ratios of a few capacities, and nothing else.
    Confirm,
    Compare(Metric),
    Scale,
}

impl Focus {
    /// The kinds of round in a replicate, in order, each with its share of the time. Each runs at least once.
    /// A few users meet unlike queues on two servers, so their ratio of capacities is mostly known from the throughputs.
    pub(super) fn kinds(self, has_few_users: bool) -> Vec<(TrialPurpose, f64)> {
        use TrialPurpose::*;
        match self {
            Self::Capacity => vec![(Saturate, 0.0), (Search, 1.0)],
            Self::Screen => vec![(Screen, 0.7), (Saturate, 0.3)],
            Self::Confirm if has_few_users => vec![(Pair, 0.4), (Saturate, 0.6)],
            Self::Confirm => vec![(Pair, 0.65), (Saturate, 0.35)],
            Self::Compare(Metric::Capacity) if !has_few_users => vec![(Pair, 0.55), (Steady, 0.13), (Saturate, 0.32)],
            Self::Compare(Metric::Capacity | Metric::Throughput | Metric::Cpu) => {
                vec![(Pair, 0.25), (Steady, 0.13), (Saturate, 0.62)]
            }
            Self::Compare(_) => vec![(Pair, 0.25), (Steady, 0.62), (Saturate, 0.13)],
            Self::Scale => vec![(Pair, 0.5), (Confirm, 0.125), (Steady, 0.125), (Saturate, 0.25)],
        }
    }

    /// The number of rounds that a replicate is cut into, where trials need not be longer for other reasons.
    pub(super) fn rounds(self) -> f64 {
        match self {
            Self::Capacity => 35.0,
            Self::Screen => 4.0,
            Self::Confirm | Self::Compare(_) | Self::Scale => 7.0,
        }
    }
}

pub struct Driver<'a> {
    pub search: &'a CapacityQuestion,
    pub focus: Focus,
    /// The trials so far that count as evidence here, and against `budget`.
    pub history: Vec<&'a Trial>,
    /// In seconds.
    pub budget: f64,
    /// None while a relative limit waits for its light trial.
    pub slos: Option<Vec<Slo>>,
}

impl<'a> Driver<'a> {
    /// For a question that has the whole history and budget.
    pub fn new(search: &'a CapacityQuestion, focus: Focus, history: &'a [Trial]) -> Self {
        let (budget, slos) = (search.budget.as_secs_f64(), search.resolve(history));
        Self { search, focus, history: history.iter().collect(), budget, slos }
    }

    pub(super) fn spec(&self, deployment: &Deployment, purpose: TrialPurpose, load: Load, duration: Span) -> TrialSpec {
        // Odd multiples of the golden ratio keep the trials of neighbouring seeds apart.
        let seed = self.search.seed ^ (self.history.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let spec = TrialSpec::new(purpose, load, Span::default(), duration, seed);
        TrialSpec { deployment: deployment.clone(), round: Some(self.history.len()), ..spec }
    }
}
