//! Reads a topology from sysfs, of this machine or of a dump.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use corewise_model::cpus::CpuList;
use corewise_model::placement::Core;
use corewise_model::topology::{LastLevelCache, NumaNode};

use super::Topology;
use crate::files;

const CPUS: &str = "sys/devices/system/cpu";

impl Topology {
    /// The machine whose `sys` and `proc` folders are under `root`, within the cpuset that they show.
    pub fn read(root: &Path) -> io::Result<Self> {
        let folder = root.join(CPUS);
        let of = |cpu: usize| folder.join(format!("cpu{cpu}"));
        let listed = CpuList::from_iter(files::numbered(&folder, "cpu"));
        let is_online = |cpu: &usize| files::value(of(*cpu).join("online")) != Some(0);
        let online: CpuList =
            files::value(folder.join("online")).unwrap_or_else(|| listed.iter().copied().filter(is_online).collect());
        if online.is_empty() {
            return Err(io::Error::other(format!("{} lists no CPU", folder.display())));
        }
        let (allowed, memories) = cpuset(root);
        let nodes = nodes(root, &online, memories.as_ref());
        let caches: BTreeSet<_> = online.iter().filter_map(|&cpu| last_cache(&of(cpu), &online)).collect();
        // AMD's compute units are listed as siblings, but their halves have core numbers of their own.
        let mut siblings = BTreeMap::<_, Vec<usize>>::new();
        for &cpu in online.iter() {
            let topology = of(cpu).join("topology");
            // Some sandboxes list their CPUs and nothing more; each then counts as a core.
            let threads = files::cpus(&topology, "thread_siblings_list", "thread_siblings")
                .unwrap_or([cpu].into_iter().collect());
            let package = files::value(topology.join("physical_package_id")).unwrap_or(0);
            siblings.entry((package, threads, files::text(topology.join("core_id")))).or_default().push(cpu);
        }
        let core = |((package, ..), cpus): ((i32, _, _), Vec<usize>)| Core {
            package,
            node: nodes.iter().find(|node| node.cpus.contains(&cpus[0])).map(|node| node.id),
            cache: caches.iter().position(|cache| cache.cpus.contains(&cpus[0])),
            cpus: cpus.into_iter().collect(),
        };
        let cores: BTreeSet<_> = siblings.into_iter().map(core).collect();
        Ok(Self {
            root: root.to_owned(),
            cores: cores.into_iter().collect(),
            caches: caches.into_iter().collect(),
            kinds: kinds(root, &online),
            nodes,
            quota: crate::cgroup_limits::cpu(root),
            nics: crate::nics(root),
            offline: files::value(folder.join("present")).unwrap_or(listed).without(&online),
            allowed: allowed.map_or(online.clone(), |allowed| allowed.common(&online)),
        })
    }
}

fn nodes(root: &Path, online: &CpuList, allowed: Option<&CpuList>) -> Vec<NumaNode> {
    let folder = root.join("sys/devices/system/node");
    let ids = files::numbered(&folder, "node");
    let node = |&id: &usize| {
        let folder = folder.join(format!("node{id}"));
        let row = files::text(folder.join("distance")).unwrap_or_default();
        let distances: Vec<_> = row.split_whitespace().filter_map(|distance| distance.parse().ok()).collect();
        NumaNode {
            id,
            cpus: files::cpus(&folder, "cpulist", "cpumap").unwrap_or_default().common(online),
            memory_bytes: files::text(folder.join("meminfo")).and_then(|text| files::bytes(&text, "MemTotal")),
            distances: if distances.len() == ids.len() { distances } else { Vec::new() },
            allowed: allowed.is_none_or(|allowed| allowed.contains(&id)),
        }
    };
    ids.iter().map(node).collect()
}

fn last_cache(cpu: &Path, online: &CpuList) -> Option<LastLevelCache> {
    let folders =
        files::numbered(cpu.join("cache"), "index").into_iter().map(|it| cpu.join(format!("cache/index{it}")));
    let levels = folders.filter_map(|folder| Some((files::value::<u8>(folder.join("level"))?, folder)));
    // An L4 cache is a memory-side buffer, and says nothing about which cores are close.
    let (level, folder) = levels.filter(|(level, _)| (2..=3).contains(level)).max()?;
    let kibibytes = files::text(folder.join("size")).and_then(|size| size.strip_suffix('K')?.parse::<u32>().ok());
    let cpus = files::cpus(&folder, "shared_cpu_list", "shared_cpu_map")?.common(online);
    Some(LastLevelCache { cpus, level, bytes: kibibytes.map(|size| u64::from(size) << 10) })
}

/// Groups the CPUs by kind of core, fastest first, using the first speed indicator that distinguishes them.
fn kinds(root: &Path, online: &CpuList) -> Vec<CpuList> {
    let by_counters = || {
        let small = files::value::<CpuList>(root.join("sys/devices/cpu_atom/cpus"))?.common(online);
        Some(vec![online.without(&small), small]).filter(|kinds| kinds.iter().all(|cpus| !cpus.is_empty()))
    };
    let by = |file: &str| {
        let speed = |&cpu: &usize| Some((files::value::<u32>(root.join(format!("{CPUS}/cpu{cpu}/{file}")))?, cpu));
        let mut speeds = online.iter().map(speed).collect::<Option<Vec<_>>>()?;
        speeds.sort_unstable_by(|a, b| b.cmp(a));
        // Cores of one kind can differ by a few percent, as with Intel's favoured cores.
        let kinds = speeds.chunk_by(|a, b| f64::from(b.0) >= 0.9 * f64::from(a.0));
        let kinds: Vec<CpuList> = kinds.map(|kind| kind.iter().map(|(_, cpu)| *cpu).collect()).collect();
        (kinds.len() > 1).then_some(kinds)
    };
    let kinds = by_counters().or_else(|| by("cpu_capacity")).or_else(|| by("cpufreq/base_frequency"));
    kinds.unwrap_or(vec![online.clone()])
}

/// The allowed CPUs and NUMA nodes of the process at `root/proc/self`.
fn cpuset(root: &Path) -> (Option<CpuList>, Option<CpuList>) {
    let status = files::text(root.join("proc/self/status")).unwrap_or_default();
    let limit =
        |field, kind| files::field(&status, field).and_then(|it| it.parse().ok()).or_else(|| cgroup_cpuset(root, kind));
    (limit("Cpus_allowed_list", "cpus"), limit("Mems_allowed_list", "mems"))
}

/// Reads the cpuset from the cgroup, for dumps that lack /proc/self/status. `kind` is `cpus` or `mems`.
fn cgroup_cpuset(root: &Path, kind: &str) -> Option<CpuList> {
    let group = files::text(root.join("proc/self/cpuset"))?;
    files::text(root.join("proc/mounts"))?.lines().find_map(|line| {
        let [_, point, system, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let file = match system {
            "cgroup2" => format!("cpuset.{kind}.effective"),
            "cgroup" => format!("cpuset.{kind}"),
            "cpuset" => kind.to_owned(),
            _ => return None,
        };
        files::value(root.join(point.trim_start_matches('/')).join(group.trim_start_matches('/')).join(file))
    })
}
