//! The signal to stop, which any thread may give.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// The longest that any thread waits before it checks the stop signal and its timeouts.
pub(crate) const TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default)]
pub struct StopSignal(Arc<AtomicBool>);

impl StopSignal {
    /// The server takes no more connections, finishes the requests that it has, and returns.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// The flag that [`Self::request`] sets, for a signal handler to set.
    pub fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.0)
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
