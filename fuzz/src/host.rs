//! The files of /proc, /sys and /etc that are read from a host, or from a copy of them.

#[path = "../../crates/telemetry/src/profiler/symbols/perf_map.rs"]
mod perf_map;
#[allow(dead_code)]
#[path = "../../crates/telemetry/src/profiler/counting/pmu.rs"]
mod pmu;
#[allow(dead_code)]
#[path = "../../crates/telemetry/src/profiler/symbols/table.rs"]
mod symbols;

use corewise_host::interrupts::Interrupts;
use corewise_host::listener::parse_listeners;
use corewise_host::settings::{HostSettings, tunable};
use corewise_host::{PlacementRequest, Topology, check, core_counts, nics, plan};
use corewise_model::settings::Settings;
use corewise_stack::Account;
use tempfile::TempDir;

use crate::{files, folder};

pub fn interrupts(input: &[u8]) -> Option<()> {
    let found = Interrupts::parse(&String::from_utf8_lossy(input));
    assert!(found.lines.iter().all(|line| line.counts.len() == found.cpus.len()));
    (found.lines.iter().filter_map(|line| line.queue()).count() > 0).then_some(())
}

const FILES: [&str; 16] = [
    "sys/devices/system/cpu/online",
    "sys/devices/system/cpu/present",
    "sys/devices/system/cpu/cpu0/topology/thread_siblings_list",
    "sys/devices/system/cpu/cpu1/topology/thread_siblings",
    "sys/devices/system/cpu/cpu1/topology/physical_package_id",
    "sys/devices/system/cpu/cpu0/cache/index3/level",
    "sys/devices/system/cpu/cpu0/cache/index3/size",
    "sys/devices/system/cpu/cpu0/cache/index3/shared_cpu_map",
    "sys/devices/system/node/node0/cpulist",
    "sys/devices/system/node/node0/distance",
    "sys/devices/system/node/node0/meminfo",
    "sys/devices/system/node/node1/cpumap",
    "sys/devices/system/node/node1/distance",
    "sys/devices/cpu_atom/cpus",
    "proc/self/status",
    "proc/interrupts",
];

/// A valid two-node machine, with the files in `input` added.
fn machine(names: &[&str], input: &[u8]) -> (TempDir, Topology) {
    let root = folder(files(&FILES, include_bytes!("../seeds/topology/two-nodes")).chain(files(names, input)));
    let topology = Topology::read(root.path()).unwrap();
    (root, topology)
}

pub fn topology(input: &[u8]) -> Option<()> {
    let root = folder(files(&FILES, input));
    let topology = Topology::read(root.path()).ok()?;
    drop((topology.report(), core_counts(&topology, &PlacementRequest::default())));
    let plan = plan(&topology, &PlacementRequest::default()).ok()?;
    assert!(plan.server.without(topology.allowed()).is_empty());
    Some(())
}

pub fn host_check(input: &[u8]) -> Option<()> {
    const CHECKED: [&str; 6] = [
        "proc/self/cgroup",
        "sys/fs/cgroup/a/cpu.max",
        "proc/stat",
        "proc/meminfo",
        "proc/self/limits",
        "proc/sys/net/ipv4/ip_local_port_range",
    ];
    let (_root, topology) = machine(&CHECKED, input);
    assert!(check(&topology, || ()).checks.iter().all(|check| !check.message.is_empty()));
    topology.cpu_quota().map(|quota| assert!(quota.is_finite()))
}

/// The input is `host.KEY=VALUE`. An accepted setting can be described.
pub fn host_setting(input: &[u8]) -> Option<()> {
    let (key, value) = str::from_utf8(input).ok()?.split_once('=')?;
    let (_root, topology) = machine(&[], b"");
    let plan = plan(&topology, &PlacementRequest::default()).unwrap();
    let wanted =
        HostSettings::new(&Settings::from([(key.to_owned(), value.to_owned())]), None, &topology, &plan).ok()?;
    assert!(wanted.describe().iter().all(|line| !line.is_empty()));
    Some(())
}

