//! The windows that stand for a whole recording.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::doubt::{Caveat, caveat};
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

pub enum SampleDoubt {
    RateDiffers(Share),
    MixDiffers(Share),
    SliceDiffers(Share),
    /// For whatever is measured under a sample that holds this share of a recording.
    OnlyASlice(Share),
}

impl From<SampleDoubt> for Caveat {
    fn from(doubt: SampleDoubt) -> Self {
        const SKEWED: &str = "Results over them will be off in the same way.";
        match doubt {
            SampleDoubt::RateDiffers(share) => caveat(
                "sample_rate_differs",
                format!("The weighted windows miss the mean rate by {share}."),
                SKEWED,
                "Try a shorter --window, or fewer --clusters.",
            ),
            SampleDoubt::MixDiffers(share) => caveat(
                "sample_mix_differs",
                format!("The windows' mix of request types is {share} off that of the whole time."),
                SKEWED,
                "Try a longer --window, or more --clusters.",
            ),
            SampleDoubt::OnlyASlice(share) => caveat(
                "sample_is_slice",
                format!("This sample was taken from {share} of the recorded requests."),
                "Rates and speeds here are those of that slice, and not of all your traffic.",
                "Multiply a speed by that share for the whole, or sample without --clients, --host and --prefix.",
            ),
            SampleDoubt::SliceDiffers(share) => caveat(
                "slice_mix_differs",
                format!("The slice's mix of request types is {share} off that of the whole recording."),
                "It stands for itself, and not for all the traffic.",
                "To stand for all, keep a larger share of --clients, and no --host or --prefix.",
            ),
        }
    }
}
