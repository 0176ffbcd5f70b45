//! The result of `host show`: a line for each group of cores that share a cache, then NUMA distances and NICs.

use corewise_model::cpus::CpuList;
use corewise_model::placement::Core;
use corewise_model::results::host::HostShowResult;
use corewise_model::topology::{Nic, NumaNode};
use corewise_model::units::readable_number;
use corewise_model::verdict::Verdict;

use super::{aligned, short_cpu_list};
use crate::format::{binary_size, headed, list, plural, row};
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

/// If more NICs than this are identical, as virtual functions are, they share a line.
const MAX_IDENTICAL_NICS: usize = 4;

impl ResultView for HostShowResult {
    fn summaries(&self) -> Vec<Summary> {
        let blocks = [cores(self), distances(&self.nodes), nics(&self.nics)].into_iter().filter(|rows| rows.len() > 1);
        let drawing = blocks.map(|rows| aligned(&rows)).collect::<Vec<_>>().join(&String::new());
        let closed = self.nodes.iter().any(|node| !node.allowed && node.memory_bytes != Some(0));
        let open: Vec<_> = self.nodes.iter().filter(|node| node.allowed).map(|node| node.id).collect();
        let facts = [
            ("Processor", self.cpu_model.clone()),
            ("Offline", (!self.offline.is_empty()).then(|| format!("CPU {}", short_cpu_list(&self.offline)))),
            ("Allowed CPUs", (self.allowed != self.online).then(|| short_cpu_list(&self.allowed))),
            ("Allowed nodes", closed.then(|| short_cpu_list(&open))),
        ];
        vec![Summary { facts: labelled(facts), drawing, ..Summary::new(Verdict::Pass, counts(self)) }]
    }
}

pub fn counts(host: &HostShowResult) -> String {
    let counts = host.counts;
    let kinds = if counts.cpu_kinds > 1 { format!(" of {} kinds", counts.cpu_kinds) } else { String::new() };
    let parts = [
        Some(plural(counts.packages, "package")),
        Some(plural(counts.numa_nodes, "NUMA node")),
        counts.l3_groups.filter(|&groups| groups > 0).map(|groups| plural(groups, "L3 cache")),
        Some(plural(counts.cores, "core") + &kinds),
        Some(plural(counts.online_cpus, "CPU")),
    ];
    list(parts.into_iter().flatten())
}

fn cores(host: &HostShowResult) -> Vec<Vec<String>> {
    let cache = |core: &Core| host.caches.get(core.cache?);
    let is_private = |core: &Core| cache(core).is_some_and(|cache| cache.cpus == core.cpus);
    let shared = |core: &Core| (core.package, core.node, core.cache.filter(|_| !is_private(core)));
    let memory = |node: &NumaNode| node.memory_bytes.map_or(String::new(), binary_size);
    let mut rows = vec![row(["Package", "Node", "Memory", "Cache", "Cores", "Kind", "CPUs", "Their SMT siblings"])];
    let mut last: Option<&Core> = None;
    for group in host.cores.chunk_by(|a, b| (shared(a), a.kind(&host.kinds)) == (shared(b), b.kind(&host.kinds))) {
        let core = &group[0];
        let is_new_package = last.is_none_or(|last| last.package != core.package);
        let is_new_node = last.is_none_or(|last| last.node != core.node);
        let is_new_cache = last.is_none_or(|last| last.cache != core.cache);
        let node = host.nodes.iter().find(|node| Some(node.id) == core.node);
        let cache = cache(core).filter(|_| is_new_cache).map(|cache| {
            let each = if is_private(core) && group.len() > 1 { " each" } else { "" };
            format!("L{} {}{each}", cache.level, cache.bytes.map_or(String::new(), binary_size))
        });
        let firsts: CpuList = group.iter().filter_map(|core| core.cpus.first().copied()).collect();
        let siblings: CpuList = group.iter().flat_map(|core| core.cpus.iter().skip(1).copied()).collect();
        rows.push(vec![
            if is_new_package { core.package.to_string() } else { String::new() },
            node.filter(|_| is_new_node || is_new_package).map_or(String::new(), |node| node.id.to_string()),
            node.filter(|_| is_new_node).map_or(String::new(), memory),
            cache.unwrap_or_default(),
            group.len().to_string(),
            kind(core.kind(&host.kinds), host.kinds.len()).to_owned(),
            short_cpu_list(&firsts),
            short_cpu_list(&siblings),
        ]);
        last = Some(core);
    }
    let bare = host.nodes.iter().filter(|node| node.cpus.is_empty());
    rows.extend(bare.map(|node| row(["-", &node.id.to_string(), &memory(node), "", "0"])));
    rows
}

fn kind(kind: usize, kinds: usize) -> &'static str {
    match kind {
        _ if kinds == 1 => "",
        0 => "fast",
        _ if kind + 1 < kinds => "medium",
        _ => "slow",
    }
}

fn distances(nodes: &[NumaNode]) -> Vec<Vec<String>> {
    if nodes.len() < 2 || nodes.iter().any(|node| node.distances.is_empty()) {
        return Vec::new();
    }
    let heading = ["Distance".to_owned()].into_iter().chain(nodes.iter().map(|node| node.id.to_string())).collect();
    let from = |node: &NumaNode| {
        [format!("node {}", node.id)].into_iter().chain(node.distances.iter().map(u32::to_string)).collect()
    };
    [heading].into_iter().chain(nodes.iter().map(from)).collect()
}

fn nics(nics: &[Nic]) -> Vec<Vec<String>> {
    let shown: Vec<_> = nics.iter().filter(|nic| nic.device.is_some() || !nic.addresses.is_empty()).collect();
    let traits = |nic: &Nic| (nic.driver.clone(), nic.node, nic.up, nic.receive_queues, nic.addresses.clone());
    let groups = shown.chunk_by(|a, b| traits(a) == traits(b));
    let groups = groups.flat_map(|alike| alike.chunks(if alike.len() > MAX_IDENTICAL_NICS { alike.len() } else { 1 }));
    let line = |alike: &[&Nic]| {
        let nic = alike[0];
        let irqs = alike.iter().flat_map(|nic| &nic.interrupts).map(|it| it.irq as usize).collect::<CpuList>();
        vec![
            if alike.len() > 1 { format!("{} and {} more", nic.name, alike.len() - 1) } else { nic.name.clone() },
            nic.driver.clone().unwrap_or_default(),
            match (nic.up, nic.megabits_per_second) {
                (false, _) => "down".to_owned(),
                (true, None) => "up".to_owned(),
                (true, Some(speed)) => format!("{} Gb/s", readable_number(f64::from(speed) / 1e3)),
            },
            nic.node.map_or(String::new(), |node| node.to_string()),
            match (nic.receive_queues, nic.transmit_queues) {
                (0, 0) => String::new(),
                (receive, 0) => format!("{receive} rx"),
                (receive, transmit) => format!("{receive} rx, {transmit} tx"),
            },
            Some(short_cpu_list(&irqs)).filter(|irqs| irqs.len() <= 24).unwrap_or(format!("{} in all", irqs.len())),
            list(&nic.addresses),
        ]
    };
    headed(["NIC", "Driver", "Link", "Node", "Queues", "Interrupts", "Addresses"], groups.map(line))
}
