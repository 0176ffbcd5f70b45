//! The doubts about a capacity: those of the trials that it rests on, and those of the search as a whole.

use std::time::Duration;

use corewise_model::doubts::{Doubt, DoubtCode};
use corewise_model::failure::Failure;
use corewise_model::results::{Capacity, LimitedBy, Uncertainty};
use corewise_model::slo::{Clause, Slo};
use corewise_model::tally::Tally;
use corewise_model::trial::{Trial, TrialOutcome};
use corewise_model::units::{Share, Span};
use corewise_model::verdict::Verdict;

use super::found::Found;
use super::nearby::near;
use crate::doubts::{doubts_of, too_few_samples};
use crate::driver::warm_up::WarmUp;

/// A confidence interval with a larger relative half-width gets a doubt.
const MAX_HALF_WIDTH: f64 = 0.1;

/// What the lab noticed in the trials of one deployment, and its crashes.
pub fn of_lab(trials: &[&Trial]) -> Vec<Doubt> {
    let of_trial = |trial: &&Trial| match trial.outcome {
        TrialOutcome::Crashed(_) => doubts_of(trial, &[]),
        _ => trial.doubts.clone(),
    };
    // The generator's share of a core grows with the load, and the last trial is the nearest to the capacity.
    let shared = trials.iter().rev().flat_map(|trial| &trial.doubts).find(|it| it.code == DoubtCode::SHARED_CORES);
    let was_cut_short = |trial: &&Trial| {
        let limit = trial.spec.flow.as_ref()?.fast_forward.filter(|&limit| trial.fast_forward >= Some(limit))?;
        Some(Doubt::visits_too_long(*limit))
    };
    let first = shared.cloned().into_iter().chain(trials.iter().find_map(was_cut_short));
    first.chain(trials.iter().flat_map(of_trial)).collect()
}

/// The doubts about one of several deployments that were measured against each other. `trials` are its own.
pub fn of_side(trials: &[&Trial], found: &Found) -> Vec<Doubt> {
    let warm_up = WarmUp::of(trials.iter().copied());
    let cold = warm_up.settled_after().is_none().then(|| Doubt::never_settled(*Span::from_secs(warm_up.seconds)));
    [of_lab(trials), Vec::from_iter(cold), of_capacity(found)].concat()
}

pub fn of_capacity(found: &Found) -> Vec<Doubt> {
    let (evidence, slo) = (&found.evidence, found.evidence.slo);
    let stalls: Vec<_> = evidence.samples.iter().flat_map(|sample| sample.stalls.iter().copied()).collect();
    let longest = stalls.iter().max().filter(|_| stalls.len() > 1);
    let mut doubts = Vec::from_iter(longest.map(|&longest| Doubt::recurring_stall(stalls.len() as u64, longest)));
    let Some(capacity) = found.capacity else { return [doubts, prevailing(&evidence.trials, slo)].concat() };

    let level = capacity.interval.estimate_or_low();
    let near = near(level, evidence, |_| true);
    doubts.extend(prevailing(&near, slo));
    // The cause of the invalid trials above the capacity is what stopped the search.
    if capacity.limited_by == LimitedBy::Generator {
        let invalid = evidence.trials.iter().copied().filter(|trial| trial.verdict(slo) == Verdict::Invalid);
        doubts.extend(prevailing(&Vec::from_iter(invalid), slo));
    }
    let all = Tally::sum(found.up_to(level).map(|measured| measured.observed(None)));
    let failures = Failure::merged(found.up_to(level).flat_map(|measured| measured.failures.clone()));
    doubts.extend(
        failures
            .first()
            .map(|first| Doubt::requests_failed(Share::of(all.errors() as f64, all.scheduled() as f64), first)),
    );
    let pooled = |clause: &Clause| {
        too_few_samples(clause, found.up_to(f64::MAX).map(|it| it.observed(clause.class.as_deref()).scheduled()).sum())
    };
    doubts.extend(slo.clauses.iter().find_map(pooled));
    doubts
}

/// The doubts that apply to at least half the time of `trials`. A stray trial's effect is already in the interval. Samples
/// are counted over all trials, and trends within one short trial are chance or overload, so those doubts are dropped.
fn prevailing(trials: &[&Trial], slo: &Slo) -> Vec<Doubt> {
    let raised: Vec<_> =
        trials.iter().map(|trial| (*trial.spec.duration, doubts_of(trial, std::slice::from_ref(slo)))).collect();
    let total: Duration = raised.iter().map(|(length, _)| length).sum();
    let prevails = |doubt: &&Doubt| {
        let sharing = raised.iter().filter(|(_, doubts)| doubts.iter().any(|other| other.code == doubt.code));
        ![DoubtCode::TOO_FEW_SAMPLES, DoubtCode::QUEUE_GREW, DoubtCode::NOT_WARMED_UP].contains(&doubt.code)
            && sharing.map(|(length, _)| length).sum::<Duration>() >= total / 2
    };
    raised.iter().flat_map(|(_, doubts)| doubts).filter(prevails).cloned().collect()
}

/// For a wide interval after a run of `seconds`. It names a budget only if sampling is the larger part.
pub fn wide(capacity: Capacity, uncertainty: Option<Uncertainty>, seconds: f64) -> Option<Doubt> {
    let Some((width, Uncertainty { sampling, wandering })) = capacity.interval.half_width().zip(uncertainty) else {
        let budget = rounded_budget(4.0 * seconds);
        return (capacity.limited_by == LimitedBy::Server).then(|| Doubt::wide_interval(None, budget, None));
    };
    let (budget, then) = longer_budget(seconds, sampling.0, MAX_HALF_WIDTH / 2.0);
    (sampling.0.hypot(wandering.0) > MAX_HALF_WIDTH).then(|| match sampling > wandering {
        true => Doubt::wide_interval(Some(Share(width)), budget, Some(Share(then.hypot(wandering.0)))),
        false => Doubt::speed_wandered(Share(width)),
    })
}

/// A budget that takes a `sampling` error towards the `wanted` one, and the error that it would leave. That falls with the
/// square root of the time spent, but a very wide interval extrapolates badly.
pub fn longer_budget(seconds: f64, sampling: f64, wanted: f64) -> (Duration, f64) {
    let budget = rounded_budget(seconds * (sampling / wanted).powi(2).clamp(2.0, 16.0));
    (budget, sampling * (seconds / budget.as_secs_f64()).sqrt())
}

/// Rounds up to half a minute.
fn rounded_budget(seconds: f64) -> Duration {
    *Span::from_secs(30.0 * (seconds / 30.0).ceil())
}
