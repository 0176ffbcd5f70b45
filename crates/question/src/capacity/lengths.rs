//! How the budget is divided among trials.

use corewise_model::load::Load;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec, total_time};
use corewise_model::units::Span;

use super::question::CapacityQuestion;
use crate::probe;

/// An ordinary trial takes the budget divided by this, so a larger budget buys longer trials rather than more.
const TRIALS_PER_BUDGET: f64 = 22.0;
const MIN_TRIAL_SECONDS: f64 = 0.15;
/// The length of the confirmation trial: long enough to catch a stall twice if it comes every five seconds.
const CONFIRMATION_SECONDS: f64 = 10.0;

/// The lengths of trials, in seconds, for one question after one history.
pub struct TrialLengths<'a> {
    pub question: &'a CapacityQuestion,
    pub history: &'a [Trial],
}

impl TrialLengths<'_> {
    pub fn budget(&self) -> f64 {
        self.question.budget.as_secs_f64()
    }

    pub fn spent(&self) -> f64 {
        total_time(self.history).as_secs_f64()
    }

    pub fn ordinary(&self) -> f64 {
        (self.budget() / TRIALS_PER_BUDGET).max(MIN_TRIAL_SECONDS)
    }

    /// The length of a trial that only has to show on which side of the capacity it is.
    pub fn brief(&self) -> f64 {
        (self.ordinary() / 4.0).max(MIN_TRIAL_SECONDS)
    }

    pub fn confirmation(&self) -> f64 {
        CONFIRMATION_SECONDS.min(self.budget() / 3.0).max(2.0 * self.ordinary())
    }

    pub fn probed_latency(&self) -> f64 {
        probe::latency(self.history)
    }

    pub fn spec(&self, purpose: TrialPurpose, load: Load, seconds: f64) -> TrialSpec {
        // The queue starts empty and the connections closed, which is not how a server under steady load is.
        let settling = (seconds / 10.0).max(2.0 * self.probed_latency()).min(seconds / 2.0);
        // With think times, a queue fills to within 1/e of its final length in each cycle.
        let settling = settling.max(2.0 * self.question.scale.think_cycle.as_secs_f64());
        let crashed = self.history.last().is_some_and(|trial| matches!(trial.outcome, TrialOutcome::Crashed(_)));
        let warmup = match self.question.warmup {
            _ if purpose == TrialPurpose::Probe => Span::default(),
            Some(warmup) if crashed || purpose == TrialPurpose::Saturate => warmup,
            _ if purpose == TrialPurpose::Saturate && !load.is_paced() => whole_millis(seconds),
            _ if purpose == TrialPurpose::Saturate => whole_millis(seconds.max(settling)),
            _ => whole_millis(settling),
        };
        // Odd multiples of the golden ratio keep the trials of neighbouring seeds apart.
        let seed = self.question.seed ^ (self.history.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let think_cycle = matches!(load, Load::Users(_) | Load::Visits(_)).then_some(self.question.scale.think_cycle);
        TrialSpec { think_cycle, ..TrialSpec::new(purpose, load, warmup, whole_millis(seconds), seed) }
    }

    /// The trial, shortened to what is left of the budget; none if that would take more than half of it away.
    pub fn within_budget(&self, spec: TrialSpec) -> Option<TrialSpec> {
        let recent = self.history.iter().rev().take(6).filter(|trial| trial.spec.load.is_paced());
        let draining =
            recent.map(Trial::overhead).max().unwrap_or_default().as_secs_f64() + spec.duration.as_secs_f64() / 10.0;
        let left = self.budget() - self.spent() - spec.warmup.as_secs_f64() - draining;
        let duration = spec.duration.min(whole_millis(left));
        (duration.0 >= spec.duration.0 / 2).then_some(TrialSpec { duration, ..spec })
    }
}

fn whole_millis(seconds: f64) -> Span {
    Span::from_millis((seconds * 1e3) as u64)
}
