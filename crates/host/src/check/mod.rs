//! Looks for what on a host would spoil a measurement or cap a server. It only reads.

mod limits;
mod network;
mod processors;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use corewise_model::host::{Check, HostChecked, Status};

use crate::{Topology, files};

enum Found {
    Fine(String),
    /// With its remedy.
    Fault(String, &'static str),
}

use Found::{Fault, Fine};

/// None if the host does not show what the check needs.
type Look = fn(&Host) -> Option<Found>;

/// Each with its code, and what it needs.
const CHECKS: [(&str, Look, &str); 23] = [
    ("cores", processors::cores, "its cores"),
    ("busy_cpus", processors::busy, "CPU times"),
    ("steal", processors::steal, "steal time"),
    ("governor", processors::governor, "a frequency governor"),
    ("turbo", processors::turbo, "a switch for turbo"),
    ("idle_states", processors::idle_states, "idle states"),
    ("isolated_cpus", processors::isolated, "which CPUs are isolated"),
    ("clock_source", processors::clock_source, "its clock source"),
    ("cpu_quota", limits::quota, "cgroups"),
    ("memory", limits::memory, "its available memory"),
    ("swap", limits::swap, "its swap"),
    ("numa_balancing", limits::numa_balancing, "whether it balances NUMA nodes"),
    ("descriptors", limits::descriptors, "a limit on file descriptors"),
    ("perf_permission", limits::perf_permission, "perf events"),
    ("hardware_counters", limits::hardware_counters, "hardware counters"),
    ("backlog", network::backlog, "net.core.somaxconn"),
    ("syn_backlog", network::syn_backlog, "net.ipv4.tcp_max_syn_backlog"),
    ("local_ports", network::local_ports, "its range of local ports"),
    ("time_wait", network::time_wait, "net.ipv4.tcp_tw_reuse"),
    ("conntrack", network::conntrack, "its netfilter settings"),
    ("irqbalance", network::irqbalance, "its processes"),
    ("nic_queues", network::queues, "a NIC with queues"),
    ("nic_interrupts", network::interrupts, "where a NIC's queues interrupt"),
];

struct Host<'a> {
    topology: &'a Topology,
    /// Each CPU's times before and after the pause.
    ticks: [BTreeMap<usize, Vec<u64>>; 2],
}

/// A hundred of the kernel's ticks, so that a share of a CPU is good to one percent.
pub const CHECK_PAUSE: Duration = Duration::from_secs(1);

/// CPU use is measured across `pause`.
pub fn check(topology: &Topology, pause: impl FnOnce()) -> HostChecked {
    let ticks = || files::cpu_ticks(&files::text(topology.root().join("proc/stat")).unwrap_or_default());
    let before = ticks();
    pause();
    let host = Host { topology, ticks: [before, ticks()] };
    let check = |(code, look, needs): (&str, Look, &str)| {
        let (status, message, remedy) = match look(&host) {
            Some(Fine(message)) => (Status::Ok, message, None),
            Some(Fault(message, remedy)) => (Status::Warning, message, Some(remedy.to_owned())),
            None => (Status::Unavailable, format!("This host does not show {needs}."), None),
        };
        Check { code: code.to_owned(), status, message, remedy }
    };
    HostChecked { checks: CHECKS.map(check).to_vec() }
}

impl Host<'_> {
    fn path(&self, path: &str) -> PathBuf {
        self.topology.root().join(path)
    }

    fn value<T: FromStr>(&self, path: &str) -> Option<T> {
        files::value(self.path(path))
    }

    fn sysctl<T: FromStr>(&self, name: &str) -> Option<T> {
        self.value(&format!("proc/sys/{}", name.replace('.', "/")))
    }
}

/// `fact` is a sentence without its full stop; at a fault, `harm` completes it.
fn judged(is_fault: bool, fact: String, harm: &str, remedy: &'static str) -> Option<Found> {
    Some(if is_fault { Fault(format!("{fact}, {harm}."), remedy) } else { Fine(format!("{fact}.")) })
}
