//! Recorded traffic as a workload: what the recording holds, and how closely a trial reproduced it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::units::{Share, Span};

/// The part of a recording that a workload sends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recorded {
    pub requests: u64,
    pub first_time: Timestamp,
    pub last_time: Timestamp,
    /// Requests a second; over a sample's windows, by their weights.
    pub mean_rate: f64,
    /// Requests a second in the busiest minute. Capacities are multiples of it.
    pub peak_rate: f64,
    /// When that minute began.
    pub peak_time: Timestamp,
    /// The most clients that were active at once; none in a replay, which does not count them.
    pub peak_clients: Option<u64>,
    /// What is not sent, by reason.
    pub skipped: BTreeMap<String, u64>,
    pub stand_in: Option<StandInUse>,
}

/// Requests in a row: a block of a warm-up, a window of a sample, or all that is measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub start: Timestamp,
    pub seconds: f64,
    pub requests: u64,
    /// The share of the whole recording's time that it stands for.
    pub weight: f64,
}

impl Stretch {
    pub fn rate(&self) -> f64 {
        self.requests as f64 / self.seconds
    }
}

/// The site that was built in place of the recorded one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StandInUse {
    pub files: u64,
    pub bytes: u64,
    /// Requests that ask for a spare file of the recorded size, as their own path can be no file.
    pub moved: u64,
    /// Requests that it cannot answer as they were answered, by reason.
    pub not_reproduced: BTreeMap<String, u64>,
}

/// How like the recorded answers those of a trial were.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fidelity {
    pub status: Matches,
    pub size: Matches,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Matches {
    /// The answers for which the recording has something to compare with.
    pub compared: u64,
    pub alike: u64,
}

impl Matches {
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

/// The recorded rate in equal steps, from the first request of the warm-up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrafficOverTime {
    pub start: Timestamp,
    pub step: Span,
    pub rates: Vec<f64>,
}
