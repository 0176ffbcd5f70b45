//! Lets a closed loop with many connections collect several answers for each waking, as a network card does with its
//! interrupts.
//!
//! Waking for each answer costs the generator a third of its time, and on loopback the server pays for it too, which
//! lowers the peak throughput that a closed loop is run to find. A nap is short against the quickest recent answer, so
//! it adds little to any latency, and it counts as the generator's lag.

use std::time::Duration;

/// A nap lasts at most this part of the quickest answer, and on average adds half of that to a latency.
const PART_OF_LATENCY: u32 = 10;
const LONGEST_NAP: Duration = Duration::from_micros(100);
/// A nap that collects fewer answers costs more than it saves.
const FEWEST_ANSWERS: f64 = 1.5;

#[derive(Debug, Default)]
pub struct Moderation {
    /// Since the last review.
    answers: u32,
    quickest: Option<Duration>,
    reviewed: Duration,
    /// Its length, and the answers that it is expected to collect.
    nap: Option<(Duration, usize)>,
}

impl Moderation {
    #[inline]
    pub fn answered(&mut self, latency: Duration) {
        self.answers = self.answers.saturating_add(1);
        self.quickest = Some(self.quickest.map_or(latency, |quickest| quickest.min(latency)));
    }

    pub fn review(&mut self, now: Duration) {
        let length = (self.quickest.unwrap_or_default() / PART_OF_LATENCY).min(LONGEST_NAP);
        let expected = f64::from(self.answers) * length.div_duration_f64(now.saturating_sub(self.reviewed));
        let nap = (expected >= FEWEST_ANSWERS).then_some((length, expected as usize));
        *self = Self { reviewed: now, nap, ..Self::default() };
    }

    /// How long to let answers gather after a turn with so many `events`. A loop that is kept busy needs no nap.
    #[inline]
    pub fn nap(&self, events: usize) -> Option<Duration> {
        self.nap.filter(|&(_, expected)| events < 3 * expected).map(|(length, _)| length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The nap after so many answers in 10 ms, of which one took `quickest` µs and the others longer.
    fn nap(answers: u32, quickest: u64) -> Option<u128> {
        let mut moderation = Moderation::default();
        moderation.answered(Duration::from_micros(quickest));
        (1..answers).for_each(|_| moderation.answered(Duration::from_secs(1)));
        moderation.review(Duration::from_millis(10));
        moderation.nap(1).map(|nap| nap.as_micros())
    }

    #[test]
    fn a_nap_is_short_against_the_quickest_answer_and_taken_only_where_it_collects_several() {
        assert_eq!([nap(1000, 500), nap(1000, 50_000)], [Some(50), Some(100)]);
        assert_eq!([nap(1000, 50), nap(100, 500)], [None, None]);
    }
}
