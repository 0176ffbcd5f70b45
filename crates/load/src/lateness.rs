//! Bounds what the generator's own lateness can have added to a latency.
//!
//! If no request reaches a server more than some time late, no answer leaves it more than that time late. So the worst
//! recent lag is the most that can be excused, for the late requests and for those that queue behind their burst.

use std::time::Duration;

/// The excuse shrinks by one part in this many of the time that passes: a server with 5% to spare works a burst off
/// that fast. Without this, one stall would excuse a server that is never empty for the rest of the trial.
pub const RECOVERY: u32 = 20;

#[derive(Debug, Default)]
pub struct Lateness {
    worst: Duration,
    at: Duration,
}

impl Lateness {
    #[inline]
    pub fn note(&mut self, now: Duration, lag: Duration) {
        if lag > self.excuse(now) {
            *self = Self { worst: lag, at: now };
        }
    }

    /// With nothing in flight and nothing due, what went before can delay nothing more.
    #[inline]
    pub fn caught_up(&mut self) {
        self.worst = Duration::ZERO;
    }

    #[inline]
    pub fn excuse(&self, now: Duration) -> Duration {
        self.worst.saturating_sub(now.saturating_sub(self.at) / RECOVERY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excuse_fades_and_ends_when_the_loop_has_caught_up() {
        let (mut lateness, ms) = (Lateness::default(), Duration::from_millis);
        lateness.note(ms(1000), ms(200));
        lateness.note(ms(1500), ms(3));
        assert_eq!([1000, 3000, 6000].map(|now| lateness.excuse(ms(now))), [ms(200), ms(100), ms(0)]);
        lateness.caught_up();
        assert_eq!(lateness.excuse(ms(1600)), ms(0));
    }
}
