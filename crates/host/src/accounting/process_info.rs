//! One process of a tier, with its threads.

use procfs::FromRead;
use procfs::process::{Stat, StatM};

use crate::process;

#[derive(Clone, Debug)]
pub struct ProcessInfo {
    pub pid: i32,
    pub name: String,
    /// The resident set size, in bytes.
    pub memory: u64,
    pub threads: Vec<i32>,
}

impl ProcessInfo {
    /// Reads only a process's resident set size, which is cheap. None if it has exited.
    pub fn memory_of(pid: i32) -> Option<u64> {
        Some(StatM::from_file(format!("/proc/{pid}/statm")).ok()?.resident * procfs::page_size())
    }
}

impl From<Stat> for ProcessInfo {
    fn from(Stat { pid, comm, rss, num_threads, .. }: Stat) -> Self {
        // Skip the listing for single-threaded processes, since a pool can have hundreds.
        let threads = if num_threads == 1 { vec![pid] } else { process::threads(pid).collect() };
        Self { pid, name: comm, memory: rss * procfs::page_size(), threads }
    }
}

pub(super) fn stat(pid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}
