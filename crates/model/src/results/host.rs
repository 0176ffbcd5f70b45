//! What corewise tells of a host.

use serde::{Deserialize, Serialize};

use crate::cpus::CpuList;
use crate::deployment::Deployment;
// TEMPORARY
pub use crate::doubt::MemoryDoubt;
use crate::placement::{Core, Plan};
use crate::results::Interval;
use crate::settings::Settings;
// TEMPORARY
pub use crate::topology::{Cache, Direction, Nic, Node, QueueInterrupt};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostShown {
    pub cpu_model: Option<String>,
    pub counts: Counts,
    pub online: CpuList,
    pub offline: CpuList,
    /// Those that are online and in the cpuset.
    pub allowed: CpuList,
    pub cores: Vec<Core>,
    /// [`Core::cache`] counts these.
    pub caches: Vec<Cache>,
    /// The CPUs of each kind of core, the fastest first.
    pub kinds: Vec<CpuList>,
    pub nodes: Vec<Node>,
    pub nics: Vec<Nic>,
}

/// Of all that is online, whatever the cpuset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub packages: usize,
    /// With those that have only memory.
    pub numa_nodes: usize,
    /// None if the kernel tells of no cache.
    pub l3_groups: Option<usize>,
    pub cores: usize,
    pub online_cpus: usize,
    pub allowed_cpus: usize,
    pub cpu_kinds: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostChecked {
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub code: String,
    pub status: Status,
    /// What was found, in a sentence.
    pub message: String,
    /// Only a warning has one.
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Warning,
    /// The host does not show what the check needs.
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bandwidth {
    /// Each core reads the memory of its own node.
    pub points: Vec<Streamed>,
    /// All cores of one node read the memory of one.
    pub pairs: Vec<Pair>,
    /// Why there are no pairs.
    pub pairs_unavailable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub cpu_node: usize,
    pub memory_node: usize,
    pub bandwidth: Option<Streamed>,
    /// Why there is no bandwidth.
    pub unavailable: Option<String>,
}

/// What some cores read together, in gigabytes a second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Streamed {
    pub cores: usize,
    pub cpus: CpuList,
    /// Of all their buffers.
    pub buffer_bytes: u64,
    pub ordinary: Interval,
    /// None on processors whose vector loads corewise does not know.
    pub vector: Option<Interval>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DryRun {
    /// The command that was not run.
    pub command: String,
    pub target: String,
    pub workload: String,
    pub host: HostShown,
    /// Those that the command is sure to try.
    pub deployments: Vec<Planned>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Planned {
    pub deployment: Deployment,
    pub plan: Plan,
    /// Each of the stack's settings with its value.
    pub settings: Settings,
    /// What `--tune-host` would set, a line each.
    pub host_settings: Vec<String>,
}
