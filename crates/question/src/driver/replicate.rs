//! A replicate: one start of some deployments, which are then warmed and measured together. It begins with their probes.

use corewise_model::deployment::Deployment;
use corewise_model::doubts::DoubtCode;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, total_time};

use super::warm_up::WarmUp;
use crate::probe;

/// A server that responds has broken down only if a trial had this many requests to fail. Fewer can all fail by chance.
const MIN_ERROR_RESPONSES: u64 = 5;

#[derive(Clone, Copy)]
pub struct Replicate<'a, 'b>(pub &'b [&'a Trial]);

/// The trials of a run from before replicates count as one.
pub fn replicates<'a, 'b>(history: &'b [&'a Trial]) -> impl DoubleEndedIterator<Item = Replicate<'a, 'b>> {
    history.chunk_by(|one, next| next.spec.replicate.is_none() || one.spec.round == next.spec.round).map(Replicate)
}

pub fn seconds<'a>(trials: impl IntoIterator<Item = &'a &'a Trial>) -> f64 {
    total_time(trials.into_iter().copied()).as_secs_f64()
}

pub fn fast_forward_seconds(trials: &[&Trial]) -> f64 {
    trials.iter().filter_map(|trial| trial.fast_forward).map(|time| time.as_secs_f64()).sum()
}

/// The seconds of a trial without those in which new visitors were fast-forwarded.
pub fn seconds_under_load(trial: &Trial) -> f64 {
    trial.took.saturating_sub(*trial.fast_forward.unwrap_or_default()).as_secs_f64()
}

pub fn trials_of<'a>(history: &[&'a Trial], deployment: &Deployment) -> Vec<&'a Trial> {
    history.iter().copied().filter(|trial| trial.spec.deployment == *deployment).collect()
}

/// Whether a trial only prepares for measuring.
pub fn is_setup(trial: &Trial) -> bool {
    matches!(trial.spec.purpose, TrialPurpose::Probe | TrialPurpose::WarmUp)
}

/// Whether the server crashed, or every request failed. A server that has gone away must not be taken for a slow one.
pub fn is_breakdown(trial: &Trial) -> bool {
    match &trial.outcome {
        TrialOutcome::Measured(it) => {
            let least = if it.statuses.is_empty() { 1 } else { MIN_ERROR_RESPONSES };
            it.scheduled() >= least && it.classes.iter().all(|class| class.derived || class.observed.ok.count() == 0)
        }
        TrialOutcome::Crashed(_) | TrialOutcome::FailedToStart(_) => true,
        TrialOutcome::Lost(_) => false,
    }
}

impl<'a> Replicate<'a, '_> {
    fn probes(self) -> impl Iterator<Item = &'a Trial> {
        self.0.iter().copied().take_while(|trial| trial.spec.replicate.is_some())
    }

    /// The deployments that started and responded.
    pub fn deployments(self) -> Vec<&'a Deployment> {
        self.probes().filter(|probe| probe::unusable(probe).is_none()).map(|probe| &probe.spec.deployment).collect()
    }

    /// The seconds for which it was to be measured. None if it cannot go on.
    pub fn planned(self) -> Option<f64> {
        let is_lost = self.probes().any(|probe| matches!(probe.outcome, TrialOutcome::Lost(_)));
        let has_broken_down = self.0.iter().skip(self.probes().count()).any(|trial| is_breakdown(trial));
        Some(self.0.first()?.spec.replicate?.as_secs_f64()).filter(|_| !is_lost && !has_broken_down)
    }

    /// Whether its deployments can run at the same time.
    pub fn is_together(self) -> bool {
        self.0.iter().flat_map(|trial| &trial.doubts).all(|doubt| doubt.code != DoubtCode::NOT_INTERLEAVED)
    }

    /// The seconds that starting and warming its deployments, and fast-forwarding their visitors, would take again.
    /// Finding how long that is took longer.
    pub fn setup_again(self) -> f64 {
        let own = || self.deployments().into_iter().map(|deployment| WarmUp::of(trials_of(self.0, deployment)));
        let longest = own().map(|it| if it.steps > 1 { it.record.0 } else { it.seconds }).fold(0.0, f64::max);
        seconds(&Vec::from_iter(self.probes())) + longest * own().count() as f64 + fast_forward_seconds(self.0)
    }
}
