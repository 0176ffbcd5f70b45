//! `corewise host check`: finds conditions that would distort a measurement or limit a server. It changes nothing.

mod context;
mod limits;
mod network;
mod processors;

use std::time::Duration;

use corewise_model::results::host::{CheckStatus, HostCheck, HostCheckResult};

use self::context::{CheckContext, CheckOutcome};
use crate::{Topology, files};

/// Returns None if the host does not expose what the check needs.
type CheckFn = fn(&CheckContext) -> Option<CheckOutcome>;

/// Each check's code, its function, and a description of the data that it needs.
const CHECKS: [(&str, CheckFn, &str); 23] = [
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

/// How long to sample CPU use: 100 kernel ticks, which gives a resolution of 1%.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Runs every check. CPU use is measured across the call to `pause`.
pub fn check(topology: &Topology, pause: impl FnOnce()) -> HostCheckResult {
    let ticks = || files::cpu_ticks(&files::text(topology.root().join("proc/stat")).unwrap_or_default());
    let before = ticks();
    pause();
    let host = CheckContext { topology, ticks: [before, ticks()] };
    let check = |(code, run, needs): (&str, CheckFn, &str)| {
        let (status, message, remedy) = match run(&host) {
            Some(CheckOutcome::Pass(message)) => (CheckStatus::Ok, message, None),
            Some(CheckOutcome::Warning(message, remedy)) => (CheckStatus::Warning, message, Some(remedy.to_owned())),
            None => (CheckStatus::Unavailable, format!("This host does not show {needs}."), None),
        };
        HostCheck { code: code.to_owned(), status, message, remedy }
    };
    HostCheckResult { checks: CHECKS.map(check).to_vec() }
}
