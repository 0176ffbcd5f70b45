//! Measures memory bandwidth, by core count and between NUMA nodes.

mod readers;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use corewise_model::cpus::CpuList;
use corewise_model::doubts::{Doubt, DoubtCode};
use corewise_model::results::host::{MemoryBandwidthResult, NodePair, ReadBandwidth};
use corewise_model::text::BadInput;
use corewise_model::topology::NumaNode;
use corewise_model::units::Share;

use self::readers::ReaderThreads;
use crate::{PlacementRequest, Topology, cgroup_limits, files};

/// The buffers total this multiple of the reading cores' caches, and at least `MIN_BUFFER_BYTES`.
const CACHE_MULTIPLE: u64 = 8;
const MIN_BUFFER_BYTES: u64 = 512 << 20;
/// Below this multiple, a cache that retains part of a stream serves a quarter of the reads.
const MIN_CACHE_MULTIPLE: f64 = 4.0;
/// The least share of the time that readers must run, and of the pages that must be on the intended node.
const MIN_SHARE: f64 = 0.9;

/// The CPUs that a server would get at each of these core counts. With no counts, it uses the default ones and all
/// cores.
pub fn steps(topology: &Topology, counts: &[usize]) -> Result<Vec<CpuList>, BadInput> {
    let mut counts = BTreeSet::from_iter(counts.iter().copied());
    if counts.is_empty() {
        counts.extend(crate::core_counts(topology, &PlacementRequest::default())?);
        counts.insert(topology.usable_cores().count());
    }
    let cpus = |count| {
        Ok(crate::plan(topology, &PlacementRequest { cores: Some(count), ..PlacementRequest::default() })?.server)
    };
    counts.into_iter().map(cpus).collect()
}

/// Each measurement takes `duration`. `progress` is called with a description before each.
pub fn measure(
    topology: &Topology,
    steps: &[CpuList],
    duration: Duration,
    mut progress: impl FnMut(String),
) -> io::Result<(MemoryBandwidthResult, Vec<Doubt>)> {
    let mut meter = BandwidthMeter { topology, duration, worst: BTreeMap::new() };
    let mut found = MemoryBandwidthResult { points: Vec::new(), pairs: Vec::new(), pairs_unavailable: None };
    for cpus in steps {
        progress(format!("Reading on CPU {cpus}"));
        found.points.push(meter.local(cpus)?);
    }
    let readers = topology.nodes.iter().filter(|node| !meter.cpus_of(node).is_empty());
    let memory_nodes = topology.nodes.iter().filter(|node| node.has_usable_memory());
    let pairs: Vec<_> =
        readers.flat_map(|reader| memory_nodes.clone().map(move |memory_node| (reader, memory_node))).collect();
    if pairs.iter().all(|(reader, memory_node)| reader.id == memory_node.id) {
        found.pairs_unavailable = Some("corewise may use one NUMA node only".to_owned());
        return Ok((found, meter.doubts()));
    }
    for (reader, memory_node) in pairs {
        progress(format!("Reading the memory of node {} on node {}", memory_node.id, reader.id));
        let read = meter.pair(reader, memory_node)?;
        let (bandwidth, unavailable) = (read.clone().ok(), read.err());
        found.pairs.push(NodePair { cpu_node: reader.id, memory_node: memory_node.id, bandwidth, unavailable });
    }
    Ok((found, meter.doubts()))
}

struct BandwidthMeter<'a> {
    topology: &'a Topology,
    duration: Duration,
    /// For each kind of doubt, the lowest figure that raised it.
    worst: BTreeMap<DoubtCode, (f64, Doubt)>,
}

