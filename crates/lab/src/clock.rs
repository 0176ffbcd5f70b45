//! The offset between an agent's clock and the controller's. Both are monotonic, with arbitrary zeros.

use std::time::Duration;

/// The most that two quartz clocks drift apart, as a ratio.
const DRIFT: f64 = 100e-6;

/// One ping: the agent's clock read `theirs` at some time between the controller's `sent` and `received`.
#[derive(Clone, Copy, Debug)]
pub struct ClockOffset {
    pub sent: Duration,
    pub theirs: Duration,
    pub received: Duration,
}

impl ClockOffset {
    pub fn round_trip(self) -> Duration {
        self.received.saturating_sub(self.sent)
    }

    /// The error bound of [`Self::their_time`] at that time.
    pub fn error(self, ours: Duration) -> Duration {
        self.round_trip() / 2 + ours.abs_diff(self.sent).mul_f64(DRIFT)
    }

    pub fn their_time(self, ours: Duration) -> Duration {
        self.theirs.saturating_add(ours).saturating_sub(self.sent + self.round_trip() / 2)
    }

    /// Whichever offset has the smaller error at the time of the `newer` one.
    pub fn or_better(self, newer: Self) -> Self {
        if self.error(newer.received) < newer.error(newer.received) { self } else { newer }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AHEAD: u64 = 777_000;

    /// In milliseconds, with an agent whose clock is [`AHEAD`].
    fn exchange(sent: u64, there: u64, back: u64) -> ClockOffset {
        let [sent, theirs, received] = [sent, sent + there + AHEAD, sent + there + back].map(Duration::from_millis);
        ClockOffset { sent, theirs, received }
    }

    #[test]
    fn the_true_time_is_within_the_error_however_asymmetric_the_path() {
        let (ours, truth) = (Duration::from_millis(2000), Duration::from_millis(2000 + AHEAD));
        assert_eq!(exchange(1000, 20, 20).their_time(ours), truth);
        for offset in [exchange(1000, 0, 40), exchange(1000, 40, 0)] {
            assert!((Duration::from_millis(20)..offset.error(ours)).contains(&offset.their_time(ours).abs_diff(truth)));
        }
    }

    #[test]
    fn a_quick_exchange_counts_until_drift_has_spoiled_it() {
        let kept = |sent| exchange(0, 1, 1).or_better(exchange(sent, 5, 5)).round_trip().as_millis();
        assert_eq!([kept(1000), kept(60_000)], [2, 10]);
    }
}
