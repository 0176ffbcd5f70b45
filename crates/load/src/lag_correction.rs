//! Bounds how much the generator's own lag can have added to a latency.
//!
//! If no request reaches a server more than some time late, no response leaves it more than that time late. So the
//! worst recent lag is the most that can be subtracted, both for the late requests and for those that queue behind
//! them.

use std::time::Duration;

/// The correction decays by the elapsed time divided by this: a server with 5% spare capacity clears a burst that fast.
/// Without decay, one stall would be subtracted for the rest of the trial on a server that is never idle.
pub const DECAY_DIVISOR: u32 = 20;

#[derive(Debug, Default)]
pub struct LagCorrection {
    worst: Duration,
    worst_at: Duration,
}

impl LagCorrection {
    #[inline]
    pub fn note(&mut self, now: Duration, lag: Duration) {
        if lag > self.at(now) {
            *self = Self { worst: lag, worst_at: now };
        }
    }

    /// Clears the correction. With nothing in flight and no backlog, earlier lag can delay nothing more.
    #[inline]
    pub fn caught_up(&mut self) {
        self.worst = Duration::ZERO;
    }

    #[inline]
    pub fn at(&self, now: Duration) -> Duration {
        self.worst.saturating_sub(now.saturating_sub(self.worst_at) / DECAY_DIVISOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_correction_decays_and_ends_when_the_loop_has_caught_up() {
        let (mut correction, ms) = (LagCorrection::default(), Duration::from_millis);
        correction.note(ms(1000), ms(200));
        correction.note(ms(1500), ms(3));
        assert_eq!([1000, 3000, 6000].map(|now| correction.at(ms(now))), [ms(200), ms(100), ms(0)]);
        correction.caught_up();
        assert_eq!(correction.at(ms(1600)), ms(0));
    }
}
