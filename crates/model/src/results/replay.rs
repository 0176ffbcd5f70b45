//! The result of `replay`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::recording::TrafficOverTime;
use crate::results::{Latencies, LoadResult, RequestRates};
use crate::units::{Share, Span};
use crate::verdict::Verdict;

/// The result of `replay`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ReplayResult {
    /// The figures of everything that was measured. For a sample, the verdict is that of the worst window.
    #[serde(flatten)]
    pub figures: LoadResult,
    pub fidelity: FidelityShares,
    /// The number of recorded requests that were not sent, by reason.
    pub skipped: BTreeMap<String, u64>,
    /// Null for a sample.
    pub traffic: Option<TrafficOverTime>,
    pub warmup: Option<WarmUpSummary>,
    /// For a sample, the estimate for the whole recording.
    pub sample: Option<Extrapolation>,
}

/// How closely the responses matched the recorded ones. Null where the recording has nothing to compare with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FidelityShares {
    /// The share of responses with the recorded status.
    pub status: Option<Share>,
    /// The share of responses within 5% of the recorded size, with or without their headers.
    pub size: Option<Share>,
}

/// How latency settled during the warm-up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WarmUpSummary {
    pub requests: u64,
    /// The number of requests after which the stack was as fast as at the end. Null if it was not shown to be warm.
    pub needed_requests: Option<u64>,
    /// The recorded time that those requests span.
    pub needed_time: Option<Span>,
    pub blocks: Vec<WarmUpBlock>,
}

/// Consecutive requests of the warm-up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WarmUpBlock {
    pub requests: u64,
    pub latency_ms: Latencies,
    /// The share of CPU time spent waiting for disks.
    pub io_wait: Option<Share>,
    /// The Kolmogorov-Smirnov distance by which its latencies exceed those of the warm-up's last fifth.
    pub distance: f64,
    /// The largest distance that chance explains.
    pub critical_distance: f64,
}

impl WarmUpBlock {
    pub fn is_warm(&self) -> bool {
        self.distance <= self.critical_distance
    }
}

/// The estimate for the whole recording, from a sample's windows by their weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Extrapolation {
    pub rate: RequestRates,
    pub latency_ms: Latencies,
    /// The share of requests that were not ok.
    pub errors: Share,
    pub windows: Vec<WindowFigures>,
}

/// The figures of one window of a sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WindowFigures {
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub start: Timestamp,
    /// The share of the recording's time that the window stands for.
    pub weight: f64,
    pub verdict: Verdict,
    pub rate: RequestRates,
    pub latency_ms: Latencies,
}
