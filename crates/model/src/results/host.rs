//! The results of `host show`, `host check`, `host memory` and `--dry-run`.

use serde::{Deserialize, Serialize};

use crate::cpus::CpuList;
use crate::deployment::Deployment;
use crate::placement::{Core, PlacementPlan};
use crate::results::Interval;
use crate::settings::Settings;
use crate::slo::Slo;
use crate::topology::{LastLevelCache, Nic, NumaNode};

/// The result of `host show`: the host's topology.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HostShowResult {
    pub cpu_model: Option<String>,
    pub counts: TopologyCounts,
    pub online: CpuList,
    pub offline: CpuList,
    /// The CPUs that are online and in corewise's cpuset.
    pub allowed: CpuList,
    pub cores: Vec<Core>,
    /// The last-level caches.
    pub caches: Vec<LastLevelCache>,
    /// The CPUs of each kind of core, the fastest first.
    pub kinds: Vec<CpuList>,
    pub nodes: Vec<NumaNode>,
    pub nics: Vec<Nic>,
}

/// Counts of everything that is online, whatever the cpuset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TopologyCounts {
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
pub struct HostCheckResult {
    pub checks: Vec<HostCheck>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HostCheck {
    pub code: String,
    pub status: CheckStatus,
    /// What was found, in a sentence.
    pub message: String,
    /// What to do about a warning. Null otherwise.
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Ok,
    Warning,
    /// The host does not show what the check needs.
    Unavailable,
}

/// The result of `host memory`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct MemoryBandwidthResult {
    /// The bandwidth by number of cores, with each core reading its own node's memory.
    pub points: Vec<ReadBandwidth>,
    /// The bandwidth from each NUMA node's cores to each node's memory.
    pub pairs: Vec<NodePair>,
    /// Why there are no pairs.
    pub pairs_unavailable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NodePair {
    pub cpu_node: usize,
    pub memory_node: usize,
    pub bandwidth: Option<ReadBandwidth>,
    /// Why there is no bandwidth.
    pub unavailable: Option<String>,
}

/// The rate at which some cores read memory together, in gigabytes per second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ReadBandwidth {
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
pub struct DryRunResult {
    /// The command that was not run.
    pub command: String,
    pub target: String,
    pub workload: String,
    /// Empty if a relative limit has yet to be measured.
    #[serde(default)]
    pub slos: Vec<Slo>,
    /// About how long it would measure. Null if that is not known.
    #[serde(default)]
    pub seconds: Option<f64>,
    pub host: HostShowResult,
    /// The deployments that the command is sure to try.
    pub deployments: Vec<PlannedDeployment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PlannedDeployment {
    pub deployment: Deployment,
    pub plan: PlacementPlan,
    /// Each of the stack's settings with its value.
    pub settings: Settings,
    /// What `--tune-host` would set, a line each.
    pub host_settings: Vec<String>,
}
