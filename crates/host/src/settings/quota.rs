//! Moves a started stack into the cgroup that has the quota.

use std::collections::BTreeSet;
use std::io;

use crate::{TierProcesses, process};
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use crate::settings::host::{COREWISE_CGROUP, HostTunables};

pub fn join(host: &HostTunables, tiers: &[TierProcesses]) -> io::Result<()> {
    let started = || process::tree(&process::children(std::process::id().cast_signed()));
    let own = started();
    if let Some(tier) = tiers.iter().find(|tier| !tier.pids().iter().any(|pid| own.contains(pid))) {
        let remedy = "give a container its quota through its own runtime";
        return Err(io::Error::other(format!("corewise did not start the {} tier itself; {remedy}", tier.tier())));
    }
    // Repeat, since a process may fork just before it is moved. Later children start inside the cgroup.
    loop {
        let members = host.text(&format!("{COREWISE_CGROUP}/cgroup.procs"))?;
        let inside: BTreeSet<i32> = members.split(' ').filter_map(|pid| pid.parse().ok()).collect();
        let mut moved = false;
        for pid in tiers.iter().flat_map(TierProcesses::pids).filter(|pid| !inside.contains(pid)) {
            moved |= move_process(host, pid)?;
        }
        if !moved {
            return Ok(());
        }
    }
}

/// Moves a process into the cgroup, and returns whether it moved. An exiting process stays where it is.
fn move_process(host: &HostTunables, pid: i32) -> io::Result<bool> {
    let cgroup = || host.text(&format!("proc/{pid}/cgroup")).ok();
    let threads = process::threads(pid).map(Pid::from_raw);
    let pins: Vec<_> = threads.filter_map(|thread| Some((thread, sched_getaffinity(thread).ok()?))).collect();
    let before = cgroup();
    match host.write_file(&format!("{COREWISE_CGROUP}/cgroup.procs"), &pid.to_string()) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => return Ok(false),
        moved => moved?,
    }
    // Before Linux 6.2, a thread that enters another cpuset loses its affinity.
    for (thread, cpus) in pins {
        sched_setaffinity(thread, &cpus).or_else(|error| if error == Errno::SRCH { Ok(()) } else { Err(error) })?;
    }
    Ok(cgroup() != before)
}
