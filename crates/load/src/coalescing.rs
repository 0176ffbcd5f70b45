//! Lets a closed loop with many connections handle several responses for each wake-up, like a NIC's interrupt
//! coalescing.
//!
//! Waking for each response costs the generator a third of its time. On loopback the server pays for it too, which
//! lowers the peak throughput that a closed loop is run to find. The loop therefore sleeps briefly before it polls. The
//! delay is short compared with the lowest recent latency, and counts as generator lag.

use std::time::Duration;

/// The delay is at most the lowest latency divided by this. On average half of it is added to a latency.
const LATENCY_DIVISOR: u32 = 10;
const MAX_DELAY: Duration = Duration::from_micros(100);
/// A delay that collects fewer responses costs more than it saves.
const MIN_RESPONSES: f64 = 1.5;

#[derive(Debug, Default)]
pub struct Coalescing {
    /// The responses since the last review.
    responses: u32,
    fastest: Option<Duration>,
    reviewed: Duration,
    /// The length of the delay, and the responses that it is expected to collect.
    delay: Option<(Duration, usize)>,
}

impl Coalescing {
    #[inline]
    pub fn on_response(&mut self, latency: Duration) {
        self.responses = self.responses.saturating_add(1);
        self.fastest = Some(self.fastest.map_or(latency, |fastest| fastest.min(latency)));
    }

    pub fn review(&mut self, now: Duration) {
        let length = (self.fastest.unwrap_or_default() / LATENCY_DIVISOR).min(MAX_DELAY);
        let expected = f64::from(self.responses) * length.div_duration_f64(now.saturating_sub(self.reviewed));
        let delay = (expected >= MIN_RESPONSES).then_some((length, expected as usize));
        *self = Self { reviewed: now, delay, ..Self::default() };
    }

    /// How long to sleep after an iteration with this many `events`. A loop that is kept busy does not sleep.
    #[inline]
    pub fn delay(&self, events: usize) -> Option<Duration> {
        self.delay.filter(|&(_, expected)| events < 3 * expected).map(|(length, _)| length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The delay after this many responses in 10 ms, of which one took `fastest` µs and the others longer.
    fn delay(responses: u32, fastest: u64) -> Option<u128> {
        let mut coalescing = Coalescing::default();
        coalescing.on_response(Duration::from_micros(fastest));
        (1..responses).for_each(|_| coalescing.on_response(Duration::from_secs(1)));
        coalescing.review(Duration::from_millis(10));
        coalescing.delay(1).map(|delay| delay.as_micros())
    }

    #[test]
    fn the_delay_is_short_against_the_lowest_latency_and_used_only_where_it_collects_several() {
        assert_eq!([delay(1000, 500), delay(1000, 50_000)], [Some(50), Some(100)]);
        assert_eq!([delay(1000, 50), delay(100, 500)], [None, None]);
    }
}
