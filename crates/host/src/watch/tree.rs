//! The CPU time of trees of processes.
//!
//! The total is each living process's own time plus that of the children it has waited for. So a child's time stays in
//! the total when it ends, even if it came and went between two samples.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use procfs::process::Stat;

use super::member::stat;
use super::{Counters, Member};
use crate::process;

/// A process's id and start time, since ids are used again.
type Identity = (i32, u64);

pub type Times = BTreeMap<Identity, Time>;

#[derive(Clone, Copy, Debug)]
pub struct Time {
    own: Duration,
    /// Of the children that it has waited for; rounded down to clock ticks, for user and system time each.
    reaped: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Roots {
    Servers,
    /// They do none of the work, so where they may run says nothing of the tier.
    Keepers,
}

#[derive(Clone, Debug)]
pub struct Trees {
    roots: Vec<Identity>,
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

    pub fn read(&self) -> Result<Counters, String> {
        let roots: Vec<i32> = self.roots.iter().map(|root| root.0).collect();
        let mut found = Vec::new();
        // A child that is reaped after its parent was read is in neither figure, so such a reading is taken again.
        for _ in 0..3 {
            let pids = process::tree(&roots);
            found = pids.iter().filter_map(|&pid| time_of(pid)).collect();
            if found.len() == pids.len() {
                break;
            }
        }
        let processes: Times = found.iter().map(|(stat, time)| ((stat.pid, stat.starttime), *time)).collect();
        let lives = |root: &Identity| processes.contains_key(root) && stat(root.0).is_some_and(is_alive);
        if let Some((pid, _)) = self.roots.iter().find(|root| !lives(root)) {
            return Err(match self.kind {
                Roots::Servers => format!("process {pid} has ended"),
                Roots::Keepers => "its processes have ended".to_owned(),
            });
        }
        found.retain(|(stat, _)| self.kind == Roots::Servers || !roots.contains(&stat.pid));
        let members: Vec<Member> = found.into_iter().map(|(stat, _)| stat.into()).collect();
        let cpus = process::cpus_of_threads(members.iter().flat_map(|member| member.threads.iter().copied()));
        if cpus.is_empty() {
            return Err("it has no process".to_owned());
        }
        Ok(Counters { cpus, total: processes.values().map(|time| time.own + time.reaped).sum(), processes, members })
    }
}

/// A process whose first thread has ended shows as a zombie while the others run.
fn is_alive(stat: Stat) -> bool {
    stat.state != 'Z' || stat.num_threads > 1
}

fn time_of(pid: i32) -> Option<(Stat, Time)> {
    let stat = stat(pid)?;
    let own = corewise_sys::cpu_clock::of_process(pid).ok()?;
    let reaped = ticks((stat.cutime + stat.cstime).unsigned_abs());
    Some((stat, Time { own, reaped }))
}

fn ticks(count: u64) -> Duration {
    Duration::from_secs_f64(count as f64 / procfs::ticks_per_second() as f64)
}

/// Fails if a process took its time with it, by leaving the tree or ending with nobody in it to wait for it.
pub fn check_nothing_lost(start: &Times, end: &Times) -> Result<(), String> {
    let gone = start.iter().filter(|(identity, _)| !end.contains_key(identity));
    let owed: Duration = gone.map(|(_, time)| (time.own + time.reaped).saturating_sub(ticks(2))).sum();
    let before = |identity| start.get(identity).map_or(Duration::ZERO, |time| time.reaped);
    let collected: Duration = end.iter().map(|(identity, time)| time.reaped.saturating_sub(before(identity))).sum();
    if collected < owed {
        return Err("one of its processes ended or left without its parent collecting its CPU time".to_owned());
    }
    Ok(())
}
