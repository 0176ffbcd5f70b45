//! What is known of queues that a fitted curve does not know, as corrections to its crossing.

use std::time::Duration;

use corewise_model::slo::{Clause, Statistic, Test};
use corewise_model::trial::{Load, TrialSpec};
use corewise_model::verdict::Verdict;
use corewise_stats::crossing::Crossing;

use super::Level;
use super::conclusion::PERSISTENT;
use super::evidence::{Evidence, Observation};

/// Where every trial below some load passed, the estimate and the low end lie at most these factors under it.
const CLEAN_REACH: (f64, f64) = (1.15, 1.6);
/// A trial has outrun the server if that delivered under this share of its rate.
const KEPT_UP: f64 = 0.75;
/// With fewer requests than this, it may do so by chance.
const COUNTABLE: f64 = 30.0;

pub fn corrected(crossing: Crossing, clause: &Clause, evidence: &Evidence) -> Crossing {
    let Some(passed) = evidence.highest_pass() else { return crossing };
    let (most, beyond) = delivered(evidence).unwrap_or((f64::INFINITY, f64::INFINITY));
    let Crossing { estimate, low, high } = under_overload(near_failures(crossing, passed, evidence), passed, evidence);
    let low = low.min(most) / (1.0 + usually_unfilled(clause, passed, evidence));
    Crossing { estimate: estimate.min(most), low, high: high.min(beyond) }
}

/// Short trials can pass at a rate that the server never delivered. Once a failed trial has outrun it, this gives the most
/// that it delivered then or in a pass, and the lowest rate that is far beyond that and was not kept up with.
fn delivered(evidence: &Evidence) -> Option<(Level, Level)> {
    let latency = Statistic::Mean.of(&evidence.lightest(Verdict::Pass)?.trial.measurement()?.observed(None))?;
    let rate = |seen: &Observation| {
        let TrialSpec { load, warmup, duration, .. } = seen.trial.spec;
        // Before the first answers are due, no server delivers any.
        let is_telling = matches!(load, Load::Rate(_)) && latency <= *warmup + *duration / 20;
        Some(seen.trial.measurement().filter(|_| is_telling)?.achieved().0)
    };
    let is_short = |seen: &Observation| rate(seen).is_some_and(|rate| rate < KEPT_UP * seen.level);
    let outran = evidence.with(Verdict::Fail).filter(|seen| is_short(seen) || seen.queue_grew && rate(seen).is_some());
    let longest = outran.max_by(|one, other| one.periods.total_cmp(&other.periods))?;
    // One request more or less at each end is much in a short trial.
    let surely = |seen: &Observation| rate(seen).map_or(seen.level, |rate| rate - 2.0 / seen.periods);
    let most = evidence.with(Verdict::Pass).chain([longest]).map(surely).reduce(f64::max).filter(|&most| most > 0.0)?;
    let beyond = evidence
        .valid()
        .filter(|seen| seen.level * seen.periods >= COUNTABLE && is_short(seen) && most < KEPT_UP * seen.level);
    Some((most, beyond.map(|seen| seen.level).fold(f64::INFINITY, f64::min)))
}

/// The share by which a load can exceed what the server can do without one trial showing a growing queue.
pub fn unnoticed_overload(level: Level, periods: f64) -> f64 {
    4.0 / (level * periods).sqrt()
}

/// A few heavy failures can favour a shallow curve that crosses far below any load that was seen to fail.
fn near_failures(crossing: Crossing, passed: Level, evidence: &Evidence) -> Crossing {
    let lowest = |verdict| evidence.lightest(verdict).map(|seen| seen.level);
    match (lowest(Verdict::Pass), lowest(Verdict::Fail)) {
        (Some(light), Some(failed)) if failed > 2.0 * light && !evidence.stalls_dominate() => {
            let clean = passed.min(failed);
            let estimate = crossing.estimate.max(clean / CLEAN_REACH.0);
            let high = if estimate > crossing.estimate { crossing.high.max(clean) } else { crossing.high };
            Crossing { estimate, low: crossing.low.max(clean / CLEAN_REACH.1), high }
        }
        _ => crossing,
    }
}

/// No more is proved than has passed, and the capacity is under a load above that which outran the server, or
/// else under a run of failures.
fn under_overload(crossing: Crossing, passed: Level, evidence: &Evidence) -> Crossing {
    let outran = evidence.with(Verdict::Fail).filter(|seen| seen.queue_grew && seen.level > passed);
    let mut most = outran.map(|seen| seen.level).fold(f64::INFINITY, f64::min);
    if crossing.high.min(most).is_infinite() && evidence.above_passes(Verdict::Fail).count() >= PERSISTENT {
        most = evidence.above_passes(Verdict::Fail).fold(passed, f64::max);
    }
    let estimate = if crossing.estimate < most { crossing.estimate } else { (passed * most).sqrt() };
    Crossing { estimate, low: crossing.low.min(passed).min(estimate), high: crossing.high.min(most) }
}

/// Each trial starts with an empty queue, so it passes at a share too much load if it ends before the queue has grown
/// to the limit.
pub fn unfilled_queue(limit: Duration, level: Level, periods: f64) -> f64 {
    (2.0 * limit.as_secs_f64() / periods).min(unnoticed_overload(level, periods))
}

/// That share in the usual trial. It matters where the limit is long for the trials and some load has failed.
fn usually_unfilled(clause: &Clause, level: Level, evidence: &Evidence) -> f64 {
    let (Test::Latency(_, limit), Some(_)) = (clause.test, evidence.with(Verdict::Fail).next()) else { return 0.0 };
    let total: f64 = evidence.valid().map(|seen| seen.periods).sum();
    let typical = evidence.valid().map(|seen| seen.periods.powi(2)).sum::<f64>() / total;
    unfilled_queue(*limit, level, typical)
}
