//! One reading of a tier's CPU time and processes.

use std::collections::BTreeMap;
use std::time::Duration;

use corewise_model::cpus::CpuList;
use procfs::FromRead;
use procfs::process::{Stat, StatM};

use crate::process;

#[derive(Clone, Debug)]
pub struct CpuReading {
    pub cpus: CpuList,
    pub total: Duration,
    /// Each process's part of the total. Empty for a cgroup.
    pub processes: ProcessTimes,
    pub members: Vec<ProcessInfo>,
}

/// A process's id and start time, since ids are reused.
pub type ProcessKey = (i32, u64);

pub type ProcessTimes = BTreeMap<ProcessKey, ProcessTime>;

#[derive(Clone, Copy, Debug)]
pub struct ProcessTime {
    pub own: Duration,
    /// The time of the children that it has reaped. User and system time are each rounded down to clock ticks.
    pub reaped: Duration,
    /// Its page faults, if it ignores SIGCHLD. The kernel then discards the time of its children. Nothing counts the forks
    /// of a process, but each makes it fault.
    pub faults_if_not_reaping: Option<u64>,
}

pub fn ticks(count: u64) -> Duration {
    Duration::from_secs_f64(count as f64 / procfs::ticks_per_second() as f64)
}

/// Fails if a process's CPU time was lost, because it left the tree or exited without being reaped inside it.
pub fn check_nothing_lost(start: &ProcessTimes, end: &ProcessTimes) -> Result<(), String> {
    let may_have_forked = |(identity, time): (&ProcessKey, &ProcessTime)| {
        time.faults_if_not_reaping > start.get(identity).and_then(|time| time.faults_if_not_reaping)
    };
    if end.iter().any(may_have_forked) {
        return Err("it ignores SIGCHLD, so only a cgroup can count the CPU time of its children".to_owned());
    }
    let gone = start.iter().filter(|(identity, _)| !end.contains_key(identity));
    let owed: Duration = gone.map(|(_, time)| (time.own + time.reaped).saturating_sub(ticks(2))).sum();
    let before = |identity| start.get(identity).map_or(Duration::ZERO, |time| time.reaped);
    let collected: Duration = end.iter().map(|(identity, time)| time.reaped.saturating_sub(before(identity))).sum();
    if collected < owed {
        return Err("one of its processes ended or left without its parent collecting its CPU time".to_owned());
    }
    Ok(())
}

/// One process of a tier, with its threads.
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

pub fn stat(pid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}
