//! Throttles a closed loop to the user's `max_rate`, by pausing its clients before their next request.

use std::time::Duration;

use corewise_model::units::Rate;

/// A loop that wakes up to this much late makes up for it, so that sleeping does not lower the rate.
const MAX_CATCH_UP: Duration = Duration::from_millis(1);

/// The default never delays a request.
#[derive(Debug, Default)]
pub struct Throttle {
    gap: Duration,
    /// No request is sent before this time.
    next: Duration,
}

impl Throttle {
    /// For an event loop that has this `share` of the rate, and sends at this `phase` of the gap between its requests.
    pub fn new(Rate(rate): Rate, share: f64, phase: f64) -> Self {
        let gap = Duration::from_secs_f64(1.0 / (rate * share));
        Self { gap, next: gap.mul_f64(phase) }
    }

    /// Continues from the throttle of the last trial, so that short trials keep to the rate too.
    pub fn after(self, last: &Self) -> Self {
        if self.is_limiting() { Self { next: self.next.max(last.next), ..self } } else { self }
    }

    #[inline]
    pub fn is_limiting(&self) -> bool {
        !self.gap.is_zero()
    }

    /// Makes times count from `now`.
    pub fn end_turn(&mut self, now: Duration) {
        self.next = self.next.saturating_sub(now);
    }

    /// When a request may be sent, or `None` if that is not before the `end`.
    #[inline]
    pub fn delay(&self, scheduled_at: Duration, end: Duration) -> Option<Duration> {
        if self.next <= scheduled_at { Some(scheduled_at) } else { Some(self.next).filter(|&next| next < end) }
    }

    /// Lets a request through, and returns whether it was delayed. It is then rescheduled, so that the pause is not
    /// latency.
    #[inline]
    pub fn admit(&mut self, scheduled_at: &mut Duration, now: Duration) -> bool {
        if !self.is_limiting() {
            return false;
        }
        let was_held = *scheduled_at < self.next;
        *scheduled_at = if was_held { now } else { *scheduled_at };
        self.next = self.next.max(now.saturating_sub(MAX_CATCH_UP)) + self.gap;
        was_held
    }
}
