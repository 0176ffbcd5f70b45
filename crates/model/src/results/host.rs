//! The results of `host show`, `host check`, `host memory` and `--dry-run`.

use serde::{Deserialize, Serialize};

use crate::cpus::CpuList;
use crate::deployment::Deployment;
use crate::placement::{Core, Plan};
use crate::results::Interval;
use crate::settings::Settings;
use crate::topology::{Cache, Nic, Node};

/// The result of `host show`: the host's topology.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: HostShowResult
pub struct HostShown {
    pub cpu_model: Option<String>,
    pub counts: Counts,
    pub online: CpuList,
    pub offline: CpuList,
    /// The CPUs that are online and in corewise's cpuset.
    pub allowed: CpuList,
    pub cores: Vec<Core>,
    /// The last-level caches.
    pub caches: Vec<Cache>,
    /// The CPUs of each kind of core, the fastest first.
    pub kinds: Vec<CpuList>,
    pub nodes: Vec<Node>,
    pub nics: Vec<Nic>,
}

/// Counts of everything that is online, whatever the cpuset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: TopologyCounts
pub struct Counts {
    /// The number of sockets.
    pub packages: usize,
    /// Includes nodes that have only memory.
    pub numa_nodes: usize,
    /// The number of last-level caches. Null if the kernel reports none.
    pub l3_groups: Option<usize>,
    pub cores: usize,
    pub online_cpus: usize,
    /// The online CPUs in corewise's cpuset.
    pub allowed_cpus: usize,
    /// The number of kinds of core, such as performance and efficiency cores.
    pub cpu_kinds: usize,
}

/// The result of `host check`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: HostCheckResult
pub struct HostChecked {
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: HostCheck
pub struct Check {
    pub code: String,
    pub status: Status,
    /// What was found, in a sentence.
    pub message: String,
    /// What to do about a warning. Null otherwise.
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
// RENAME: CheckStatus
pub enum Status {
    Ok,
    Warning,
    /// The host does not show what the check needs.
    Unavailable,
}

/// The result of `host memory`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: MemoryBandwidthResult
pub struct Bandwidth {
    /// The bandwidth by number of cores, with each core reading its own node's memory.
    pub points: Vec<Streamed>,
    /// The bandwidth from each NUMA node's cores to each node's memory.
    pub pairs: Vec<Pair>,
    /// Why there are no pairs.
    pub pairs_unavailable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: NodePair
pub struct Pair {
    pub cpu_node: usize,
    pub memory_node: usize,
    pub bandwidth: Option<Streamed>,
    /// Why there is no bandwidth.
    pub unavailable: Option<String>,
}

/// The rate at which some cores read memory together, in gigabytes per second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: ReadBandwidth
pub struct Streamed {
    pub cores: usize,
    pub cpus: CpuList,
    /// The total size of the buffers that were read.
    pub buffer_bytes: u64,
    /// With ordinary loads.
    pub ordinary: Interval,
    /// With vector loads. Null on processors whose vector instructions corewise does not use.
    pub vector: Option<Interval>,
}

/// The result of `--dry-run`: what a command would do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: DryRunResult
pub struct DryRun {
    /// The command that was not run.
    pub command: String,
    pub target: String,
    pub workload: String,
    pub host: HostShown,
    /// The deployments that the command is sure to try.
    pub deployments: Vec<Planned>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: PlannedDeployment
pub struct Planned {
    pub deployment: Deployment,
    pub plan: Plan,
    /// Each of the stack's settings with its value.
    pub settings: Settings,
    /// What `--tune-host` would set, a line each.
    pub host_settings: Vec<String>,
}
