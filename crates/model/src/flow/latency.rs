//! A histogram of latencies that is small enough to keep one for each level of a flow.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::levels::{active_at, level_of};

/// Its buckets are the levels of the latency in microseconds, so each is at most a sixteenth wide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LatencyCounts {
    /// The exact sum of the latencies.
    micros: u64,
    /// The bucket of the first count.
    first: usize,
    counts: Vec<u32>,
}

impl LatencyCounts {
    #[inline]
    pub fn record(&mut self, latency: Duration) {
        let micros = latency.as_micros() as u64;
        let bucket = level_of(micros as usize);
        if !(self.first..self.first + self.counts.len()).contains(&bucket) {
            self.widen(bucket);
        }
        self.counts[bucket - self.first] = self.counts[bucket - self.first].saturating_add(1);
        self.micros += micros;
    }

    #[cold]
    fn widen(&mut self, bucket: usize) {
        let first = if self.counts.is_empty() { bucket } else { self.first.min(bucket) };
        let before = if self.counts.is_empty() { 0 } else { self.first - first };
        self.counts.splice(..0, std::iter::repeat_n(0, before));
        self.counts.resize(self.counts.len().max(bucket + 1 - first), 0);
        self.first = first;
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// The sum of the latencies, in seconds.
    pub fn sum(&self) -> f64 {
        self.micros as f64 / 1e6
    }

    /// Each bucket in use, as its least and its greatest latency in seconds, and its count.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, f64, f64)> {
        let used = self.counts.iter().enumerate().filter(|(_, count)| **count > 0);
        used.map(|(offset, &count)| {
            let micros = active_at(self.first.saturating_add(offset));
            (micros.start as f64 / 1e6, micros.end as f64 / 1e6, count.into())
        })
    }
}
