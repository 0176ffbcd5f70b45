//! Readings of hardware counters, and the figures that follow from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::reading::Reading;
use crate::units::{Share, Span};

/// The events that figures are derived from. Where perf has a name for one, it is that.
pub mod event {
    pub const CYCLES: &str = "cycles";
    pub const INSTRUCTIONS: &str = "instructions";
    pub const CACHE_REFERENCES: &str = "cache-references";
    pub const CACHE_MISSES: &str = "cache-misses";
    pub const TLB_LOADS: &str = "dTLB-loads";
    pub const TLB_MISSES: &str = "dTLB-load-misses";
    pub const BRANCHES: &str = "branches";
    pub const BRANCH_MISSES: &str = "branch-misses";
    /// Loads from the memory of the CPU's own node: not the total, though perf's name suggests it.
    pub const LOCAL_LOADS: &str = "node-loads";
    pub const REMOTE_LOADS: &str = "node-load-misses";
    /// Followed by the cause.
    pub const STALLS: &str = "stalled-cycles-";
    pub const MEMORY_STALLS: &str = "stalled-cycles-memory";
    pub const MEMORY_READ: &str = "memory-read-bytes";
    pub const MEMORY_WRITTEN: &str = "memory-write-bytes";
    pub const INTERCONNECT: &str = "interconnect-bytes";
}

/// One pass: a few events, each counted all the time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// When they were read, from the start of the measured interval.
    pub times: Vec<Span>,
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub event: String,
    pub scope: Scope,
    /// The running total at each of the times.
    pub counts: Reading<Vec<u64>>,
}

/// Whose events are counted. No two overlap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// The kernel, while it runs on any tier's threads.
    Kernel,
    /// A tier's threads, outside the kernel.
    Tier(String),
    /// A memory controller or a link, whoever uses it.
    Device(String),
}

/// What the passes over one deployment come to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Derived {
    /// The tiers and, if it could be counted, the kernel. It alone has the events of devices.
    pub all: Ratios,
    pub kernel: Option<Ratios>,
    pub tiers: BTreeMap<String, Ratios>,
    /// Of the whole host, devices' transfers included.
    pub traffic: Traffic,
    /// Events that were asked for and not counted, with the reason.
    pub unavailable: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ratios {
    pub instructions_per_cycle: Option<f64>,
    pub cache_miss_ratio: Option<Share>,
    pub tlb_miss_ratio: Option<Share>,
    pub branch_miss_ratio: Option<Share>,
    /// Of the loads that went to memory, those that went to another node's.
    pub remote_share: Option<Share>,
    /// By cause, as shares of all cycles. Causes overlap.
    pub stalls: BTreeMap<String, Share>,
    /// By event.
    pub per_request: BTreeMap<String, f64>,
    /// By event, for each 1,000 bytes of answers.
    pub per_kilobyte: BTreeMap<String, f64>,
}

/// Bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub memory_read: Option<f64>,
    pub memory_written: Option<f64>,
    pub interconnect: Option<f64>,
    pub busiest_link: Option<f64>,
}
