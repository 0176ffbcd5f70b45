//! Recorded traffic as a workload: what the recording holds, and how closely a trial reproduced it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::units::{Share, Span};

/// The part of a recording that a workload sends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RecordingSummary {
    pub requests: u64,
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub first_time: Timestamp,
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub last_time: Timestamp,
    /// The mean requests per second. For a sample, its windows count by their weights.
    pub mean_rate: f64,
    /// The requests per second in the busiest minute. A capacity in the unit `speed` is a multiple of it.
    pub peak_rate: f64,
    /// When the busiest minute began.
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub peak_time: Timestamp,
    /// The most clients that were active at once. Null in a replay, which does not count them.
    pub peak_clients: Option<u64>,
    /// The number of recorded requests that are not sent, by reason.
    pub skipped: BTreeMap<String, u64>,
    pub stand_in: Option<StandInSummary>,
}

/// Consecutive requests of a recording: a block of a warm-up, a window of a sample, or the whole measured part.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordingSegment {
    pub start: Timestamp,
    pub seconds: f64,
    pub requests: u64,
    /// The share of the whole recording's time that it stands for.
    pub weight: f64,
}

impl RecordingSegment {
    pub fn rate(&self) -> f64 {
        self.requests as f64 / self.seconds
    }
}

/// The static site that corewise built to stand in for the recorded one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StandInSummary {
    pub files: u64,
    /// The total size of the files.
    pub bytes: u64,
    /// Requests that go to a spare file of the recorded size, because their own path cannot be a file.
    pub moved: u64,
    /// Requests that the site cannot give the recorded response to, by reason.
    pub not_reproduced: BTreeMap<String, u64>,
}

/// How closely a trial's responses matched the recorded ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fidelity {
    pub status: MatchCount,
    pub size: MatchCount,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MatchCount {
    /// The responses for which the recording has something to compare with.
    pub compared: u64,
    pub alike: u64,
}

impl MatchCount {
    #[inline]
    pub fn count(&mut self, is_alike: bool) {
        self.compared += 1;
        self.alike += u64::from(is_alike);
    }

    pub fn share(self) -> Option<Share> {
        (self.compared > 0).then(|| Share::of(self.alike as f64, self.compared as f64))
    }
}

impl Fidelity {
    pub fn merge(&mut self, other: Self) {
        for (mine, theirs) in [(&mut self.status, other.status), (&mut self.size, other.size)] {
            mine.compared += theirs.compared;
            mine.alike += theirs.alike;
        }
    }
}

/// The recorded request rate over time, from the first request of the warm-up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TrafficOverTime {
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub start: Timestamp,
    pub step: Span,
    /// The requests per second in each step.
    pub rates: Vec<f64>,
}
