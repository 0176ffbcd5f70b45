//! The result of the `trace` commands that read a recording.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What a recording holds, and what was left out of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TraceInfo {
    /// The format that was read: common, combined, python, envoy, json, w3c, aws, s3, haproxy, other, custom, pcap,
    /// pcapng, har or trace. Files of several formats give a list with commas.
    pub format: String,
    /// The trace file that was written.
    pub output: Option<String>,
    pub requests: u64,
    /// The time of the first request, as recorded.
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub first_time: Timestamp,
    /// The time of the last request, as recorded.
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub last_time: Timestamp,
    pub span_seconds: f64,
    pub rate: TraceRate,
    pub methods: BTreeMap<String, u64>,
    /// The recorded responses by HTTP status.
    pub statuses: BTreeMap<String, u64>,
    /// The 30 commonest hosts, largest first, and then the rest as `(other)`.
    pub hosts: Vec<RequestGroup>,
    /// The 30 commonest types of request, largest first, and then the rest as `(other)`.
    pub types: Vec<RequestGroup>,
    /// Null if no size was recorded.
    pub sizes: Option<ResponseSizes>,
    /// How much was skipped, by reason. docs/reference/recordings.md lists the reasons.
    pub skipped: BTreeMap<String, u64>,
    /// For each reason, the place and text of its first case.
    pub skipped_examples: BTreeMap<String, String>,
    /// Null except from `trace record`.
    pub packets: Option<PacketCounts>,
}

/// The request rate of a recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TraceRate {
    /// Requests per second. Null if all requests have the same time.
    pub mean: Option<f64>,
    /// The number of requests in the busiest second of the clock.
    pub peak: u64,
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub peak_time: Timestamp,
    pub step_seconds: u64,
    /// The number of requests in each step, from the second of the first request.
    pub counts: Vec<u64>,
}

/// The requests of one host or type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RequestGroup {
    pub name: String,
    pub requests: u64,
    /// The mean size in bytes of the responses whose size is known.
    pub mean_size: Option<f64>,
}

/// The sizes of the response bodies, in bytes. Percentiles have three significant digits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ResponseSizes {
    /// The number of responses whose size is known.
    pub responses: u64,
    pub total: u64,
    pub mean: f64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
}

/// The packets of a live capture.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PacketCounts {
    pub captured: u64,
    /// Dropped by the kernel or the interface before they could be captured.
    pub lost: u64,
}
