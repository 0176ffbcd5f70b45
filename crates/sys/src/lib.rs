//! System calls behind safe types. This is the only crate that may use `unsafe`.

pub mod affinity;
pub mod connect;
pub mod counters;
pub mod cpu_clock;
pub mod descriptors;
pub mod ethtool;
pub mod fd_passing;
pub mod listening;
pub mod memory_policy;
pub mod memory_read;
pub mod perf_output;
pub mod pinned_threads;
mod socket_option;
pub mod supervisor;
pub mod threads;
pub mod timer;
