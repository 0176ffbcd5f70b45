//! The CPU time of trees of processes.
//!
//! The total is each live process's own time plus that of the children it has reaped. So a child's time stays in the
//! total when it exits, even if it started and exited between two samples.

use std::path::Path;

use procfs::process::Stat;
use rustix::process::Signal;

use super::counters::{CpuReading, ProcessInfo, ProcessKey, ProcessTime, ProcessTimes, stat, ticks};
use crate::process;

const SIGCHLD_BIT: u64 = 1 << (Signal::CHILD.as_raw() - 1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Roots {
    Servers,
    /// The roots do none of the work, so their affinity says nothing about the tier.
    Supervisors,
}

#[derive(Clone, Debug)]
pub struct Trees {
    roots: Vec<ProcessKey>,
    kind: Roots,
}

impl Trees {
    pub fn new(pids: &[i32], kind: Roots) -> Result<Self, String> {
        if !Path::new("/proc/thread-self/children").exists() {
            return Err("this kernel does not list a process's children (CONFIG_PROC_CHILDREN)".to_owned());
        }
        let identify = |&pid: &i32| Ok((pid, stat(pid).ok_or_else(|| format!("there is no process {pid}"))?.starttime));
        Ok(Self { roots: pids.iter().map(identify).collect::<Result<_, String>>()?, kind })
    }

    pub fn pids(&self) -> Vec<i32> {
        let roots: Vec<i32> = self.roots.iter().map(|root| root.0).collect();
        process::tree(&roots).into_iter().filter(|pid| self.kind == Roots::Servers || !roots.contains(pid)).collect()
    }

    pub fn read(&self) -> Result<CpuReading, String> {
        let roots: Vec<i32> = self.roots.iter().map(|root| root.0).collect();
        let mut found = Vec::new();
        // A child that is reaped after its parent was read is in neither figure, so such a reading is retried.
        for _ in 0..3 {
            let pids = process::tree(&roots);
            found = pids.iter().filter_map(|&pid| time_of(pid)).collect();
            if found.len() == pids.len() {
                break;
            }
        }
        let processes: ProcessTimes = found.iter().map(|(stat, time)| ((stat.pid, stat.starttime), *time)).collect();
        let lives = |root: &ProcessKey| processes.contains_key(root) && stat(root.0).is_some_and(is_alive);
        if let Some((pid, _)) = self.roots.iter().find(|root| !lives(root)) {
            return Err(match self.kind {
                Roots::Servers => format!("process {pid} has ended"),
                Roots::Supervisors => "its processes have ended".to_owned(),
            });
        }
        found.retain(|(stat, _)| self.kind == Roots::Servers || !roots.contains(&stat.pid));
        let members: Vec<ProcessInfo> = found.into_iter().map(|(stat, _)| stat.into()).collect();
        let cpus = process::cpus_of_threads(members.iter().flat_map(|member| member.threads.iter().copied()));
        if cpus.is_empty() {
            return Err("it has no process".to_owned());
        }
        Ok(CpuReading { cpus, total: processes.values().map(|time| time.own + time.reaped).sum(), processes, members })
    }
}

/// A process whose first thread has ended shows as a zombie while the others run.
fn is_alive(stat: Stat) -> bool {
    stat.state != 'Z' || stat.num_threads > 1
}

fn time_of(pid: i32) -> Option<(Stat, ProcessTime)> {
    let stat = stat(pid)?;
    let own = corewise_sys::cpu_clock::of_process(pid).ok()?;
    let reaped = ticks((stat.cutime + stat.cstime).unsigned_abs());
    let faults_if_not_reaping = (stat.sigignore & SIGCHLD_BIT != 0).then_some(stat.minflt);
    Some((stat, ProcessTime { own, reaped, faults_if_not_reaping }))
}
