//! What the profiler and the counters saw, in pictures and tables.

mod counters;
mod flame;
#[cfg(test)]
mod tests;

pub use counters::counters;
pub use flame::flame;
