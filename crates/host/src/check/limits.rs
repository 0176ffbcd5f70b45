//! Checks of memory, resource limits and profiling permissions.

use corewise_model::units::{readable_number, significant};

use super::context::CheckOutcome::{self, Pass};
use super::context::{CheckContext, warn_if};
use crate::{cgroup_limits, files};

const MEBIBYTE: u64 = 1 << 20;
/// Room for a stack, a generated site in the page cache, and the generator.
const MIN_MEMORY: u64 = 1024 * MEBIBYTE;
/// One descriptor for each port of a generator's address.
const MIN_DESCRIPTORS: u64 = 65_535;
/// Bits of the capability mask in /proc/PID/status.
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;

fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", readable_number((bytes / MEBIBYTE) as f64))
}

pub(super) fn quota(host: &CheckContext) -> Option<CheckOutcome> {
    host.value::<String>("proc/self/cgroup")?;
    let Some(quota) = cgroup_limits::cpu(host.topology.root()) else {
        return Some(Pass("No CPU quota is in force.".to_owned()));
    };
    let cpus = host.topology.allowed.len();
    warn_if(
        quota < cpus as f64,
        format!("A cgroup allows a quota of {} of the {cpus} CPUs", significant(quota, 3)),
        "and throttles both server and generator when that is used up",
        "Limit the container by a cpuset (docker run --cpuset-cpus) in place of a quota.",
    )
}

pub(super) fn memory(host: &CheckContext) -> Option<CheckOutcome> {
    let available = cgroup_limits::available_memory(host.topology.root())?;
    warn_if(
        available < MIN_MEMORY,
        format!("{} of memory is available", mebibytes(available)),
        "so a site may be read from disk, or workers killed",
        "Free some memory, or raise the cgroup's limit.",
    )
}

pub(super) fn swap(host: &CheckContext) -> Option<CheckOutcome> {
    let info: String = host.value("proc/meminfo")?;
    let used = files::bytes(&info, "SwapTotal")?.saturating_sub(files::bytes(&info, "SwapFree")?);
    warn_if(
        used >= MEBIBYTE,
        format!("{} of swap is in use", mebibytes(used)),
        "and a request that touches a swapped page waits for the disk",
        "Free some memory, then run: swapoff -a",
    )
}

pub(super) fn numa_balancing(host: &CheckContext) -> Option<CheckOutcome> {
    if host.topology.nodes.len() < 2 {
        return Some(Pass("There is one NUMA node, so no page moves between nodes.".to_owned()));
    }
    let is_on = host.sysctl::<u8>("kernel.numa_balancing")? != 0;
    warn_if(
        is_on,
        format!("NUMA balancing is {}", if is_on { "on" } else { "off" }),
        "so the kernel moves pages and workers during a trial",
        "Run: sysctl kernel.numa_balancing=0",
    )
}

pub(super) fn descriptors(host: &CheckContext) -> Option<CheckOutcome> {
    let limits: String = host.value("proc/self/limits")?;
    let hard = limits.lines().find_map(|line| line.strip_prefix("Max open files"))?.split_whitespace().nth(1)?;
    let (process, system) = (hard.parse().unwrap_or(u64::MAX), host.sysctl("fs.file-max").unwrap_or(u64::MAX));
    let (whose, remedy) = if process <= system {
        ("A process", "Raise the hard limit: ulimit -Hn 1048576 as root, LimitNOFILE=, or docker run --ulimit nofile=.")
    } else {
        ("The whole system", "Run: sysctl fs.file-max=1048576")
    };
    let max = process.min(system);
    let finding = format!("{whose} may open {} files", readable_number(max as f64));
    warn_if(max < MIN_DESCRIPTORS, finding, "and each connection takes one at each end", remedy)
}

pub(super) fn perf_permission(host: &CheckContext) -> Option<CheckOutcome> {
    let level: i8 = host.sysctl("kernel.perf_event_paranoid")?;
    let status: String = host.value("proc/self/status").unwrap_or_default();
    let held = files::field(&status, "CapEff").and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
    // Debian's level 3 takes no account of CAP_PERFMON.
    if held & CAP_SYS_ADMIN != 0 || (held & CAP_PERFMON != 0 && level < 3) {
        return Some(Pass("This process has the capability to profile the kernel.".to_owned()));
    }
    warn_if(
        level > 1,
        format!("kernel.perf_event_paranoid is {level}"),
        "so explain cannot profile the kernel, where most of a web server's time goes",
        "Run as root, or: sysctl kernel.perf_event_paranoid=-1",
    )
}

pub(super) fn hardware_counters(host: &CheckContext) -> Option<CheckOutcome> {
    let sources = files::names(host.path("sys/bus/event_source/devices"));
    let source = sources.iter().find(|name| name.starts_with("cpu") || name.starts_with("armv"))?;
    Some(Pass(format!("The processor has hardware counters ({source}).")))
}
