//! A host's NUMA nodes, caches and network interfaces.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::cpus::CpuList;

/// A NUMA node. It may have no CPU or no memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NumaNode {
    pub id: usize,
    /// Its online CPUs.
    pub cpus: CpuList,
    pub memory_bytes: Option<u64>,
    /// The distance to each node in turn, where 10 is local. Empty if unknown.
    pub distances: Vec<u32>,
    /// Whether the cpuset lets corewise use its memory.
    pub allowed: bool,
}

impl NumaNode {
    pub fn has_usable_memory(&self) -> bool {
        self.allowed && self.memory_bytes != Some(0)
    }
}

/// A last-level cache.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LastLevelCache {
    /// The CPUs that share it.
    pub cpus: CpuList,
    pub level: u8,
    pub bytes: Option<u64>,
}

/// A network interface other than loopback.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Nic {
    pub name: String,
    /// Its bus address, such as `0000:3b:00.0` or `virtio2`. Null for a virtual interface, such as a bridge.
    pub device: Option<String>,
    pub driver: Option<String>,
    /// The NUMA node that it is attached to.
    pub node: Option<usize>,
    pub up: bool,
    /// The link speed.
    pub megabits_per_second: Option<u32>,
    /// IPv4 first, without link-local ones. Empty for a topology that was read from a dump.
    pub addresses: Vec<IpAddr>,
    pub receive_queues: usize,
    pub transmit_queues: usize,
    /// The interrupts of the queues in use, in queue order.
    pub interrupts: Vec<QueueInterrupt>,
    /// For a bond, a VLAN or a bridge: the physical NICs below it, which have the queues.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct QueueInterrupt {
    pub queue: usize,
    pub direction: QueueDirection,
    pub irq: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum QueueDirection {
    Both,
    Receive,
    Transmit,
}
