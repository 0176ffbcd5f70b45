//! The result of `trace sample`: the windows that stand for a whole recording.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::units::Share;

/// The result of `trace sample`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SampleResult {
    /// One window for each level of traffic, from the lowest up, and last the peak.
    pub windows: Vec<SampleWindow>,
    /// The length of the time steps that were clustered.
    pub step_seconds: u64,
    /// The number of clusters of request types. Null for a series of rates, which has no types.
    pub type_clusters: Option<usize>,
    pub requests: u64,
    /// The requests per second over the whole recording.
    pub mean_rate: f64,
    /// The requests per second that the weighted windows give.
    pub sampled_rate: f64,
    /// The requests per second in the busiest step.
    pub peak_rate: f64,
    /// The share of the weighted windows' requests that would have to change type to match the whole recording's mix.
    pub mix_difference: Option<Share>,
    pub slice: Option<SampleSlice>,
    /// The traffic over time, in a few hundred points.
    #[serde(rename = "course")]
    pub timeline: Vec<RatePoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SampleWindow {
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub start: Timestamp,
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub end: Timestamp,
    /// The share of the recording's time that it stands for.
    pub weight: f64,
    /// Whether this is the window of the busiest traffic.
    pub peak: bool,
    pub requests: u64,
    /// Its requests per second.
    pub rate: f64,
    /// The mean requests per second of the time that it stands for.
    pub stands_for: Option<f64>,
    /// Its trace file, within the sample's folder. Null for a series of rates, and for a window without requests.
    pub file: Option<String>,
}

/// The part of a recording that was kept by host, path or client.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SampleSlice {
    /// Its share of the recorded requests.
    pub share: Share,
    /// The share of its requests that would have to change type to match the whole recording's mix.
    pub mix_difference: Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RatePoint {
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub start: Timestamp,
    /// Requests per second.
    pub rate: f64,
    /// The index of the window that stands for this time.
    pub window: usize,
}
