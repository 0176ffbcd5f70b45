//! Recorded traffic as a workload: what the recording held, and what a replay of it concludes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

// TEMPORARY
pub use crate::doubt::ReplayDoubt;
// TEMPORARY
pub use crate::recording::{Fidelity, Matches, Recorded, StandInUse, Stretch, TrafficOverTime};
use crate::results::{Latencies, LoadConclusion, Rates};
use crate::units::{Share, Span};
use crate::verdict::Verdict;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplayConclusion {
    /// Of all that was measured. Over a sample's windows the verdict is the worst one's.
    #[serde(flatten)]
    pub figures: LoadConclusion,
    pub fidelity: FidelityShares,
    pub skipped: BTreeMap<String, u64>,
    /// None for a sample.
    pub traffic: Option<TrafficOverTime>,
    pub warmup: Option<WarmUp>,
    pub sample: Option<Extrapolation>,
}

/// None where the recording has nothing to compare with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FidelityShares {
    /// Of the answers, those with the recorded status.
    pub status: Option<Share>,
    /// Those within 5% of the recorded size, with or without their headers.
    pub size: Option<Share>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WarmUp {
    pub requests: u64,
    /// The requests after which the stack was as fast as at the end; none if the warm-up was too short to tell.
    pub needed_requests: Option<u64>,
    /// The recorded time that those span.
    pub needed_time: Option<Span>,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub requests: u64,
    pub latency_ms: Latencies,
    pub io_wait: Option<Share>,
    /// The Kolmogorov-Smirnov distance by which it was slower than the end, and the most that chance explains.
    pub distance: f64,
    pub critical_distance: f64,
}

impl Block {
    pub fn is_warm(&self) -> bool {
        self.distance <= self.critical_distance
    }
}

/// What the windows of a sample say about the whole recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extrapolation {
    pub rate: Rates,
    pub latency_ms: Latencies,
    /// The requests that were not ok.
    pub errors: Share,
    pub windows: Vec<WindowFigures>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowFigures {
    pub start: Timestamp,
    pub weight: f64,
    pub verdict: Verdict,
    pub rate: Rates,
    pub latency_ms: Latencies,
}
