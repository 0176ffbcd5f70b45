//! What corewise tells of a host.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::answer::Interval;
use crate::cpus::CpuList;
use crate::deployment::Deployment;
use crate::doubt::{Caveat, caveat};
use crate::placement::{Core, Plan};
use crate::settings::Settings;
use crate::units::{Share, significant};

/// A NUMA node. It may have no CPU or no memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub id: usize,
    /// Those that are online.
    pub cpus: CpuList,
    pub memory_bytes: Option<u64>,
    /// To each node in turn, where 10 is local. Empty if the kernel does not tell.
    pub distances: Vec<u32>,
    /// Whether the cpuset lets corewise use its memory.
    pub allowed: bool,
}

impl Node {
    pub fn has_usable_memory(&self) -> bool {
        self.allowed && self.memory_bytes != Some(0)
    }
}

/// A last-level cache.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cache {
    pub cpus: CpuList,
    pub level: u8,
    pub bytes: Option<u64>,
}

/// A network interface other than loopback.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    /// Such as `0000:3b:00.0` or `virtio2`. None for a bridge, a veth and their like.
    pub device: Option<String>,
    pub driver: Option<String>,
    pub node: Option<usize>,
    pub up: bool,
    pub megabits_per_second: Option<u32>,
    /// IPv4 first, and none that is link-local. A dump has none.
    pub addresses: Vec<IpAddr>,
    pub receive_queues: usize,
    pub transmit_queues: usize,
    /// Of the queues in use, by queue.
    pub interrupts: Vec<QueueInterrupt>,
    /// For a bond, a VLAN, a bridge and their like: the physical NICs below it, which have the queues.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueInterrupt {
    pub queue: usize,
    pub direction: Direction,
    pub irq: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Both,
    Receive,
    Transmit,
}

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryDoubt {
    /// The buffers were so many times the caches.
    SmallBuffers { times: f64 },
    /// The readers ran for this share of the time.
    Preempted { ran: Share },
    /// This share of the pages was on the readers' nodes.
    Misplaced { local: Share },
}

impl From<MemoryDoubt> for Caveat {
    fn from(doubt: MemoryDoubt) -> Self {
        match doubt {
            MemoryDoubt::SmallBuffers { times } => caveat(
                "small_buffers",
                format!("The buffers were as small as {} times the last-level cache.", significant(times, 2)),
                "Too little memory is free for larger ones, so the cache answers some reads and the figures are high.",
                "Free some memory, or raise the cgroup's memory limit.",
            ),
            MemoryDoubt::Preempted { ran } => caveat(
                "readers_preempted",
                format!("The reading threads ran for as little as {ran} of the time."),
                "Other work or a CPU quota took the rest, so the figures are low.",
                "Measure on an idle host; corewise host check shows what is in the way.",
            ),
            MemoryDoubt::Misplaced { local } => caveat(
                "remote_buffers",
                format!("As little as {local} of the buffers lay on the nodes of the cores that read them."),
                "A node is full or closed by the cpuset, or a memory policy is in force.",
                "Free memory on each node, and run corewise without numactl.",
            ),
        }
    }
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
