//! Waits for threads.

use std::thread::ScopedJoinHandle;

/// What the thread came to. Its panic becomes the caller's.
pub fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
