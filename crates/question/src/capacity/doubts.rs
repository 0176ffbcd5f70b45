//! The doubts about a capacity: those of the trials that it rests on, and those of the search as a whole.

use std::time::Duration;

use corewise_model::doubts::{Doubt, DoubtCode};
use corewise_model::results::{Capacity, Interval, LimitedBy};
use corewise_model::slo::Clause;
use corewise_model::trial::{Trial, TrialOutcome};
use corewise_model::units::{Share, Span};
use corewise_model::verdict::Verdict;

use super::errors;
use super::evidence::{Evidence, Observation, Observations, PERSISTENT_TRIALS};
use super::lengths::TrialLengths;
use super::nearby::near;
use crate::doubts::{doubts_of, one_of_each_code, too_few_samples};

/// A confidence interval with a larger relative half-width gets a doubt, which names the budget for half of this.
const MAX_HALF_WIDTH: f64 = 0.1;

pub fn all<'a>(
    lengths: &TrialLengths,
    observations: &Observations,
    results: impl Iterator<Item = (&'a Evidence<'a>, Option<Capacity>)>,
) -> Vec<Doubt> {
    let from_lab = |trial: &Trial| match trial.outcome {
        TrialOutcome::Crashed(_) => doubts_of(trial, &[]),
        _ => trial.doubts.clone(),
    };
    // The generator's share of a core grows with the load, and the last trial is the nearest to the capacity.
    let shared =
        lengths.history.iter().rev().flat_map(|trial| &trial.doubts).find(|it| it.code == DoubtCode::SHARED_CORES);
    let mut doubts: Vec<_> = shared.cloned().into_iter().chain(lengths.history.iter().flat_map(from_lab)).collect();
    let set_aside = |obs: &Observation| Some(Doubt::trial_set_aside(obs.trial.spec.load, *obs.stalls.iter().max()?));
    doubts.extend(observations.set_aside.as_ref().and_then(set_aside));
    for (evidence, capacity) in results {
        doubts.extend(recurring_stall(evidence));
        doubts.extend(match capacity {
            Some(capacity) => about_capacity(&capacity, evidence, lengths),
            None => prevailing(&Vec::from_iter(evidence.verdicts.iter().map(|&(obs, _)| obs)), evidence),
        });
    }
    one_of_each_code(doubts)
}

fn recurring_stall(evidence: &Evidence) -> Option<Doubt> {
    let (count, longest) = (evidence.stalls().count() as u64, evidence.stalls().max()?);
    (count > 1).then_some(Doubt::recurring_stall(count, longest))
}

fn about_capacity(capacity: &Capacity, evidence: &Evidence, lengths: &TrialLengths) -> Vec<Doubt> {
    let level = capacity.interval.estimate_or_low();
    let near = near(level, evidence);
    let mut doubts = prevailing(&near, evidence);
    // The cause of the invalid trials above the capacity is what stopped the search or widened its interval.
    let invalid: Vec<_> = evidence.with(Verdict::Invalid).filter(|obs| obs.level >= capacity.interval.low).collect();
    if capacity.limited_by == LimitedBy::Generator || invalid.len() >= near.len().max(PERSISTENT_TRIALS) {
        doubts.extend(prevailing(&invalid, evidence));
    }
    let pooled = |clause: &Clause| {
        let measured = near.iter().filter_map(|obs| obs.trial.measurement());
        too_few_samples(clause, measured.map(|measured| measured.observed(clause.class.as_deref()).scheduled()).sum())
    };
    let failures = errors::failures(level, evidence);
    let failed = failures.first().map(|first| Doubt::requests_failed(errors::share(level, evidence), first));
    let of_search = [failed, evidence.slo.clauses.iter().find_map(pooled), wide(capacity, lengths)];
    doubts.extend(of_search.into_iter().flatten());
    doubts
}

/// The doubts that apply to at least half the time of `trials`. A stray trial's effect is already in the interval.
/// Samples are counted over all trials, and a growing queue is a failure here, so those two doubts are dropped.
fn prevailing(trials: &[&Observation], evidence: &Evidence) -> Vec<Doubt> {
    let slos = std::slice::from_ref(evidence.slo);
    let raised: Vec<_> = trials.iter().map(|obs| (obs.trial.spec.duration.0, doubts_of(obs.trial, slos))).collect();
    let total: Duration = raised.iter().map(|(length, _)| length).sum();
    let prevails = |doubt: &&Doubt| {
        let sharing = raised.iter().filter(|(_, doubts)| doubts.iter().any(|other| other.code == doubt.code));
        ![DoubtCode::TOO_FEW_SAMPLES, DoubtCode::QUEUE_GREW].contains(&doubt.code)
            && sharing.map(|(length, _)| length).sum::<Duration>() >= total / 2
    };
    raised.iter().flat_map(|(_, doubts)| doubts).filter(prevails).cloned().collect()
}

fn wide(capacity: &Capacity, lengths: &TrialLengths) -> Option<Doubt> {
    let Interval { estimate, low, high } = capacity.interval;
    let half_width = estimate.zip(high).map(|(estimate, high)| f64::max(estimate - low, high - estimate) / estimate);
    // An interval narrows with the square root of the time spent, but a very wide one extrapolates badly.
    let times = half_width.map_or(4.0, |half_width| (2.0 * half_width / MAX_HALF_WIDTH).powi(2).min(30.0));
    let half_minutes = (lengths.spent().max(lengths.budget()) * times / 30.0).ceil();
    let doubt = Doubt::wide_interval(half_width.map(Share), Span::from_secs(30.0 * half_minutes).0);
    (capacity.limited_by == LimitedBy::Server && half_width.is_none_or(|half_width| half_width > MAX_HALF_WIDTH))
        .then_some(doubt)
}
