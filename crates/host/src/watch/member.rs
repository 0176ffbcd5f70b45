//! One process of a tier, with its threads.

use procfs::FromRead;
use procfs::process::Stat;

use crate::process;

#[derive(Clone, Debug)]
pub struct Member {
    pub pid: i32,
    pub name: String,
    /// Resident, in bytes.
    pub memory: u64,
    pub threads: Vec<i32>,
}

impl From<Stat> for Member {
    fn from(Stat { pid, comm, rss, num_threads, .. }: Stat) -> Self {
        // Listing the one thread of each of a pool's hundreds of children would only cost time.
        let threads = if num_threads == 1 { vec![pid] } else { process::threads(pid).collect() };
        Self { pid, name: comm, memory: rss * procfs::page_size(), threads }
    }
}

pub(super) fn stat(pid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}
