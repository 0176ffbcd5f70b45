//! Where the server and the generator run: CPUs, memory nodes and NICs.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::choice;
use crate::cpus::CpuList;
use crate::units::Count;

/// Which CPUs, memory and NICs the server and the generator use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PlacementPlan {
    /// The server's CPUs. Empty unless corewise starts the server.
    pub server: CpuList,
    /// The CPU of each of the generator's event loops. A CPU that is listed twice has two loops.
    pub loops: Vec<usize>,
    /// The generator's CPUs that are on one of the server's cores, SMT siblings included.
    pub shared: CpuList,
    /// The copies of the stack, which divide the server's CPUs among them.
    pub replicas: Vec<ReplicaPlacement>,
    /// Null leaves the number of workers to the stack.
    pub workers_per_core: Option<Count>,
    pub site: SiteLayout,
    /// All cores of the machine, package by package.
    pub cores: Vec<Core>,
    /// A sentence for each way in which the plan differs from what its settings suggest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl PlacementPlan {
    pub fn server_cores(&self) -> impl Iterator<Item = &Core> {
        self.cores.iter().filter(|core| core.holds_any(&self.server))
    }

    pub fn generator_cpus(&self) -> CpuList {
        self.loops.iter().copied().collect()
    }
}

/// Where one copy of the stack runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ReplicaPlacement {
    pub cpus: CpuList,
    /// Workers are pinned to these CPU sets in turn. If it is empty, they may use all the replica's CPUs.
    #[serde(rename = "seats")]
    pub worker_cpus: Vec<CpuList>,
    /// The NUMA nodes that its memory is bound to. If it is empty, the kernel chooses.
    pub nodes: Vec<usize>,
    /// The NICs that its traffic arrives on.
    pub nics: Vec<NicAssignment>,
    /// The address that it listens on instead of loopback, if it has no NIC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
}

/// A NIC that carries a replica's traffic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NicAssignment {
    pub nic: String,
    pub address: Option<IpAddr>,
    /// The NUMA node that the NIC is attached to.
    pub node: Option<usize>,
    /// The CPU that should take the interrupt of each queue. Replicas that share a NIC have the same list.
    pub queue_cpus: Vec<usize>,
}

/// Lists NICs as `eth0, eth1`, or as `eth0 and 15 more` if there are over four.
pub fn nic_names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    match Vec::from_iter(names)[..] {
        [first, ref rest @ ..] if rest.len() > 3 => format!("{first} and {} more", rest.len()),
        ref few => few.join(", "),
    }
}

choice! {
    /// Where the page cache holds the site's files.
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename_all = "lowercase"))]
    pub enum SiteLayout("site layout") {
        /// Evenly over the nodes in use.
        Spread = "spread",
        /// A copy on the nodes of each replica.
        Copied = "copied",
    }
}

/// A physical core.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Core {
    /// Its socket.
    pub package: i32,
    /// Its NUMA node.
    pub node: Option<usize>,
    /// The index of its last-level cache in the host's `caches`.
    pub cache: Option<usize>,
    /// Its logical CPUs (SMT siblings).
    pub cpus: CpuList,
}

impl Core {
    pub fn holds_any(&self, cpus: &CpuList) -> bool {
        self.cpus.iter().any(|cpu| cpus.contains(cpu))
    }

    /// The core's index in `kinds`, which lists the CPUs of each kind of core, the fastest first.
    pub fn kind(&self, kinds: &[CpuList]) -> usize {
        kinds.iter().position(|cpus| self.holds_any(cpus)).unwrap_or(0)
    }
}
