//! Spaces readings by what they cost, so that a host with more to read is read less often.

use std::time::{Duration, Instant};

use corewise_model::units::Share;
use corewise_sys::cpu_clock;

pub struct Pace {
    /// The share of one CPU that the readings may use.
    budget: Share,
    min_gap: Duration,
    last: Instant,
    gap: Duration,
}

impl Pace {
    pub fn new(budget: Share, min_gap: Duration) -> Self {
        Self { budget, min_gap, last: Instant::now(), gap: Duration::ZERO }
    }

    /// Takes a reading, and schedules the next one according to the CPU time that it cost.
    pub fn spend<T>(&mut self, read: impl FnOnce() -> T) -> T {
        let (before, found) = (cpu_clock::of_this_thread(), read());
        self.gap = cpu_clock::of_this_thread().saturating_sub(before).div_f64(self.budget.0).max(self.min_gap);
        self.last = Instant::now();
        found
    }

    pub fn is_due(&self) -> bool {
        self.last.elapsed() >= self.gap
    }

    /// Like `is_due`, but false just before `end`, when a final reading is taken anyway.
    pub(crate) fn is_due_before(&self, end: Instant) -> bool {
        self.is_due() && Instant::now() + self.gap / 2 < end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expensive_reading_delays_the_next() {
        let mut pace = Pace::new(Share(0.0001), Duration::ZERO);
        assert!(pace.is_due());
        let until = cpu_clock::of_this_thread() + Duration::from_millis(10);
        pace.spend(|| while cpu_clock::of_this_thread() < until {});
        assert!(pace.gap > Duration::from_secs(90) && !pace.is_due());
    }
}
