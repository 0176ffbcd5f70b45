//! The windows that stand for a whole recording.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

// TEMPORARY
pub use crate::doubt::SampleDoubt;
use crate::units::Share;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampleConclusion {
    /// One for each intensity from the lowest up, and last the peak.
    pub windows: Vec<Window>,
    /// The length of the steps that were clustered.
    pub step_seconds: u64,
    /// None for a series, which has no types.
    pub type_clusters: Option<usize>,
    pub requests: u64,
    /// Requests a second: over the whole time, by the weighted windows, and in the busiest step.
    pub mean_rate: f64,
    pub sampled_rate: f64,
    pub peak_rate: f64,
    /// The share of the weighted windows' requests that would have to change type for their mix to be the whole's.
    pub mix_difference: Option<Share>,
    pub slice: Option<Slice>,
    /// The traffic over time, in a few hundred parts.
    pub course: Vec<Stretch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
    /// The share of the recording's time that it stands for.
    pub weight: f64,
    pub peak: bool,
    pub requests: u64,
    pub rate: f64,
    /// The mean rate of the time that it stands for.
    pub stands_for: Option<f64>,
    /// Its trace, within the sample's folder. A series has none, and nor has a window without a request.
    pub file: Option<String>,
}

/// What was kept of a recording by host, path or client.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub share: Share,
    pub mix_difference: Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub start: Timestamp,
    pub rate: f64,
    /// The window that stands for its median step.
    pub window: usize,
}
