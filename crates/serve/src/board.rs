//! The counts of every worker of every replica. Each worker writes to cache lines of its own, and only the status
//! page and the dispatcher read across.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use corewise_sys::counters::SharedCounters;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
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
    /// Connections, now.
    Open,
    /// Connections that wait for an answer, now. A new one does so until its first.
    Pending,
    /// The id of the process, in the row of its first worker.
    Process,
}

/// Two cache lines, since processors fetch them in pairs.
const ROW: usize = 16;

pub struct Board {
    pub counters: SharedCounters,
    pub replicas: usize,
}

#[derive(Clone, Copy)]
pub struct Rows<'a>(&'a [AtomicU64]);

impl Board {
    pub fn new(replicas: usize, workers: usize) -> io::Result<Self> {
        Ok(Self { counters: SharedCounters::new(replicas * workers * ROW)?, replicas })
    }

    pub fn replica(&self, index: usize) -> Rows<'_> {
        let length = self.counters.len() / self.replicas;
        Rows(&self.counters[index * length..][..length])
    }

    /// The status page.
    pub fn report(&self) -> Value {
        let replica = |index| {
            let mut report = self.replica(index).report();
            report["pid"] = self.replica(index).sum(Count::Process).into();
            report
        };
        let mut report = Rows(&self.counters).report();
        report["format_version"] = 1.into();
        report["replicas"] = (0..self.replicas).map(replica).collect();
        report
    }
}

impl Rows<'_> {
    pub fn worker(self, index: usize) -> Self {
        Self(&self.0[index * ROW..][..ROW])
    }

    /// A connection may be counted up in one row and down in another, so a row wraps and only a sum has meaning.
    pub fn add(self, count: Count, change: i64) {
        self.0[count as usize].fetch_add(change.cast_unsigned(), Relaxed);
    }

    pub fn sum(self, count: Count) -> u64 {
        let column = self.0.chunks(ROW).map(|row| row[count as usize].load(Relaxed));
        // Rows are read one after another, so the step down may be seen without the step up.
        column.fold(0, u64::wrapping_add).cast_signed().max(0).cast_unsigned()
    }

    /// Forgets what was true only of a process that has ended.
    pub fn clear_present(self) {
        for row in self.0.chunks(ROW) {
            row[Count::Open as usize..].iter().for_each(|counter| counter.store(0, Relaxed));
        }
    }

    fn report(self) -> Value {
        use Count::*;
        let sum = |count| self.sum(count);
        json!({
            "requests": { "static": sum(Static), "dynamic": sum(Dynamic), "pending": sum(Pending) },
            "statuses": { "2xx": sum(Successes), "3xx": sum(Redirects), "4xx": sum(ClientErrors), "5xx": sum(ServerErrors) },
            "connections": { "open": sum(Open), "accepted": sum(Accepted), "shed": sum(Shed) },
            "cache": { "hits": sum(CacheHits), "misses": sum(CacheMisses) },
        })
    }
}
