//! The CPU time of a process or a thread to the nanosecond, where /proc rounds it to 10 ms.

use std::io;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub fn of_this_thread() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// The time that all threads of the process have run for, ended ones included.
#[allow(unsafe_code)]
pub fn of_process(pid: i32) -> io::Result<Duration> {
    let mut clock = 0;
    // SAFETY: `clock` outlives the call that writes it.
    let error = unsafe { libc::clock_getcpuclockid(pid, &raw mut clock) };
    if error != 0 {
        return Err(io::Error::from_raw_os_error(error));
    }
    let mut time = libc::timespec::default();
    // SAFETY: `time` outlives the call that writes it.
    crate::check(unsafe { libc::clock_gettime(clock, &raw mut time) })?;
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
