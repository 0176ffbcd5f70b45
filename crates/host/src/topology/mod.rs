//! A machine's cores, caches, NUMA nodes and NICs, and which of its CPUs corewise may use.

mod read;
mod report;

use std::io;
use std::path::{Path, PathBuf};

use corewise_model::cpus::CpuList;
use corewise_model::placement::Core;
use corewise_model::topology::{LastLevelCache, Nic, NumaNode};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    root: PathBuf,
    /// Every online core, sorted by package, node and cache.
    pub cores: Vec<Core>,
    /// The last-level caches, indexed by [`Core::cache`].
    pub(crate) caches: Vec<LastLevelCache>,
    /// The CPUs of each kind of core, the fastest first.
    pub(crate) kinds: Vec<CpuList>,
    /// Empty on a kernel without NUMA.
    pub nodes: Vec<NumaNode>,
    /// The NICs as they were when the topology was read; [`crate::nic`] reads one afresh.
    pub nics: Vec<Nic>,
    pub(crate) allowed: CpuList,
    pub(crate) offline: CpuList,
    /// The tightest CPU quota of corewise's cgroups, in CPUs.
    pub(crate) quota: Option<f64>,
}

impl Topology {
    /// This machine, restricted to the calling thread's affinity. Call it before that thread is pinned.
    pub fn of_this_host() -> io::Result<Self> {
        let host = Self::read(Path::new("/"))?;
        Ok(Self { allowed: host.online().common(&corewise_sys::affinity::allowed()?.into_iter().collect()), ..host })
    }

    /// The same machine with no CPU allowed outside `cpus`.
    pub fn within(self, cpus: &CpuList) -> Self {
        Self { allowed: self.allowed.common(cpus), ..self }
    }

    /// The folder that holds its `sys` and `proc`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_this_host(&self) -> bool {
        self.root == Path::new("/")
    }

    /// The logical CPUs that corewise may use.
    pub fn allowed(&self) -> &CpuList {
        &self.allowed
    }

    /// The cgroup quota in CPUs, if it is below the number of allowed CPUs.
    pub fn cpu_quota(&self) -> Option<f64> {
        self.quota.filter(|&quota| quota < self.allowed.len() as f64)
    }

    pub fn online(&self) -> CpuList {
        self.cores.iter().flat_map(|core| core.cpus.iter().copied()).collect()
    }

    /// The cores with a CPU that corewise may use.
    pub(crate) fn usable_cores(&self) -> impl Iterator<Item = &Core> {
        self.cores_of(&self.allowed)
    }

    pub(crate) fn cores_of<'a>(&'a self, cpus: &'a CpuList) -> impl Iterator<Item = &'a Core> {
        self.cores.iter().filter(|core| core.holds_any(cpus))
    }

    pub(crate) fn kind(&self, core: &Core) -> usize {
        core.kind(&self.kinds)
    }

    /// `cpus` with their SMT siblings.
    pub(crate) fn whole_cores(&self, cpus: &CpuList) -> CpuList {
        self.cores_of(cpus).flat_map(|core| core.cpus.iter().copied()).collect()
    }

    /// The first of `cpus` on each core, package by package.
    pub(crate) fn one_per_core(&self, cpus: &CpuList) -> Vec<usize> {
        self.cores.iter().filter_map(|core| core.cpus.iter().copied().find(|cpu| cpus.contains(cpu))).collect()
    }

    /// The NUMA distance, or the kernel's own default where it gives none: 10 within a node, and 20 between two.
    pub(crate) fn distance(&self, from: Option<usize>, to: Option<usize>) -> u32 {
        let place = |id| self.nodes.iter().position(|node| Some(node.id) == id);
        let from_sysfs = || self.nodes[place(from)?].distances.get(place(to)?).copied();
        from_sysfs().unwrap_or(if from == to { 10 } else { 20 })
    }
}
