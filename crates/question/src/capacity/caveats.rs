//! The doubts about a capacity: those of the trials that it rests on, and those of the search as a whole.

use std::time::Duration;

use corewise_model::answer::{Capacity, Interval, LimitedBy};
use corewise_model::doubt::{Caveat, Doubt};
use corewise_model::slo::Clause;
use corewise_model::trial::{Outcome, Trial};
use corewise_model::units::{Share, Span};
use corewise_model::verdict::Verdict;

use super::conclusion::PERSISTENT;
use super::errors;
use super::evidence::{Evidence, Observation, Observations};
use super::nearby::near;
use super::schedule::Schedule;
use crate::doubts::{doubts_of, one_of_each_code, too_few_samples};

/// An interval that reaches further than this from its estimate gets a doubt, with the budget for half as far.
const WIDE: f64 = 0.1;

pub fn all<'a>(
    schedule: &Schedule,
    observations: &Observations,
    results: impl Iterator<Item = (&'a Evidence<'a>, Option<Capacity>)>,
) -> Vec<Caveat> {
    let from_lab = |trial: &Trial| match trial.outcome {
        Outcome::Crashed(_) => doubts_of(trial, &[]),
        _ => trial.doubts.clone(),
    };
    // The generator's share of a core grows with the load, and the last trial is the nearest to the capacity.
    let shared = schedule.history.iter().rev().flat_map(|trial| &trial.doubts).find(|it| it.code == "shared_cores");
    let mut caveats: Vec<_> = shared.cloned().into_iter().chain(schedule.history.iter().flat_map(from_lab)).collect();
    caveats.extend(observations.set_aside.as_ref().and_then(set_aside).map(Caveat::from));
    for (evidence, capacity) in results {
        caveats.extend(recurring_stall(evidence).map(Caveat::from));
        caveats.extend(match capacity {
            Some(capacity) => about(&capacity, evidence, schedule),
            None => usual(&Vec::from_iter(evidence.judged.iter().map(|&(seen, _)| seen)), evidence),
        });
    }
    one_of_each_code(caveats)
}

fn set_aside(seen: &Observation) -> Option<Doubt> {
    Some(Doubt::TrialSetAside { load: seen.trial.spec.load, stall: *seen.stalls.iter().max()? })
}

fn recurring_stall(evidence: &Evidence) -> Option<Doubt> {
    let (count, longest) = (evidence.stalls().count() as u64, evidence.stalls().max()?);
    (count > 1).then_some(Doubt::RecurringStall { count, longest })
}

fn about(capacity: &Capacity, evidence: &Evidence, schedule: &Schedule) -> Vec<Caveat> {
    let near = near(capacity.interval.level(), evidence);
    let mut caveats = usual(&near, evidence);
    // Whatever made the trials above invalid is what stopped the search, or blurs its answer.
    let invalid: Vec<_> = evidence.with(Verdict::Invalid).filter(|seen| seen.level >= capacity.interval.low).collect();
    if capacity.limited_by == LimitedBy::Generator || invalid.len() >= near.len().max(PERSISTENT) {
        caveats.extend(usual(&invalid, evidence));
    }
    let pooled = |clause: &Clause| {
        let measured = near.iter().filter_map(|seen| seen.trial.measurement());
        too_few_samples(clause, measured.map(|measured| measured.observed(clause.class.as_deref()).scheduled()).sum())
    };
    let errors::Pooled { share, failures } = errors::pooled(capacity.interval.level(), evidence);
    let failed = failures.into_iter().next().map(|first| Doubt::RequestsFailed { share, first });
    let doubts = [failed, evidence.slo.clauses.iter().find_map(pooled), wide(capacity, schedule)];
    caveats.extend(doubts.into_iter().flatten().map(Caveat::from));
    caveats
}

/// The doubts that cover half the time of `trials`. What only a stray trial has is in the interval already. Samples are
/// counted over all trials, and a queue that grew is a failure here, so neither is a doubt about one trial.
fn usual(trials: &[&Observation], evidence: &Evidence) -> Vec<Caveat> {
    let slos = std::slice::from_ref(evidence.slo);
    let raised: Vec<_> = trials.iter().map(|seen| (seen.trial.spec.duration.0, doubts_of(seen.trial, slos))).collect();
    let total: Duration = raised.iter().map(|(length, _)| length).sum();
    let is_usual = |caveat: &&Caveat| {
        let sharing = raised.iter().filter(|(_, caveats)| caveats.iter().any(|other| other.code == caveat.code));
        !matches!(caveat.code.as_str(), "too_few_samples" | "queue_grew")
            && sharing.map(|(length, _)| length).sum::<Duration>() >= total / 2
    };
    raised.iter().flat_map(|(_, caveats)| caveats).filter(is_usual).cloned().collect()
}

fn wide(capacity: &Capacity, schedule: &Schedule) -> Option<Doubt> {
    let Interval { estimate, low, high } = capacity.interval;
    let reach = estimate.zip(high).map(|(estimate, high)| f64::max(estimate - low, high - estimate) / estimate);
    // An interval narrows with the root of the time spent. A very wide one says too little to extrapolate far from.
    let times = reach.map_or(4.0, |reach| (2.0 * reach / WIDE).powi(2).min(30.0));
    let half_minutes = (schedule.spent().max(schedule.budget()) * times / 30.0).ceil();
    let doubt = Doubt::WideInterval { reach: reach.map(Share), budget_needed: Span::from_secs(30.0 * half_minutes).0 };
    (capacity.limited_by == LimitedBy::Server && reach.is_none_or(|reach| reach > WIDE)).then_some(doubt)
}
