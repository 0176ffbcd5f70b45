//! One process of a tier, with its threads.

use std::fs;

use procfs::FromRead;
use procfs::process::Stat;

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
        // Listing the one thread of each of a pool's hundreds of children would cost as much as all else.
        let threads = if num_threads == 1 {
            vec![pid]
        } else {
            let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
        };
        Self { pid, name: comm, memory: rss * procfs::page_size(), threads }
    }
}

pub(super) fn stat(pid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}
