//! The counters of every worker of every replica, in shared memory. Each worker writes to its own cache lines, and only
//! the status page and the dispatcher read them all.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use corewise_sys::counters::SharedCounters;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricId {
    Static,
    Dynamic,
    Successes,
    Redirects,
    ClientErrors,
    ServerErrors,
    CacheHits,
    CacheMisses,
    Accepted,
    Shed,
    /// A gauge of the open connections.
    Open,
    /// A gauge of the connections that are waiting for a response. A new one counts until its first.
    Pending,
    /// The id of the process, in the row of its first worker.
    Process,
}

/// The counters in a worker's row. They fill two cache lines, since processors fetch lines in pairs.
const ROW_LENGTH: usize = 16;

pub struct MetricsTable {
    pub counters: SharedCounters,
    pub replicas: usize,
}

#[derive(Clone, Copy)]
pub struct CounterRows<'a>(&'a [AtomicU64]);

impl MetricsTable {
    pub fn new(replicas: usize, workers: usize) -> io::Result<Self> {
        Ok(Self { counters: SharedCounters::new(replicas * workers * ROW_LENGTH)?, replicas })
    }

    pub fn replica(&self, index: usize) -> CounterRows<'_> {
        let length = self.counters.len() / self.replicas;
        CounterRows(&self.counters[index * length..][..length])
    }

    /// The status page.
    pub fn report(&self) -> Value {
        let replica = |index| {
            let mut report = self.replica(index).report();
            report["pid"] = self.replica(index).sum(MetricId::Process).into();
            report
        };
        let mut report = CounterRows(&self.counters).report();
        report["format_version"] = 1.into();
        report["replicas"] = (0..self.replicas).map(replica).collect();
        report
    }
}

impl CounterRows<'_> {
    pub fn worker(self, index: usize) -> Self {
        Self(&self.0[index * ROW_LENGTH..][..ROW_LENGTH])
    }

    /// A gauge may be raised in one row and lowered in another, so a row can wrap and only the sum is meaningful.
    pub fn add(self, metric: MetricId, change: i64) {
        self.0[metric as usize].fetch_add(change.cast_unsigned(), Relaxed);
    }

    pub fn sum(self, metric: MetricId) -> u64 {
        let column = self.0.chunks(ROW_LENGTH).map(|row| row[metric as usize].load(Relaxed));
        // Rows are read one after another, so a decrement may be seen without its increment.
        column.fold(0, u64::wrapping_add).cast_signed().max(0).cast_unsigned()
    }

    /// Resets the gauges and the process id of a replica that has exited.
    pub fn reset_gauges(self) {
        for row in self.0.chunks(ROW_LENGTH) {
            row[MetricId::Open as usize..].iter().for_each(|counter| counter.store(0, Relaxed));
        }
    }

    fn report(self) -> Value {
        use MetricId::*;
        let sum = |metric| self.sum(metric);
        json!({
            "requests": { "static": sum(Static), "dynamic": sum(Dynamic), "pending": sum(Pending) },
            "statuses": { "2xx": sum(Successes), "3xx": sum(Redirects), "4xx": sum(ClientErrors), "5xx": sum(ServerErrors) },
            "connections": { "open": sum(Open), "accepted": sum(Accepted), "shed": sum(Shed) },
            "cache": { "hits": sum(CacheHits), "misses": sum(CacheMisses) },
        })
    }
}
