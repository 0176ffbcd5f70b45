//! The profiler's flame graph and the table of hardware counters.

mod counters;
mod flame;
#[cfg(test)]
mod tests;

pub use counters::counters;
pub use flame::flame;
