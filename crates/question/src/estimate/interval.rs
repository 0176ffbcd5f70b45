//! The confidence interval of a capacity: its resamples, widened by what resampling cannot show.

use std::ops::Range;

use corewise_model::results::Interval;

use super::clause::Limit;
use super::resample::{Resampled, half_width};
use super::sample::{self, Sample};
use super::speed;

/// Even a pure queue shows some excess by chance. So the excess counts more and more as the loss of capacity that it causes
/// goes through these multiples of the steady limit's half-width.
const EXCESS_COUNTS: Range<f64> = 0.5..1.5;
/// The error that comes from the width of the levels, and from each trial's beginning with an empty queue.
const MODEL_ERROR: f64 = 0.01;
/// The low end allows for twice as much excess again as was seen, up to this share of the capacity.
const MAX_UNSEEN_EXCESS: f64 = 0.2;
/// A speed that wanders has dips that the run did not meet. They lower the low end by this share of its deviation.
const UNSEEN_DIPS: f64 = 0.7;
/// A few blocks can agree by chance. So the half-width is at least this over the square root of the departures, which is
/// about that of exponential service times.
const MIN_HALF_WIDTH: f64 = 2.4;

/// The errors of a run that resampling its trials cannot show.
#[derive(Clone, Copy)]
pub struct ErrorModel {
    /// The standard deviation of the server's speed, as a share of it.
    wander: f64,
    departures: f64,
}

impl ErrorModel {
    pub fn of(samples: &[Sample]) -> Self {
        let open = samples.iter().filter_map(|sample| Some((sample.load?, sample::for_speed(sample.trial))));
        let (wander, _) = speed::wander(&speed::readings(&Vec::from_iter(open), usize::MAX));
        Self { wander, departures: samples.iter().map(Sample::departures).sum() }
    }

    pub fn interval(self, limits: &Resampled<Limit>) -> Interval {
        let chance = half_width(limits.map(|limit| limit.steady).interval()).unwrap_or(0.0);
        let loss = 1.0 - limits.point.full / limits.point.steady;
        let share = ramp(loss / chance.min(0.3), EXCESS_COUNTS);
        let resampled = limits.map(|limit| limit.steady + share * (limit.full - limit.steady)).interval();
        let Some(centre) = resampled.estimate.filter(|&estimate| estimate > 0.0) else { return resampled };
        let least = (MIN_HALF_WIDTH / self.departures.sqrt()).exp();
        let (low, high) = (resampled.low.min(centre / least), resampled.high.map(|high| high.max(centre * least)));
        // The excess is mostly rare events, of which a run more often sees too few than too many.
        let rare_events = (UNSEEN_DIPS * self.wander).hypot((2.0 * loss).min(MAX_UNSEEN_EXCESS));
        Interval { low, high, ..resampled }.widened([MODEL_ERROR.hypot(rare_events), MODEL_ERROR])
    }
}

/// Rises from 0 to 1 as `value` goes through the range.
pub fn ramp(value: f64, Range { start, end }: Range<f64>) -> f64 {
    if value.is_nan() { 0.0 } else { ((value - start) / (end - start)).clamp(0.0, 1.0) }
}
