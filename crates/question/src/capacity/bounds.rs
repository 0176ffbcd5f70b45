//! Corrects a fitted capacity with facts about queues that the fit ignores.

use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::slo::{Clause, SloCondition, Statistic};
use corewise_model::trial::TrialSpec;
use corewise_model::verdict::Verdict;
use corewise_stats::crossing::Crossing;

use super::evidence::{Evidence, Observation, PERSISTENT_TRIALS};
use super::question::Level;

/// If every trial below some load passed, the estimate and the lower bound are at most these factors under that load.
const MAX_GAP_BELOW_PASSES: (f64, f64) = (1.15, 1.6);
/// A trial overloaded the server if the throughput was under this share of the offered rate.
const MIN_THROUGHPUT_SHARE: f64 = 0.75;
/// With fewer requests than this, throughput can fall short by chance.
const MIN_REQUESTS: f64 = 30.0;

pub fn corrected(crossing: Crossing, clause: &Clause, evidence: &Evidence) -> Crossing {
    let Some(passed) = evidence.highest_pass() else { return crossing };
    let (most, beyond) = delivered(evidence).unwrap_or((f64::INFINITY, f64::INFINITY));
    let Crossing { estimate, low, high } = under_overload(near_failures(crossing, passed, evidence), passed, evidence);
    let low = low.min(most) / (1.0 + typical_unfilled_queue(clause, passed, evidence));
    Crossing { estimate: estimate.min(most), low, high: high.min(beyond) }
}

/// Short trials can pass at a rate that the server never sustained. Once a failed trial has overloaded it, this returns
/// the highest throughput of that trial and the passes, and the lowest overloading rate far above that.
fn delivered(evidence: &Evidence) -> Option<(Level, Level)> {
    let latency = Statistic::Mean.of(&evidence.lightest(Verdict::Pass)?.trial.measurement()?.observed(None))?;
    let rate = |obs: &Observation| {
        let TrialSpec { load, warmup, duration, .. } = obs.trial.spec;
        // Trials shorter than the server's latency are ignored here.
        let is_long_enough = matches!(load, Load::Rate(_)) && latency <= *warmup + *duration / 20;
        Some(obs.trial.measurement().filter(|_| is_long_enough)?.achieved().0)
    };
    let is_short = |obs: &Observation| rate(obs).is_some_and(|rate| rate < MIN_THROUGHPUT_SHARE * obs.level);
    let overloaded = evidence.with(Verdict::Fail).filter(|obs| is_short(obs) || obs.queue_grew && rate(obs).is_some());
    let longest = overloaded.max_by(|one, other| one.periods.total_cmp(&other.periods))?;
    // One request more or less at each end matters in a short trial.
    let proven_rate = |obs: &Observation| rate(obs).map_or(obs.level, |rate| rate - 2.0 / obs.periods);
    let most =
        evidence.with(Verdict::Pass).chain([longest]).map(proven_rate).reduce(f64::max).filter(|&most| most > 0.0)?;
    let beyond = evidence.valid().filter(|obs| {
        obs.level * obs.periods >= MIN_REQUESTS && is_short(obs) && most < MIN_THROUGHPUT_SHARE * obs.level
    });
    Some((most, beyond.map(|obs| obs.level).fold(f64::INFINITY, f64::min)))
}

/// The share by which a load can exceed the server's throughput without one trial showing a growing queue.
pub fn unnoticed_overload(level: Level, periods: f64) -> f64 {
    4.0 / (level * periods).sqrt()
}

/// Keeps the capacity near the loads that failed. A few severe failures can favour a shallow curve that crosses far
/// below any of them.
fn near_failures(crossing: Crossing, passed: Level, evidence: &Evidence) -> Crossing {
    let lowest = |verdict| evidence.lightest(verdict).map(|obs| obs.level);
    match (lowest(Verdict::Pass), lowest(Verdict::Fail)) {
        (Some(light), Some(failed)) if failed > 2.0 * light && !evidence.stalls_dominate() => {
            let clean = passed.min(failed);
            let estimate = crossing.estimate.max(clean / MAX_GAP_BELOW_PASSES.0);
            let high = if estimate > crossing.estimate { crossing.high.max(clean) } else { crossing.high };
            Crossing { estimate, low: crossing.low.max(clean / MAX_GAP_BELOW_PASSES.1), high }
        }
        _ => crossing,
    }
}

/// Caps the lower bound at the highest pass, and the upper bound at the lowest overload above it, or else at the top of
/// a series of failures.
fn under_overload(crossing: Crossing, passed: Level, evidence: &Evidence) -> Crossing {
    let overloaded = evidence.with(Verdict::Fail).filter(|obs| obs.queue_grew && obs.level > passed);
    let mut most = overloaded.map(|obs| obs.level).fold(f64::INFINITY, f64::min);
    if crossing.high.min(most).is_infinite() && evidence.above_passes(Verdict::Fail).count() >= PERSISTENT_TRIALS {
        most = evidence.above_passes(Verdict::Fail).fold(passed, f64::max);
    }
    let estimate = if crossing.estimate < most { crossing.estimate } else { (passed * most).sqrt() };
    Crossing { estimate, low: crossing.low.min(passed).min(estimate), high: crossing.high.min(most) }
}

/// The share of excess load at which a trial can still pass, because it starts with an empty queue and ends before the
/// wait has grown to `limit`.
pub fn unfilled_queue(limit: Duration, level: Level, periods: f64) -> f64 {
    (2.0 * limit.as_secs_f64() / periods).min(unnoticed_overload(level, periods))
}

/// [`unfilled_queue`] for a trial of typical length. It applies to a latency limit, once some load has failed.
fn typical_unfilled_queue(clause: &Clause, level: Level, evidence: &Evidence) -> f64 {
    let (SloCondition::Latency(_, limit), Some(_)) = (clause.condition, evidence.with(Verdict::Fail).next()) else {
        return 0.0;
    };
    let total: f64 = evidence.valid().map(|obs| obs.periods).sum();
    let typical = evidence.valid().map(|obs| obs.periods.powi(2)).sum::<f64>() / total;
    unfilled_queue(*limit, level, typical)
}
