//! Counts of requests by outcome, with their latencies.

use std::borrow::Borrow;
use std::time::Duration;

use corewise_stats::Histogram;
use serde::{Deserialize, Serialize};

/// How one request ended. Times run from when it was scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestOutcome {
    Ok(Duration),
    Failed,
    TimedOut(Duration),
    Unsent,
}

/// A set of requests by outcome. Every scheduled request is in exactly one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub ok: Histogram,
    pub failed: u64,
    pub timed_out: Histogram,
    pub unsent: u64,
}

impl Tally {
    pub const FINE: Self = Self { ok: Histogram::FINE, failed: 0, timed_out: Histogram::COARSE, unsent: 0 };
    pub const COARSE: Self = Self { ok: Histogram::COARSE, failed: 0, timed_out: Histogram::COARSE, unsent: 0 };

    #[inline]
    pub fn record(&mut self, outcome: RequestOutcome) {
        match outcome {
            RequestOutcome::Ok(latency) => self.ok.record(latency),
            RequestOutcome::Failed => self.failed += 1,
            RequestOutcome::TimedOut(length) => self.timed_out.record(length),
            RequestOutcome::Unsent => self.unsent += 1,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.ok.merge(&other.ok);
        self.failed += other.failed;
        self.timed_out.merge(&other.timed_out);
        self.unsent += other.unsent;
    }

    /// The sum of `parts`, as precise as the first of them.
    pub fn sum(parts: impl IntoIterator<Item = impl Borrow<Self>>) -> Self {
        let mut parts = parts.into_iter();
        let mut sum = parts.next().map_or(Self::COARSE, |first| first.borrow().clone());
        parts.for_each(|part| sum.merge(part.borrow()));
        sum
    }

    pub fn scheduled(&self) -> u64 {
        self.ok.count() + self.errors()
    }

    /// The requests that were not ok.
    pub fn errors(&self) -> u64 {
        self.failed + self.timed_out.count() + self.unsent
    }

    /// The 10th percentile of the ok responses' latencies, which holds little queueing.
    pub fn unqueued_latency(&self) -> Option<Duration> {
        self.ok.quantile(0.1)
    }

    /// The latencies of the ok responses, and of each timeout at its length.
    pub fn latency(&self) -> Histogram {
        let mut latency = self.ok.clone();
        latency.merge(&self.timed_out);
        latency
    }

    /// The requests that had no ok response within `limit`.
    pub fn misses(&self, limit: Duration) -> u64 {
        self.ok.count_over(limit) + self.errors()
    }
}
