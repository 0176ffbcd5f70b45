//! The curve of latency against load. It is the capacity at a range of limits, so it passes through the result.

use corewise_model::results::{CurvePoint, Interval};
use corewise_model::slo::{Clause, SloCondition, Statistic};
use corewise_model::units::Span;

use crate::estimate::Evidence;
use crate::estimate::resample::Resampled;

/// The limits: as shares of the lowest latency of any trial, and then as shares of the way from there to the SLO's limit.
const UNDER_LOWEST: [f64; 3] = [0.3, 0.6, 0.85];
const TOWARDS_LIMIT: [f64; 11] = [0.0, 0.01, 0.03, 0.08, 0.17, 0.33, 0.6, 1.0, 1.7, 3.0, 6.0];
const RESAMPLES: usize = 30;
const POINTS: u32 = 40;
/// A load is left out if its latency is known only to within this factor.
const MAX_SPREAD: f64 = 1.25;

/// The curve of `clause`, or of the SLO's first limit on latency, or else of the mean; and the clause that it shows.
pub fn of<'a>(evidence: &Evidence<'a>, clause: Option<&Clause>) -> (Vec<CurvePoint>, Option<&'a Clause>) {
    let of_latency = evidence.slo.clauses.iter().enumerate().filter_map(|(index, it)| match it.condition {
        SloCondition::Latency(statistic, limit) => Some((index, Some(it), statistic, Some(limit.as_secs_f64()))),
        SloCondition::Errors(_) => None,
    });
    let (index, shown, statistic, limit) =
        of_latency.min_by_key(|it| it.1 != clause).unwrap_or((0, None, Statistic::Mean, None));
    let Some(lowest) = evidence.open().filter_map(|sample| statistic.of(&sample.clauses[index].0)).min() else {
        return (Vec::new(), shown);
    };
    let lowest = lowest.as_secs_f64();
    let way = limit.map_or(10.0 * lowest, |limit| if limit > lowest { limit - lowest } else { lowest });
    let limits =
        UNDER_LOWEST.map(|share| share * lowest).into_iter().chain(TOWARDS_LIMIT.map(|share| lowest + share * way));
    let errors = evidence.error_model();
    let capacity = |limit: f64| {
        let estimator =
            evidence.estimator_of(vec![(index, SloCondition::Latency(statistic, Span::from_secs(limit)))])?;
        Some((limit, errors.interval(&Resampled::with(RESAMPLES, evidence.blocks, |draw| estimator.limit(draw)))))
    };
    let capacities: Vec<_> = limits.filter_map(capacity).collect();
    // The latency under a load is the least limit whose capacity reaches it. This gives the least and the most that it is.
    let latency = |load: f64, capacity: fn(Interval) -> f64| {
        let reached = capacities.iter().position(|(_, interval)| capacity(*interval) >= load)?;
        let [(below, less), (limit, more)] =
            [reached.saturating_sub(1), reached].map(|at| (capacities[at].0, capacity(capacities[at].1)));
        let between = below + (load - less) / (more - less) * (limit - below);
        // A limit that no load meets says only that the latency is above it.
        Some(if more > less && less > 0.0 { [between; 2] } else { [below, limit] }.map(|seconds| 1e3 * seconds))
    };
    let end =
        capacities.iter().filter_map(|(_, interval)| interval.estimate).fold(0.0, f64::max).min(evidence.heaviest());
    let point = |step: u32| {
        // The points are closer together where the curve bends.
        let load = end * (1.0 - (1.0 - f64::from(step) / f64::from(POINTS)).powi(2));
        let [_, estimate] =
            latency(load, Interval::estimate_or_low).filter(|[least, most]| *most < MAX_SPREAD * least)?;
        let low = latency(load, |it| it.high.unwrap_or(f64::MAX))?[0].min(estimate);
        let high = latency(load, |it| it.low).map(|[_, high]| high.max(estimate));
        Some(CurvePoint { load, latency_ms: Interval { estimate: Some(estimate), low, high } })
    };
    ((1..=POINTS).filter(|_| end > 0.0).filter_map(point).collect(), shown)
}