/// The input is a perf map, which is written where a JIT runtime in this process would write it.
pub fn perf_map(input: &[u8]) -> Option<()> {
    let (pid, addresses) = (std::process::id(), [0, 0x1010, u64::MAX].into());
    let path = format!("/tmp/perf-{pid}.map");
    std::fs::write(&path, input).unwrap();
    let map = perf_map::PerfMap::of(pid.cast_signed(), &addresses);
    std::fs::remove_file(path).unwrap();
    let map = map?;
    assert_eq!(map.name(0x1011, u64::MAX), None, "it was not asked for");
    addresses.iter().find_map(|&address| map.name(address, u64::MAX)).map(drop)
}

pub fn kallsyms(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let table = symbols::Table::from_kallsyms(text);
    assert_eq!(table.find(u64::MAX), None);
    table.find(0x1010).map(|name| assert!(text.split_ascii_whitespace().any(|word| word == name)))
}

/// The input has four parts, separated by NULs: the terms of `--event`, the formats of two PMU fields, and the terms of
/// a named event.
pub fn event(input: &[u8]) -> Option<()> {
    const UNIT: [&str; 3] = ["cpu/format/event", "cpu/format/umask", "cpu/events/stalls"];
    let (terms, unit) = input.split_at(input.iter().position(|&byte| byte == 0)?);
    let units = folder(files(&UNIT, &unit[1..]).chain([("cpu/type", &b"4"[..])]));
    let code = pmu::Pmu::all(units.path())[0].code(str::from_utf8(terms).ok()?).ok()?;
    assert_eq!(code.kind, 4);
    Some(())
}

/// A copy of a host's files that has the process's cgroup but not its status.
pub fn cpuset(input: &[u8]) -> Option<()> {
    const CGROUP: [&str; 4] = ["proc/self/cpuset", "proc/mounts", "cg/a/cpuset.cpus.effective", "cg/a/cpuset.mems"];
    let valid = files(&FILES, include_bytes!("../seeds/topology/two-nodes"));
    let root = folder(valid.filter(|(name, _)| *name != "proc/self/status").chain(files(&CGROUP, input)));
    let topology = Topology::read(root.path()).ok()?;
    assert!(plan(&topology, &PlacementRequest::default()).ok()?.server.without(topology.allowed()).is_empty());
    Some(())
}

pub fn nic(input: &[u8]) -> Option<()> {
    const NIC: [&str; 5] = [
        "proc/interrupts",
        "sys/class/net/eth0/flags",
        "sys/class/net/eth0/speed",
        "sys/class/net/eth0/operstate",
        "sys/class/net/eth0/device/numa_node",
    ];
    let nic = nics(folder(files(&NIC, input)).path()).pop()?;
    assert_ne!(nic.megabits_per_second, Some(0));
    (!nic.interrupts.is_empty()).then_some(())
}

/// The input is a CPU mask or an RSS table. It must round-trip through the form that the journal keeps.
pub fn knob(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let mask = tunable::from_mask(text).map(|kept| {
        assert_eq!(tunable::from_mask(&tunable::to_mask(&kept).unwrap()).unwrap(), kept);
    });
    let table = tunable::to_table(text, 128).ok().filter(|table| !table.is_empty()).map(|table| {
        assert_eq!(tunable::to_table(&tunable::from_table(&table), table.len()).unwrap(), table);
    });
    mask.ok().or(table)
}

/// The input is /proc/net/tcp.
pub fn sockets(input: &[u8]) -> Option<()> {
    let found = parse_listeners(input);
    assert!(found.len() <= String::from_utf8_lossy(input).matches("0A").count());
    (!found.is_empty()).then_some(())
}

/// The input is /etc/passwd, a NUL, and /etc/group.
pub fn account(input: &[u8]) -> Option<()> {
    let mut lists = input.split(|&byte| byte == 0);
    let found = Account::nobody_among(lists.next()?, lists.next()?)?;
    assert!(found.user == "nobody" && !found.group.contains([':', '\n']));
    Some(())
}
