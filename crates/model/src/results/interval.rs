//! A figure with its uncertainty.

use corewise_stats::paired::MeanEstimate;
use serde::{Deserialize, Serialize};

/// An estimate with its 95% confidence interval. A lower bound has only `low`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Interval {
    pub estimate: Option<f64>,
    pub low: f64,
    pub high: Option<f64>,
}

impl From<MeanEstimate> for Interval {
    fn from(MeanEstimate { value, half_width }: MeanEstimate) -> Self {
        Self { estimate: Some(value), low: value - half_width, high: Some(value + half_width) }
    }
}

impl Interval {
    /// A positive figure of which nothing is known.
    pub const UNKNOWN: Self = Self { estimate: None, low: 0.0, high: None };

    /// Converts a mean of logs to an interval on the original scale.
    pub fn of_logs(mean: MeanEstimate) -> Self {
        Self::from(mean).map(f64::exp)
    }

    /// Whether it says nothing of a positive figure, whatever its estimate.
    pub fn is_unbounded(self) -> bool {
        self.low == 0.0 && self.high.is_none()
    }

    pub fn exactly(value: f64) -> Self {
        Self { estimate: Some(value), low: value, high: Some(value) }
    }

    /// The estimate, or the lower bound if there is no estimate.
    pub fn estimate_or_low(self) -> f64 {
        self.estimate.unwrap_or(self.low)
    }

    /// Applies `change`, which must keep the order of values, to the estimate and both ends.
    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self { estimate: self.estimate.map(&change), low: change(self.low), high: self.high.map(&change) }
    }

    /// How far it extends from its estimate on average, as a share of that.
    pub fn half_width(self) -> Option<f64> {
        Some((self.high? - self.low) / 2.0 / self.estimate.filter(|&estimate| estimate > 0.0)?)
    }

    /// Adds independent errors to the low and the high end, each a half-width on a log scale.
    pub fn widened(self, [below, above]: [f64; 2]) -> Self {
        let Some(centre) = self.estimate.filter(|estimate| estimate.is_normal()) else { return self };
        let factor = |end: f64, by: f64| (end / centre).ln().hypot(by).exp();
        Self { low: centre / factor(self.low, below), high: self.high.map(|high| centre * factor(high, above)), ..self }
    }

    /// The ratio to `base`, which was measured independently. None if `base` has no upper end, or may be zero.
    pub fn ratio_to(self, base: Self) -> Option<Self> {
        let (base_estimate, base_high) = base.estimate.zip(base.high).filter(|_| base.low > 0.0)?;
        if self.estimate.zip(self.high).is_none() || self.low <= 0.0 {
            return Some(Self { estimate: None, low: self.low / base_high, high: None });
        }
        let errors = [base_high, base.low].map(|end| (end / base_estimate).ln());
        Some(self.map(|value| value / base_estimate).widened(errors))
    }
}
