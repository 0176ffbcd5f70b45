//! Fits the Universal Scalability Law (USL) by weighted least squares, with profile-likelihood confidence intervals.

use corewise_model::results::Interval;
use corewise_model::results::scale::{ScalePoint, UslFit};
use corewise_stats::paired::{NORMAL_95, student_t};

/// The law has three parameters, and a curve through three points would fit whatever they are.
const MIN_POINTS: usize = 4;
/// A coefficient under this bends no curve within a thousand cores.
const TOLERANCE: f64 = 1e-9;

#[derive(Clone, Copy, Debug)]
pub struct CapacityPoint {
    pub size: f64,
    pub capacity: f64,
    /// The standard error of the capacity.
    pub error: f64,
}

/// The fit, or why it is withheld.
pub(super) fn of_points<'a>(points: impl Iterator<Item = &'a ScalePoint> + Clone) -> Result<UslFit, String> {
    if points.clone().any(|point| point.cpu_quota.is_some()) {
        return Err("the law describes cores, not quotas".to_owned());
    }
    let measured = |point: &ScalePoint| {
        // The machine's wandering moves all sizes alike, and is not in their speedups.
        let capacity = point.capacity?.interval;
        let Interval { estimate, low, high } =
            point.speedup.filter(|it| it.high > Some(it.low)).map_or(Some(capacity), |speedup| {
                let base = capacity.estimate? / speedup.estimate?;
                Some(speedup.map(|speedup| base * speedup))
            })?;
        let error = ((high? - low) / 2.0 / NORMAL_95).max(estimate? / 1e3);
        Some(CapacityPoint { size: point.size, capacity: estimate?, error }).filter(|_| error > 0.0)
    };
    let measured: Vec<_> = points.filter_map(measured).collect();
    fit(&measured).ok_or_else(|| {
        format!(
            "it needs {MIN_POINTS} capacities with both bounds, on cores that the load generator does not share, and has {}",
            measured.len()
        )
    })
}

pub fn fit(points: &[CapacityPoint]) -> Option<UslFit> {
    let degrees_of_freedom = points.len().checked_sub(MIN_POINTS)? + 1;
    let by_contention = |contention| minimise(|coherence| squared_error(points, contention, coherence).0);
    let by_coherence = |coherence| minimise(|contention| squared_error(points, contention, coherence).0);
    let (contention, least) = minimise(|contention| by_contention(contention).1);
    let coherence = by_contention(contention).0;
    // The points' standard errors are a minimum. Their scatter about the curve may show more, but is estimated from few
    // degrees of freedom.
    let tolerable =
        least + NORMAL_95.powi(2).max(student_t(degrees_of_freedom).powi(2) * least / degrees_of_freedom as f64);
    let single = squared_error(points, contention, coherence).1;
    let contention = around(contention, |value| by_contention(value).1 <= tolerable);
    let coherence = around(coherence, |value| by_coherence(value).1 <= tolerable);
    let peak =
        |contention: f64, coherence: f64| (coherence > 0.0).then(|| ((1.0 - contention) / coherence).sqrt().max(1.0));
    let high = peak(contention.low, coherence.low);
    let estimate = high.and(peak(contention.estimate_or_low(), coherence.estimate_or_low()));
    let peak = peak(contention.high?, coherence.high?).map(|low| Interval { estimate, low, high });
    Some(UslFit { single, contention, coherence, peak })
}

/// The sum of squared errors, and the capacity at size 1 that minimises it.
fn squared_error(points: &[CapacityPoint], contention: f64, coherence: f64) -> (f64, f64) {
    let scaled = |point: &CapacityPoint| {
        (UslFit::shape(contention, coherence, point.size) / point.error, point.capacity / point.error)
    };
    let sum = |term: &dyn Fn((f64, f64)) -> f64| points.iter().map(scaled).map(term).sum::<f64>();
    let single = sum(&|(shape, capacity)| shape * capacity) / sum(&|(shape, _)| shape * shape);
    (sum(&|(shape, capacity)| (capacity - single * shape).powi(2)), single)
}

/// The position in 0..1 and the value of the minimum of a unimodal function.
fn minimise(function: impl Fn(f64) -> f64) -> (f64, f64) {
    let (mut low, mut high) = (0.0, 1.0);
    while high - low > TOLERANCE {
        let third = (high - low) / 3.0;
        if function(low + third) <= function(high - third) { high -= third } else { low += third }
    }
    (low, function(low))
}

/// The interval within 0..1 around `best` whose values are `plausible`.
fn around(best: f64, plausible: impl Fn(f64) -> bool) -> Interval {
    let edge = |mut beyond: f64| {
        let mut within = if plausible(beyond) { beyond } else { best };
        while (beyond - within).abs() > TOLERANCE {
            let middle = within.midpoint(beyond);
            if plausible(middle) { within = middle } else { beyond = middle }
        }
        within
    };
    Interval { estimate: Some(best), low: edge(0.0), high: Some(edge(1.0)) }
}
