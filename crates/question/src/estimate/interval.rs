//! The confidence interval of a capacity: its resamples, widened by what resampling cannot show.

use std::ops::Range;

use corewise_model::load::LoadUnit;
use corewise_model::results::Interval;

use super::clause::Limit;
use super::resample::Resampled;
use super::sample::{self, Sample};
use super::speed;

/// Even a pure queue shows some excess by chance. So the excess counts more and more as the loss of capacity that it causes
/// goes through these multiples of the steady limit's half-width.
const EXCESS_COUNTS: Range<f64> = 0.5..1.5;
/// The error that comes from the width of the levels, and from each trial's beginning with an empty queue.
const MODEL_ERROR: f64 = 0.01;
/// The excess is mostly rare events, of which a run more often sees too few than too many. So the low and the high end allow
/// for these multiples of the loss that it caused, up to this share of the capacity.
const UNSEEN_EXCESS: [f64; 2] = [2.0, 0.5];
const MAX_UNSEEN_EXCESS: f64 = 0.2;
/// A speed that wanders has dips that the run did not meet. They lower the low end by this share of its deviation.
const UNSEEN_DIPS: f64 = 0.7;
/// Among few requests, the dips that it did meet hardly show in the excess, since a trial ends before its queue has grown.
/// They lower the low end by this multiple of the speed's variance, and by at most this many times the least half-width.
const HIDDEN_DIPS: f64 = 2.0;
const MAX_HIDDEN_DIPS: f64 = 5.0;
/// That variance is read from as few departures as this at a time, since longer readings average a slow period away.
const DEPARTURES_FOR_DIPS: f64 = 25.0;
/// A few blocks can agree by chance. So the half-width is at least this over the square root of the departures, which is
/// about that of exponential service times.
const MIN_HALF_WIDTH: f64 = 2.4;

/// The errors of a run that resampling its trials cannot show.
#[derive(Clone, Copy)]
pub struct ErrorModel {
    /// The standard deviation of the server's speed, as a share of it.
    wander: f64,
    /// The highest throughput, unless the load is of users, who send less in a slow period.
    throughput: Option<f64>,
    departures: f64,
}

impl ErrorModel {
    /// `throughput` is the highest of any trial, as a load in this `unit`.
    pub fn of(samples: &[Sample], throughput: f64, unit: LoadUnit) -> Self {
        let open = Vec::from_iter(samples.iter().filter_map(|sample| sample::for_speed(sample.trial)));
        Self {
            wander: speed::wander(&speed::readings(&open, DEPARTURES_FOR_DIPS, usize::MAX)).0,
            throughput: (unit != LoadUnit::Users).then_some(throughput),
            departures: samples.iter().map(Sample::weighted_departures).sum(),
        }
    }

    pub fn interval(self, limits: &Resampled<Limit>) -> Interval {
        let chance = limits.map(|limit| limit.steady).interval().half_width().unwrap_or(0.0);
        let loss = 1.0 - limits.point.full / limits.point.steady;
        let share = ramp(loss / chance, EXCESS_COUNTS);
        let resampled = limits.map(|limit| limit.steady + share * (limit.full - limit.steady)).interval();
        let Some(centre) = resampled.estimate.filter(|&estimate| estimate > 0.0) else { return resampled };
        let least = (MIN_HALF_WIDTH / self.departures.sqrt()).exp();
        let (low, high) = (resampled.low.min(centre / least), resampled.high.map(|high| high.max(centre * least)));
        // A capacity is what is left of the throughput after the SLO's headroom, so the less that is, the more speed counts.
        let utilisation = self.throughput.map_or(1.0, |most| (limits.point.steady / most).min(1.0));
        let hidden = (HIDDEN_DIPS * (self.wander / utilisation.powi(2)).powi(2)).min(MAX_HIDDEN_DIPS * least.ln());
        let dips = hidden.max(UNSEEN_DIPS * self.wander);
        let [too_few, too_many] = UNSEEN_EXCESS.map(|times| (times * loss).min(MAX_UNSEEN_EXCESS));
        Interval { low, high, ..resampled }.widened([dips.hypot(too_few), too_many].map(|it| it.hypot(MODEL_ERROR)))
    }
}

/// Rises from 0 to 1 as `value` goes through the range.
pub fn ramp(value: f64, Range { start, end }: Range<f64>) -> f64 {
    if value.is_nan() { 0.0 } else { ((value - start) / (end - start)).clamp(0.0, 1.0) }
}
