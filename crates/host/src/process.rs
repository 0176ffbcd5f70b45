//! Process trees, their threads and their CPU affinity.

use std::collections::BTreeSet;
use std::fs;

use corewise_model::cpus::CpuList;

/// The children of all the threads of a process; none if it has ended.
pub fn children(pid: i32) -> Vec<i32> {
    threads(pid).flat_map(|thread| children_of_thread(pid, thread)).collect()
}

pub fn children_of_thread(pid: i32, thread: i32) -> Vec<i32> {
    ids(&fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default())
}

/// `roots` and their descendants, each once and after its parent. The calling process and its descendants are left out,
/// since they are not part of a server.
pub fn tree(roots: &[i32]) -> Vec<i32> {
    let mut seen = BTreeSet::from([std::process::id().cast_signed()]);
    let mut found: Vec<i32> = roots.iter().copied().filter(|&pid| seen.insert(pid)).collect();
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent).into_iter().filter(|&pid| seen.insert(pid)));
        next += 1;
    }
    found
}

/// The CPUs that any thread of these processes may run on.
pub fn cpus(pids: &[i32]) -> CpuList {
    cpus_of_threads(pids.iter().flat_map(|&pid| threads(pid)))
}

pub(crate) fn cpus_of_threads(threads: impl IntoIterator<Item = i32>) -> CpuList {
    threads.into_iter().filter_map(|thread| corewise_sys::affinity::of_thread(thread).ok()).flatten().collect()
}

/// Parses a list of ids, dropping the zeros that stand for processes in another PID namespace.
pub(crate) fn ids(list: &str) -> Vec<i32> {
    list.split_whitespace().filter_map(|id| id.parse().ok()).filter(|&id| id > 0).collect()
}

/// The name of a process, which is at most 15 bytes long.
pub fn name(pid: i32) -> Option<String> {
    Some(String::from_utf8_lossy(&thread_name(pid, pid)?).trim_end().to_owned())
}

/// A thread's `comm`, which it inherits from the thread that started it unless it sets its own.
pub fn thread_name(pid: i32, thread: i32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/task/{thread}/comm")).ok()
}

/// The ids of a process's threads, oldest first.
pub fn threads(pid: i32) -> impl Iterator<Item = i32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
