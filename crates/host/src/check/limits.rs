//! Checks of memory, and of what this process is permitted.

use corewise_model::units::{readable_number, significant};

use super::Found::{self, Fine};
use super::{Host, judged};
use crate::{cgroup_limits, files};

const MEBIBYTE: u64 = 1 << 20;
/// Room for a stack, a generated site in the page cache, and the generator.
const LEAST_MEMORY: u64 = 1024 * MEBIBYTE;
/// One for each port that a generator's address has.
const LEAST_DESCRIPTORS: u64 = 65_535;
/// CAP_SYS_ADMIN and CAP_PERFMON.
const ADMINISTRATOR: u64 = 1 << 21;
const MONITOR: u64 = 1 << 38;

fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", readable_number((bytes / MEBIBYTE) as f64))
}

pub(super) fn quota(host: &Host) -> Option<Found> {
    host.value::<String>("proc/self/cgroup")?;
    let Some(quota) = cgroup_limits::cpu(host.topology.root()) else {
        return Some(Fine("No CPU quota is in force.".to_owned()));
    };
    let cpus = host.topology.allowed.len();
    judged(
        quota < cpus as f64,
        format!("A cgroup allows the time of {} CPUs on {cpus}", significant(quota, 3)),
        "and stops both server and generator when that is used up",
        "Limit the container by a cpuset (docker run --cpuset-cpus) in place of a quota.",
    )
}

pub(super) fn memory(host: &Host) -> Option<Found> {
    let available = cgroup_limits::available_memory(host.topology.root())?;
    judged(
        available < LEAST_MEMORY,
        format!("{} of memory is available", mebibytes(available)),
        "so a site may be read from disk, or workers killed",
        "Free some memory, or raise the cgroup's limit.",
    )
}

pub(super) fn swap(host: &Host) -> Option<Found> {
    let info: String = host.value("proc/meminfo")?;
    let used = files::bytes(&info, "SwapTotal")?.saturating_sub(files::bytes(&info, "SwapFree")?);
    judged(
        used >= MEBIBYTE,
        format!("{} of swap is in use", mebibytes(used)),
        "and a request that touches a swapped page waits for the disk",
        "Free some memory, then run: swapoff -a",
    )
}

pub(super) fn numa_balancing(host: &Host) -> Option<Found> {
    if host.topology.nodes.len() < 2 {
        return Some(Fine("There is one NUMA node, so no page moves between nodes.".to_owned()));
    }
    let is_on = host.sysctl::<u8>("kernel.numa_balancing")? != 0;
    judged(
        is_on,
        format!("NUMA balancing is {}", if is_on { "on" } else { "off" }),
        "so the kernel moves pages and workers during a trial",
        "Run: sysctl kernel.numa_balancing=0",
    )
}

pub(super) fn descriptors(host: &Host) -> Option<Found> {
    let limits: String = host.value("proc/self/limits")?;
    let hard = limits.lines().find_map(|line| line.strip_prefix("Max open files"))?.split_whitespace().nth(1)?;
    let (process, system) = (hard.parse().unwrap_or(u64::MAX), host.sysctl("fs.file-max").unwrap_or(u64::MAX));
    let (whose, remedy) = if process <= system {
        ("A process", "Raise the hard limit: ulimit -Hn 1048576 as root, LimitNOFILE=, or docker run --ulimit nofile=.")
    } else {
        ("The whole system", "Run: sysctl fs.file-max=1048576")
    };
    let most = process.min(system);
    let fact = format!("{whose} may open {} files", readable_number(most as f64));
    judged(most < LEAST_DESCRIPTORS, fact, "and each connection takes one at each end", remedy)
}

pub(super) fn perf_permission(host: &Host) -> Option<Found> {
    let level: i8 = host.sysctl("kernel.perf_event_paranoid")?;
    let status: String = host.value("proc/self/status").unwrap_or_default();
    let held = files::field(&status, "CapEff").and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
    // Debian's level 3 takes no account of CAP_PERFMON.
    if held & ADMINISTRATOR != 0 || (held & MONITOR != 0 && level < 3) {
        return Some(Fine("This process has the capability to profile the kernel.".to_owned()));
    }
    judged(
        level > 1,
        format!("kernel.perf_event_paranoid is {level}"),
        "so explain cannot profile the kernel, where most of a web server's time goes",
        "Run as root, or: sysctl kernel.perf_event_paranoid=-1",
    )
}

pub(super) fn hardware_counters(host: &Host) -> Option<Found> {
    let sources = files::names(host.path("sys/bus/event_source/devices"));
    let source = sources.iter().find(|name| name.starts_with("cpu") || name.starts_with("armv"))?;
    Some(Fine(format!("The processor has hardware counters ({source}).")))
}
