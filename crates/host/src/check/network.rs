//! Checks that the kernel and the NICs can take many connections.

use corewise_model::cpus::CpuList;
use corewise_model::topology::{Nic, QueueDirection};
use corewise_model::units::{counted, readable_number};

use super::context::CheckOutcome::{self, Pass, Warning};
use super::context::{CheckContext, warn_if};
use crate::files;

/// The kernel's defaults on a machine with 16 GiB.
const MIN_BACKLOG: u32 = 4096;
const MIN_SYN_BACKLOG: u32 = 1024;
const MIN_PORTS: u32 = 28_232;
const MIN_CONNTRACK_ENTRIES: u32 = 262_144;
const TIME_WAIT_SECONDS: u32 = 60;
/// Receiving is roughly a quarter of the work of a small request, so one queue's CPU saturates at this many cores.
const CORES_PER_QUEUE: usize = 4;

fn number(count: u32) -> String {
    readable_number(count.into())
}

pub(super) fn backlog(host: &CheckContext) -> Option<CheckOutcome> {
    let max = host.sysctl("net.core.somaxconn")?;
    warn_if(
        max < MIN_BACKLOG,
        format!("net.core.somaxconn is {}", number(max)),
        "which caps every backlog, so a burst of connections is dropped while CPUs idle",
        "Use --tune-host, or run: sysctl net.core.somaxconn=65535",
    )
}

pub(super) fn syn_backlog(host: &CheckContext) -> Option<CheckOutcome> {
    let max = host.sysctl("net.ipv4.tcp_max_syn_backlog")?;
    warn_if(
        max < MIN_SYN_BACKLOG,
        format!("net.ipv4.tcp_max_syn_backlog is {}", number(max)),
        "so a burst of handshakes may be dropped",
        "Use --tune-host, or run: sysctl net.ipv4.tcp_max_syn_backlog=65535",
    )
}

pub(super) fn local_ports(host: &CheckContext) -> Option<CheckOutcome> {
    let range: String = host.sysctl("net.ipv4.ip_local_port_range")?;
    let ends: Vec<u16> = range.split_whitespace().filter_map(|end| end.parse().ok()).collect();
    let ports = u32::from(ends.get(1)?.saturating_sub(ends[0])) + 1;
    warn_if(
        ports < MIN_PORTS,
        format!("There are {} local ports", number(ports)),
        &format!(
            "enough for about {} new connections a second from a proxy to one address",
            number(ports / TIME_WAIT_SECONDS)
        ),
        "Use --tune-host, or run: sysctl net.ipv4.ip_local_port_range='1024 65000'",
    )
}

pub(super) fn time_wait(host: &CheckContext) -> Option<CheckOutcome> {
    let reuse: u8 = host.sysctl("net.ipv4.tcp_tw_reuse")?;
    let finding = match reuse {
        0 => "Ports in TIME_WAIT are never reused",
        1 => "Ports in TIME_WAIT are reused",
        _ => "Ports in TIME_WAIT are reused on loopback only",
    };
    let consequence = "so a proxy or an application that opens many connections runs out of them";
    warn_if(reuse == 0, finding.to_owned(), consequence, "Run: sysctl net.ipv4.tcp_tw_reuse=1")
}

pub(super) fn conntrack(host: &CheckContext) -> Option<CheckOutcome> {
    let read = |name| host.sysctl::<u32>(&format!("net.netfilter.nf_conntrack_{name}"));
    // With the module loaded but no rule that needs it, nothing is tracked.
    let Some((used, max)) = read("count").filter(|&used| used > 0).zip(read("max")) else {
        return host.path("proc/sys/net").exists().then(|| Pass("No connection is being tracked.".to_owned()));
    };
    warn_if(
        max < MIN_CONNTRACK_ENTRIES || used > max / 2,
        format!("Connections are tracked in a table of {}, with {} in use", number(max), number(used)),
        "and packets are dropped once it is full",
        "Exempt the server's port with a notrack rule, or run: sysctl net.netfilter.nf_conntrack_max=1048576",
    )
}

pub(super) fn irqbalance(host: &CheckContext) -> Option<CheckOutcome> {
    let processes = files::numbered(host.path("proc"), "");
    let is_it = |pid: &&usize| host.value::<String>(&format!("proc/{pid}/comm")).is_some_and(|it| it == "irqbalance");
    Some(match processes.iter().find(is_it) {
        Some(pid) => Warning(
            format!("irqbalance is running (process {pid}), and may move interrupts every 10 s."),
            "While you measure through a NIC, run: systemctl stop irqbalance",
        ),
        None => processes.first().map(|_| Pass("No irqbalance process is visible.".to_owned()))?,
    })
}

fn physical_nics<'a>(host: &CheckContext<'a>) -> impl Iterator<Item = &'a Nic> {
    host.topology.nics.iter().filter(|nic| nic.up && nic.device.is_some() && nic.receive_queues > 0)
}

pub(super) fn queues(host: &CheckContext) -> Option<CheckOutcome> {
    let cores = host.topology.usable_cores().count();
    let has_rps = |nic: &Nic| {
        let mask = host.value::<String>(&format!("sys/class/net/{}/queues/rx-0/rps_cpus", nic.name));
        mask.is_some_and(|mask| mask.contains(|digit| !matches!(digit, '0' | ',')))
    };
    let nic = physical_nics(host).min_by_key(|nic| (has_rps(nic), nic.receive_queues))?;
    let rps = if has_rps(nic) { ", and RPS" } else { "" };
    let queues = counted(nic.receive_queues as f64, "receive queue");
    warn_if(
        nic.receive_queues * CORES_PER_QUEUE <= cores && !has_rps(nic),
        format!("{} has {queues} for {}{rps}", nic.name, counted(cores as f64, "core")),
        "so a few CPUs handle all its packets and can cap the server",
        "Use --tune-host with placement.nics, or add queues with ethtool -L.",
    )
}

pub(super) fn interrupts(host: &CheckContext) -> Option<CheckOutcome> {
    let targets = |nic: &Nic| {
        let receiving = nic.interrupts.iter().filter(|it| it.direction != QueueDirection::Transmit);
        let lists = receiving.map(|it| host.value::<CpuList>(&format!("proc/irq/{}/effective_affinity_list", it.irq)));
        let lists = lists.collect::<Option<Vec<_>>>()?;
        let cpus: CpuList = lists.iter().flat_map(|list| list.to_vec()).collect();
        let is_on_one_cpu = cpus.len() == 1 && lists.len() > 1 && host.topology.allowed.len() > 1;
        (!cpus.is_empty()).then(|| (is_on_one_cpu, format!("The receive queues of {} interrupt CPU {cpus}", nic.name)))
    };
    let (is_on_one_cpu, finding) =
        physical_nics(host).filter_map(targets).max_by_key(|(is_on_one_cpu, _)| *is_on_one_cpu)?;
    let remedy = "Use --tune-host with placement.nics, or spread them in /proc/irq/N/smp_affinity_list.";
    warn_if(is_on_one_cpu, finding, "so that one CPU handles all its packets and can cap the server", remedy)
}
