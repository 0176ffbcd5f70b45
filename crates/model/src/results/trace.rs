//! What a recording holds, and what was left out of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

// TEMPORARY
pub use crate::doubt::TraceDoubt;
// TEMPORARY
pub use crate::skip::{Carried, Gap, Skip};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraceInfo {
    pub format: String,
    /// The trace that was written.
    pub output: Option<String>,
    pub requests: u64,
    /// As recorded, before one-second times are spread.
    pub first_time: Timestamp,
    pub last_time: Timestamp,
    pub span_seconds: f64,
    pub rate: Traffic,
    pub methods: BTreeMap<String, u64>,
    pub statuses: BTreeMap<String, u64>,
    /// The commonest, largest first.
    pub hosts: Vec<Group>,
    pub types: Vec<Group>,
    /// Of the response bodies; none if the recording has none.
    pub sizes: Option<Sizes>,
    /// By the code of each [`Skip`].
    pub skipped: BTreeMap<String, u64>,
    pub skipped_examples: BTreeMap<String, String>,
    /// Of a live capture.
    pub packets: Option<Packets>,
}

/// Requests a second, and their course over time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// None if all requests have one time.
    pub mean: Option<f64>,
    /// The requests in the busiest second of the clock.
    pub peak: u64,
    pub peak_time: Timestamp,
    pub step_seconds: u64,
    /// The requests in each step, from the second of the first.
    pub counts: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub requests: u64,
    /// Over the responses whose size is known.
    pub mean_size: Option<f64>,
}

/// Bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    pub responses: u64,
    pub total: u64,
    pub mean: f64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packets {
    pub captured: u64,
    /// Dropped by the kernel or the interface before they could be captured.
    pub lost: u64,
}
