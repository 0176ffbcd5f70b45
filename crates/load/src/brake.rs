//! Keeps a loop that is behind its schedule from opening connections which it does not need.
//!
//! A new connection costs both sides several times what a request does, so a loop that opens one for each late request
//! only falls further behind. As long as it gains on its schedule with those that it has, it waits for them instead.
//! That wait is in the latency, as it would be in the server's queue, and shrinks at least as fast as the excuse for the
//! lag that began it. A loop that is on time is never held, and one whose server has stalled or is overloaded gains
//! nothing and is let go.

use std::time::Duration;

use crate::lateness::RECOVERY;

/// Less lag is being on time.
const BEHIND: Duration = Duration::from_millis(1);
/// So many requests may always be in flight. A closed loop reaches its peak with fewer.
const FEW: usize = 128;
pub const REVIEW: Duration = Duration::from_millis(2);
/// The pause after a hold without gain doubles each time, up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(32);

#[derive(Debug, Default)]
pub struct Brake {
    /// When the hold began or was last reviewed, and how far behind the loop was.
    held: Option<(Duration, Duration)>,
    /// What was in flight when it began.
    most: usize,
    pause: Duration,
    free_until: Duration,
}

impl Brake {
    /// Whether a request that is `lag` late, and finds every connection in use, is to wait for an answer first.
    #[inline]
    pub fn holds(&mut self, now: Duration, lag: Duration, in_flight: usize) -> bool {
        if lag < BEHIND || (in_flight < FEW && self.held.is_none()) || now < self.free_until {
            self.held = None;
            return false;
        }
        match self.held {
            Some((then, _)) if now < then + REVIEW => {}
            // A review that comes much later follows a stop of the loop itself, which says nothing of its connections.
            Some((then, lag_then)) if lag + (now - then) / RECOVERY > lag_then && now < then + 3 * REVIEW => {
                self.pause = (2 * self.pause).clamp(REVIEW / 2, LONGEST_PAUSE);
                (self.held, self.free_until) = (None, now + self.pause);
            }
            Some(_) => (self.held, self.pause) = (Some((now, lag)), Duration::ZERO),
            None => (self.held, self.most) = (Some((now, lag)), in_flight),
        }
        self.held.is_some() && in_flight >= self.most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In how many of 1,000 milliseconds it holds, if the lag is at first `lag` µs and changes by so many in each.
    fn held(lag: i64, change: i64, open: usize) -> usize {
        let mut brake = Brake::default();
        let holds = |&millis: &i64| {
            brake.holds(
                Duration::from_millis(millis as u64),
                Duration::from_micros((lag + change * millis) as u64),
                open,
            )
        };
        (0..1000).filter(holds).count()
    }

    #[test]
    fn it_holds_only_a_late_loop_with_many_connections_and_only_while_that_gains() {
        assert_eq!([held(200_000, -100, FEW), held(200_000, -100, FEW - 1), held(900, 0, 10_000)], [1000, 0, 0]);
        assert!(held(200_000, 100, FEW) < 80);
    }
}
