//! System calls behind safe types. This is the only crate that may use `unsafe`.

pub mod affinity;
pub mod counters;
pub mod cpu_clock;
pub mod descriptors;
pub mod ethtool;
pub mod fd_passing;
pub mod memory_policy;
pub mod memory_read;
pub mod name_service;
pub mod perf_output;
pub mod pinned_threads;
pub mod preemption;
pub mod process_memory;
pub mod sockets;
pub mod supervisor;
pub mod threads;
pub mod timer;

/// Turns the negative result of a C call into the error in `errno`.
fn check(result: impl Into<i64>) -> std::io::Result<()> {
    if result.into() < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}
