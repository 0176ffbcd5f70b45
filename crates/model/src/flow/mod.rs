//! How a trial's requests flowed through the server, by how many clients were waiting for it at the time.
//!
//! A client is *active* from when it sends a request until it has nothing more to send without a pause. With independent
//! requests, the number of active clients is the number of requests in flight. With visits, it is the number of visitors
//! who are not thinking. These counts are small whatever the length of the trial, and they give the latency at loads
//! near the trial's own; docs/method/capacity.md says how.

mod latency;
mod levels;
mod recorder;

use serde::{Deserialize, Serialize};

pub use self::latency::LatencyCounts;
pub use self::levels::{MAX_LEVEL, active_at, level_of};
pub use self::recorder::FlowRecorder;
use crate::units::Span;

/// A count of arrivals or departures differs clearly from another at this many standard deviations.
pub const CLEAR_DEVIATIONS: f64 = 3.0;

/// What a question wants to know of a trial's flow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowSpec {
    /// The classes that need latencies of their own, besides those of all requests together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    /// Whether one event loop on each generator host is enough for the load. Only a single loop sees the whole flow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_one_loop_enough: bool,
    /// The most time for new visitors to request the pages before their places in their scripts, unmeasured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fast_forward: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    /// By [`level_of`] the number of active clients. Levels that did not occur are left out.
    pub levels: Vec<(usize, LevelCounts)>,
    /// For all requests, and then for each class of the [`FlowSpec`].
    pub latencies: Vec<ClassLatencies>,
}

/// What happened while the number of active clients was at one level. It is stored as an array.
///
/// The wait for the last responses of a turn is left out. It is spent on the slowest requests, with no others arriving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 3]", into = "[f64; 3]")]
pub struct LevelCounts {
    pub seconds: f64,
    /// How many clients became active.
    pub arrivals: f64,
    /// How many ceased to be active. Where the queue grew, each response counts for its share of one.
    pub departures: f64,
}

/// The lag-corrected latency of ok responses and timeouts, by the level that their client found as it became active.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassLatencies {
    /// None for all requests.
    pub class: Option<String>,
    pub by_level: Vec<(usize, LatencyCounts)>,
}

impl From<[f64; 3]> for LevelCounts {
    fn from([seconds, arrivals, departures]: [f64; 3]) -> Self {
        Self { seconds, arrivals, departures }
    }
}

impl From<LevelCounts> for [f64; 3] {
    fn from(counts: LevelCounts) -> Self {
        [counts.seconds, counts.arrivals, counts.departures]
    }
}
