//! Which CPUs a thread may run on.

use std::io;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that the calling thread may use.
pub fn allowed() -> io::Result<Vec<usize>> {
    of_thread(0)
}

/// The CPUs that the thread with this id may use; 0 is the calling thread.
pub fn of_thread(id: i32) -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(Pid::from_raw(id.max(0)))?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Pins the calling thread, and what it starts from now on. The kernel silently drops CPUs outside the cpuset, so this
/// returns the affinity as read back.
pub fn pin(cpus: &[usize]) -> io::Result<Vec<usize>> {
    sched_setaffinity(None, &cpu_set(cpus)?)?;
    allowed()
}

/// Pins the thread with this id, which may belong to another process.
pub fn pin_thread(id: i32, cpus: &[usize]) -> io::Result<()> {
    Ok(sched_setaffinity(Pid::from_raw(id.max(0)), &cpu_set(cpus)?)?)
}

pub(crate) fn cpu_set(cpus: &[usize]) -> io::Result<CpuSet> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        if cpu >= CpuSet::MAX_CPU {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("there is no CPU {cpu}")));
        }
        set.set(cpu);
    }
    Ok(set)
}
