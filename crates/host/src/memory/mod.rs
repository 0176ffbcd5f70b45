//! Measures memory bandwidth: by the number of cores, and between NUMA nodes.

mod readers;

use std::collections::BTreeSet;
use std::time::Duration;
use std::{io, mem};

use corewise_model::cpus::CpuList;
use corewise_model::host::{Bandwidth, MemoryDoubt, Node, Pair, Streamed};
use corewise_model::text::BadInput;
use corewise_model::units::Share;

use self::readers::Readers;
use crate::{Request, Topology, cgroup_limits, files};

/// The buffers are this many times the caches of the cores that read them, and at least `LEAST_BUFFERS` in all.
const TIMES_THE_CACHE: u64 = 8;
const LEAST_BUFFERS: u64 = 512 << 20;
/// With less, a cache that keeps part of a stream answers a quarter of the reads.
const ENOUGH_TIMES: f64 = 4.0;
/// Of the time that readers should run, and of the pages that should be on their node.
const NEARLY_ALL: f64 = 0.9;

/// The CPUs for each of these core counts, in the order in which a server would get them. With no counts, they are
/// the usual ones and all cores.
pub fn steps(topology: &Topology, counts: &[usize]) -> Result<Vec<CpuList>, BadInput> {
    let mut counts = BTreeSet::from_iter(counts.iter().copied());
    if counts.is_empty() {
        counts.extend(crate::core_counts(topology, &Request::default())?);
        counts.insert(topology.usable_cores().count());
    }
    let cpus = |count| Ok(crate::plan(topology, &Request { cores: Some(count), ..Request::default() })?.server);
    counts.into_iter().map(cpus).collect()
}

/// Each figure takes `duration`. `progress` hears what is about to be measured.
pub fn measure(
    topology: &Topology,
    steps: &[CpuList],
    duration: Duration,
    mut progress: impl FnMut(String),
) -> io::Result<(Bandwidth, Vec<MemoryDoubt>)> {
    let mut meter = Meter { topology, duration, doubts: Vec::new() };
    let mut found = Bandwidth { points: Vec::new(), pairs: Vec::new(), pairs_unavailable: None };
    for cpus in steps {
        progress(format!("Reading on CPU {cpus}"));
        found.points.push(meter.local(cpus)?);
    }
    let readers = topology.nodes.iter().filter(|node| !meter.cpus_of(node).is_empty());
    let holders = topology.nodes.iter().filter(|node| node.has_usable_memory());
    let pairs: Vec<_> = readers.flat_map(|reader| holders.clone().map(move |holder| (reader, holder))).collect();
    if pairs.iter().all(|(reader, holder)| reader.id == holder.id) {
        found.pairs_unavailable = Some("corewise may use one NUMA node only".to_owned());
        return Ok((found, meter.doubts));
    }
    for (reader, holder) in pairs {
        progress(format!("Reading the memory of node {} on node {}", holder.id, reader.id));
        let read = meter.pair(reader, holder)?;
        let (bandwidth, unavailable) = (read.clone().ok(), read.err());
        found.pairs.push(Pair { cpu_node: reader.id, memory_node: holder.id, bandwidth, unavailable });
    }
    Ok((found, meter.doubts))
}

struct Meter<'a> {
    topology: &'a Topology,
    duration: Duration,
    /// The worst of each kind.
    doubts: Vec<MemoryDoubt>,
}

impl Meter<'_> {
    fn cpus_of(&self, node: &Node) -> CpuList {
        self.topology.one_per_core(&node.cpus.common(&self.topology.allowed)).into_iter().collect()
    }

    fn local(&mut self, cpus: &CpuList) -> io::Result<Streamed> {
        let nodes: Vec<_> = self.topology.cores_of(cpus).filter_map(|core| core.node).collect();
        let mut readers = Readers::new(cpus, cpus, None, self.buffer_bytes(cpus, None)?)?;
        let streamed = self.read(&mut readers)?;
        if let Some(local) = self.share_on(&nodes).filter(|share| share.0 < NEARLY_ALL) {
            self.doubt(MemoryDoubt::Misplaced { local });
        }
        Ok(streamed)
    }

    /// The inner error is why this pair cannot be measured.
    fn pair(&mut self, reader: &Node, holder: &Node) -> io::Result<Result<Streamed, String>> {
        let (cpus, id) = (self.cpus_of(reader), holder.id);
        let homes = Some(self.cpus_of(holder)).filter(|homes| !homes.is_empty()).unwrap_or(cpus.clone());
        let mut readers = Readers::new(&cpus, &homes, Some(id), self.buffer_bytes(&cpus, self.room_on(id))?)?;
        let streamed = self.read(&mut readers)?;
        Ok(match self.share_on(&[id]) {
            Some(share) if share.0 >= NEARLY_ALL => Ok(streamed),
            Some(share) => Err(format!("only {share} of the buffers lay on node {id}")),
            None => Err("/proc/self/numa_maps does not tell where the buffers lay".to_owned()),
        })
    }

    /// What is free on a node, or can be had by dropping cached files.
    fn room_on(&self, node: usize) -> Option<u64> {
        let info = files::text(self.topology.root().join(format!("sys/devices/system/node/node{node}/meminfo")))?;
        ["MemFree", "Inactive(file)", "Active(file)"].into_iter().map(|name| files::bytes(&info, name)).sum()
    }

    fn read(&mut self, readers: &mut Readers) -> io::Result<Streamed> {
        let (streamed, ran) = readers.measure(self.duration)?;
        if ran.0 < NEARLY_ALL {
            self.doubt(MemoryDoubt::Preempted { ran });
        }
        Ok(streamed)
    }

    /// For all of these CPUs together, within half of the memory that is available and half of any `room`.
    fn buffer_bytes(&mut self, cpus: &CpuList, room: Option<u64>) -> io::Result<u64> {
        let caches = self.topology.caches.iter().filter(|cache| !cache.cpus.common(cpus).is_empty());
        let cached: u64 = caches.filter_map(|cache| cache.bytes).sum();
        let available = cgroup_limits::available_memory(self.topology.root());
        let available = available.ok_or_else(|| io::Error::other("/proc/meminfo does not tell what is available"))?;
        let bytes = (TIMES_THE_CACHE * cached).max(LEAST_BUFFERS).min(available.min(room.unwrap_or(available)) / 2);
        let times = bytes as f64 / if cached > 0 { cached } else { LEAST_BUFFERS / TIMES_THE_CACHE } as f64;
        if times < ENOUGH_TIMES {
            self.doubt(MemoryDoubt::SmallBuffers { times });
        }
        Ok(bytes)
    }

    /// The share of this process's anonymous pages on these nodes. Beside the buffers it has next to none.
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

    fn doubt(&mut self, doubt: MemoryDoubt) {
        use MemoryDoubt::{Misplaced, Preempted, SmallBuffers};
        let level = |(SmallBuffers { times: level }
                     | Preempted { ran: Share(level) }
                     | Misplaced { local: Share(level) })| level;
        match self.doubts.iter_mut().find(|known| mem::discriminant(*known) == mem::discriminant(&doubt)) {
            Some(known) if level(doubt) < level(*known) => *known = doubt,
            Some(_) => {}
            None => self.doubts.push(doubt),
        }
    }
}
