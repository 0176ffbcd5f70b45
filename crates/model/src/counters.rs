//! Readings of hardware counters, and the figures that follow from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::reading::Reading;
use crate::units::{Share, Span};

/// The hardware events that metrics are derived from, under perf's name where perf has one.
pub mod event {
    pub const CYCLES: &str = "cycles";
    pub const INSTRUCTIONS: &str = "instructions";
    pub const CACHE_REFERENCES: &str = "cache-references";
    pub const CACHE_MISSES: &str = "cache-misses";
    pub const TLB_LOADS: &str = "dTLB-loads";
    pub const TLB_MISSES: &str = "dTLB-load-misses";
    pub const BRANCHES: &str = "branches";
    pub const BRANCH_MISSES: &str = "branch-misses";
    /// Loads from the memory of the CPU's own node. It is not the total, though perf's name suggests that.
    pub const LOCAL_LOADS: &str = "node-loads";
    pub const REMOTE_LOADS: &str = "node-load-misses";
    /// The prefix of the stall events, which end in the cause.
    pub const STALLS: &str = "stalled-cycles-";
    pub const MEMORY_STALLS: &str = "stalled-cycles-memory";
    pub const MEMORY_READ: &str = "memory-read-bytes";
    pub const MEMORY_WRITTEN: &str = "memory-write-bytes";
    pub const INTERCONNECT: &str = "interconnect-bytes";
}

/// The hardware counters of one trial: a few events, each counted throughout, without multiplexing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CounterReadings {
    /// When the counters were read, from the start of the measured interval.
    pub times: Vec<Span>,
    pub series: Vec<CounterSeries>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CounterSeries {
    pub event: String,
    pub scope: CounterScope,
    /// The running total at each of the times.
    pub counts: Reading<Vec<u64>>,
}

/// Whose events are counted. No two scopes overlap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CounterScope {
    /// The kernel, while it runs on any tier's threads.
    Kernel,
    /// A tier's threads, outside the kernel.
    Tier(String),
    /// A memory controller or a link, whoever uses it.
    Device(String),
}

/// Metrics derived from the hardware counters of one deployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CounterMetrics {
    /// For all tiers together, and the kernel if it could be counted. Only this includes the events of devices.
    pub all: CounterRatios,
    /// For the kernel, while it ran on the server's threads. Null if it could not be counted.
    pub kernel: Option<CounterRatios>,
    /// For each tier, outside the kernel.
    pub tiers: BTreeMap<String, CounterRatios>,
    /// For the whole host, including transfers by devices.
    pub traffic: MemoryTraffic,
    /// Events that were asked for and not counted, with the reason.
    pub unavailable: BTreeMap<String, String>,
}

/// Ratios of hardware events. Each is null if its events were not counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CounterRatios {
    pub instructions_per_cycle: Option<f64>,
    pub cache_miss_ratio: Option<Share>,
    pub tlb_miss_ratio: Option<Share>,
    pub branch_miss_ratio: Option<Share>,
    /// The share of loads from memory that went to another NUMA node.
    pub remote_share: Option<Share>,
    /// Stalled cycles by cause, as shares of all cycles. Causes overlap.
    pub stalls: BTreeMap<String, Share>,
    /// The count of each event per request.
    pub per_request: BTreeMap<String, f64>,
    /// The count of each event per 1,000 bytes of responses.
    pub per_kilobyte: BTreeMap<String, f64>,
}

/// Traffic to memory and between sockets, in bytes per second. Each is null if it was not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct MemoryTraffic {
    pub memory_read: Option<f64>,
    pub memory_written: Option<f64>,
    /// Over all links between sockets.
    pub interconnect: Option<f64>,
    pub busiest_link: Option<f64>,
}
