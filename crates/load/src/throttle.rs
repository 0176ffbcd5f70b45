//! Holds a closed loop to the user's highest rate. Its clients then pause before their next request.

use std::time::Duration;

use corewise_model::units::Rate;

/// A loop that wakes this much late makes up for it, so that sleeping does not lower the rate.
const CATCH_UP: Duration = Duration::from_millis(1);

/// By default it holds nothing back.
#[derive(Debug, Default)]
pub struct Throttle {
    gap: Duration,
    /// No request leaves before this.
    next: Duration,
}

impl Throttle {
    /// For one of several loops, which has this `share` of the rate and whose turn comes at this `phase` of its gap.
    pub fn new(Rate(rate): Rate, share: f64, phase: f64) -> Self {
        let gap = Duration::from_secs_f64(1.0 / (rate * share));
        Self { gap, next: gap.mul_f64(phase) }
    }

    /// When a request that is `due` may leave; none if it would be held to the `end`.
    #[inline]
    pub fn delay(&self, due: Duration, end: Duration) -> Option<Duration> {
        if self.next <= due { Some(due) } else { Some(self.next).filter(|&next| next < end) }
    }

    /// Lets a request leave, and returns whether it was held. The pause is no part of its latency.
    #[inline]
    pub fn pass(&mut self, due: &mut Duration, now: Duration) -> bool {
        if self.gap.is_zero() {
            return false;
        }
        let was_held = *due < self.next;
        *due = if was_held { now } else { *due };
        self.next = self.next.max(now.saturating_sub(CATCH_UP)) + self.gap;
        was_held
    }
}
