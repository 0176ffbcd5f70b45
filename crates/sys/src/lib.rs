//! System calls behind safe types. This is the only crate that may use `unsafe`.

pub mod affinity;
pub mod counters;
pub mod cpu_clock;
pub mod descriptors;
pub mod ethtool;
pub mod handover;
pub mod keeper;
pub mod listening;
pub mod memory_policy;
pub mod perf_output;
pub mod placed;
mod socket_option;
pub mod source;
pub mod stream;
pub mod threads;
pub mod timer;