impl BandwidthMeter<'_> {
    fn cpus_of(&self, node: &NumaNode) -> CpuList {
        self.topology.one_per_core(&node.cpus.common(&self.topology.allowed)).into_iter().collect()
    }

    fn local(&mut self, cpus: &CpuList) -> io::Result<ReadBandwidth> {
        let nodes: Vec<_> = self.topology.cores_of(cpus).filter_map(|core| core.node).collect();
        let mut readers = ReaderThreads::new(cpus, cpus, None, self.buffer_bytes(cpus, None)?)?;
        let bandwidth = self.read(&mut readers)?;
        if let Some(local) = self.share_on(&nodes).filter(|share| share.0 < MIN_SHARE) {
            self.raise(local.0, Doubt::remote_buffers(local));
        }
        Ok(bandwidth)
    }

    /// The inner error is why this pair cannot be measured.
    fn pair(&mut self, reader: &NumaNode, memory_node: &NumaNode) -> io::Result<Result<ReadBandwidth, String>> {
        let (cpus, id) = (self.cpus_of(reader), memory_node.id);
        let touch_cpus = Some(self.cpus_of(memory_node)).filter(|own| !own.is_empty()).unwrap_or(cpus.clone());
        let mut readers =
            ReaderThreads::new(&cpus, &touch_cpus, Some(id), self.buffer_bytes(&cpus, self.free_bytes_on(id))?)?;
        let bandwidth = self.read(&mut readers)?;
        Ok(match self.share_on(&[id]) {
            Some(share) if share.0 >= MIN_SHARE => Ok(bandwidth),
            Some(share) => Err(format!("only {share} of the buffers were on node {id}")),
            None => Err("/proc/self/numa_maps does not say which node held the buffers".to_owned()),
        })
    }

    /// The bytes that are free on a node or reclaimable from its page cache.
    fn free_bytes_on(&self, node: usize) -> Option<u64> {
        let info = files::text(self.topology.root().join(format!("sys/devices/system/node/node{node}/meminfo")))?;
        ["MemFree", "Inactive(file)", "Active(file)"].into_iter().map(|name| files::bytes(&info, name)).sum()
    }

    fn read(&mut self, readers: &mut ReaderThreads) -> io::Result<ReadBandwidth> {
        let (bandwidth, ran) = readers.measure(self.duration)?;
        if ran.0 < MIN_SHARE {
            self.raise(ran.0, Doubt::readers_preempted(ran));
        }
        Ok(bandwidth)
    }

    /// The total buffer size for these CPUs: at most half of the available memory, and half of `room`.
    fn buffer_bytes(&mut self, cpus: &CpuList, room: Option<u64>) -> io::Result<u64> {
        let caches = self.topology.caches.iter().filter(|cache| !cache.cpus.common(cpus).is_empty());
        let cached: u64 = caches.filter_map(|cache| cache.bytes).sum();
        let available = cgroup_limits::available_memory(self.topology.root());
        let available = available.ok_or_else(|| io::Error::other("/proc/meminfo has no MemAvailable"))?;
        let bytes = (CACHE_MULTIPLE * cached).max(MIN_BUFFER_BYTES).min(available.min(room.unwrap_or(available)) / 2);
        let times = bytes as f64 / if cached > 0 { cached } else { MIN_BUFFER_BYTES / CACHE_MULTIPLE } as f64;
        if times < MIN_CACHE_MULTIPLE {
            self.raise(times, Doubt::small_buffers(times));
        }
        Ok(bytes)
    }

    /// The share of this process's anonymous pages on these nodes. Nearly all of those pages are the buffers.
    fn share_on(&self, nodes: &[usize]) -> Option<Share> {
        let maps = files::text(self.topology.root().join("proc/self/numa_maps")).filter(|_| !nodes.is_empty())?;
        let anonymous = maps.lines().filter(|line| line.contains(" anon=") && !line.contains(" file="));
        let count = |word: &str| {
            let (node, pages) = word.strip_prefix('N')?.split_once('=')?;
            Some((node.parse::<usize>().ok()?, pages.parse::<u64>().ok()?))
        };
        let counts = anonymous.flat_map(str::split_whitespace).filter_map(count);
        let there: u64 = counts.clone().filter(|(node, _)| nodes.contains(node)).map(|(_, pages)| pages).sum();
        Some(Share::of(there as f64, counts.map(|(_, pages)| pages).sum::<u64>() as f64))
    }

    fn raise(&mut self, figure: f64, doubt: Doubt) {
        if self.worst.get(&doubt.code).is_none_or(|(lowest, _)| figure < *lowest) {
            self.worst.insert(doubt.code.clone(), (figure, doubt));
        }
    }

    fn doubts(self) -> Vec<Doubt> {
        self.worst.into_values().map(|(_, doubt)| doubt).collect()
    }
}
