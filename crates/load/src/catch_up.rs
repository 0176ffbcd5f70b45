//! Keeps an event loop that is behind its schedule from opening connections that it does not need.
//!
//! A new connection costs both sides several times as much as a request, so a loop that opens one for each late request
//! only falls further behind. While it is catching up with the connections that it has, it waits for one of them
//! instead. That wait is part of the latency, as it would be in the server's queue, and it shrinks at least as fast as
//! the correction for the lag that caused it. A loop that is on time is never held back. Nor is one that fails to catch
//! up, because its server has stalled or is overloaded.

use std::time::Duration;

use crate::lag_correction::DECAY_DIVISOR;

/// A loop with less lag than this is on time.
const MIN_LAG: Duration = Duration::from_millis(1);
/// This many requests may always be in flight. A closed loop reaches its peak throughput with fewer.
const MIN_IN_FLIGHT: usize = 128;
/// How often a hold is checked for progress.
pub const REVIEW_INTERVAL: Duration = Duration::from_millis(2);
/// After a hold that made no progress, holding is suspended for a time that doubles up to this.
const MAX_PAUSE: Duration = Duration::from_millis(32);

#[derive(Debug, Default)]
pub struct CatchUp {
    /// When the hold began or was last reviewed, and the loop's lag at that time.
    held: Option<(Duration, Duration)>,
    /// The requests that were in flight when the hold began.
    max_in_flight: usize,
    pause: Duration,
    suspended_until: Duration,
}

impl CatchUp {
    /// Whether a request that is `lag` late, and finds every connection busy, must wait for a response.
    #[inline]
    pub fn holds(&mut self, now: Duration, lag: Duration, in_flight: usize) -> bool {
        if lag < MIN_LAG || (in_flight < MIN_IN_FLIGHT && self.held.is_none()) || now < self.suspended_until {
            self.held = None;
            return false;
        }
        match self.held {
            Some((then, _)) if now < then + REVIEW_INTERVAL => {}
            // No progress: release the hold. A very late review is skipped, because then the loop itself was stalled.
            Some((then, lag_then))
                if lag + (now - then) / DECAY_DIVISOR > lag_then && now < then + 3 * REVIEW_INTERVAL =>
            {
                self.pause = (2 * self.pause).clamp(REVIEW_INTERVAL / 2, MAX_PAUSE);
                (self.held, self.suspended_until) = (None, now + self.pause);
            }
            Some(_) => (self.held, self.pause) = (Some((now, lag)), Duration::ZERO),
            None => (self.held, self.max_in_flight) = (Some((now, lag)), in_flight),
        }
        self.held.is_some() && in_flight >= self.max_in_flight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many of 1,000 ms it holds, if the lag starts at `lag` µs and changes by `change` µs in each.
    fn held(lag: i64, change: i64, open: usize) -> usize {
        let mut catch_up = CatchUp::default();
        let holds = |&millis: &i64| {
            catch_up.holds(
                Duration::from_millis(millis as u64),
                Duration::from_micros((lag + change * millis) as u64),
                open,
            )
        };
        (0..1000).filter(holds).count()
    }

    #[test]
    fn it_holds_only_a_late_loop_with_many_connections_and_only_while_it_catches_up() {
        assert_eq!(
            [held(200_000, -100, MIN_IN_FLIGHT), held(200_000, -100, MIN_IN_FLIGHT - 1), held(900, 0, 10_000)],
            [1000, 0, 0]
        );
        assert!(held(200_000, 100, MIN_IN_FLIGHT) < 80);
    }
}
