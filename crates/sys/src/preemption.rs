//! Lets a thread take its CPU from others as soon as it wakes.
#![allow(unsafe_code)]

use std::io;

/// The shortest time slice that the kernel grants, in nanoseconds.
const SHORTEST_SLICE: u64 = 100_000;

/// Gives the calling thread the lowest real-time priority. Without the right to that, it asks for the shortest time
/// slice, which from Linux 6.12 on usually preempts threads with longer ones.
pub fn prefer_this_thread() -> io::Result<()> {
    let nice = rustix::process::getpriority_process(None)?;
    set(libc::SCHED_FIFO, 1, 0, 0).or_else(|_| set(libc::SCHED_OTHER, 0, nice, SHORTEST_SLICE))
}

fn set(policy: i32, sched_priority: u32, sched_nice: i32, sched_runtime: u64) -> io::Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: policy.cast_unsigned(),
        sched_flags: 0,
        sched_nice,
        sched_priority,
        sched_runtime,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel reads `size` bytes of `attributes`, which outlives the call.
    crate::check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) })
}
