//! What all the threads of one server have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::Config;
use crate::log::LogFile;
use crate::metrics::{CounterRows, MetricsTable};

/// The longest that any thread waits before it checks the stop signal and its timeouts.
pub(crate) const TICK: Duration = Duration::from_millis(200);
/// How long the server counts as overloaded after a client last lacked a descriptor or a thread.
const OVERLOAD_DURATION: Duration = Duration::from_secs(1);

pub struct ServerState<'a> {
    pub config: &'a Config,
    pub stop: &'a StopSignal,
    pub metrics: &'a MetricsTable,
    /// This process's rows of the metrics.
    pub rows: CounterRows<'a>,
    pub access_log: Option<&'a LogFile>,
    pub max_descriptors: u64,
    pub overload: Overload,
}

/// The signal to stop, which any thread may give.
#[derive(Clone, Debug, Default)]
pub struct StopSignal(Arc<AtomicBool>);

impl StopSignal {
    /// The server takes no more connections, finishes the requests that it has, and returns.
    pub fn request(&self) {
        self.0.store(true, Relaxed);
    }

    /// The flag that [`Self::request`] sets, for a signal handler to set.
    pub fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.0)
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Whether a client has recently lacked a descriptor or a thread, in which case idle connections are closed early.
pub struct Overload {
    origin: Instant,
    until_millis: AtomicU64,
}

impl Overload {
    pub fn new() -> Self {
        Self { origin: Instant::now(), until_millis: AtomicU64::new(0) }
    }

    pub fn note(&self, now: Instant) {
        self.until_millis.store(self.millis(now + OVERLOAD_DURATION), Relaxed);
    }

    pub fn is_active(&self, now: Instant) -> bool {
        self.millis(now) < self.until_millis.load(Relaxed)
    }

    fn millis(&self, time: Instant) -> u64 {
        time.duration_since(self.origin).as_millis() as u64
    }
}
