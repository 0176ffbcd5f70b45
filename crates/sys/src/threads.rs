//! Waits for threads.

use std::thread::ScopedJoinHandle;

/// Joins the thread and returns its result. If it panicked, the caller panics too.
pub fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
