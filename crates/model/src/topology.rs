//! A host's NUMA nodes, caches and network interfaces.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::cpus::CpuList;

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
