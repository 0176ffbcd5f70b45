//! A figure with its uncertainty.

use serde::{Deserialize, Serialize};

/// An estimate with its 95% confidence interval. A lower bound has only `low`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Interval {
    pub estimate: Option<f64>,
    pub low: f64,
    pub high: Option<f64>,
}

impl Interval {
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

    /// The ratio to `base`, which was measured independently. None if `base` has no upper end, or may be zero.
    pub fn ratio_to(self, base: Self) -> Option<Self> {
        let (base_estimate, base_high) = base.estimate.zip(base.high).filter(|_| base.low > 0.0)?;
        let Some((estimate, high)) = self.estimate.zip(self.high).filter(|_| self.low > 0.0) else {
            return Some(Self { estimate: None, low: self.low / base_high, high: None });
        };
        // On a log scale, independent errors add in squares.
        let combined = |one: f64, other: f64| one.ln().hypot(other.ln()).exp();
        let ratio = estimate / base_estimate;
        Some(Self {
            estimate: Some(ratio),
            low: ratio / combined(estimate / self.low, base_high / base_estimate),
            high: Some(ratio * combined(high / estimate, base_estimate / base.low)),
        })
    }
}
