//! How a trial's requests flowed through the server, by how many clients were waiting for it at the time.
//!
//! A client is *active* from when it sends a request until it has nothing more to send without a pause. With independent
//! requests, the number of active clients is the number of requests in flight. With visits, it is the number of visitors
//! who are not thinking. These counts are small whatever the length of the trial, and they give the latency at loads
//! near the trial's own; docs/method/capacity.md says how.

mod latency;
mod recorder;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::latency::LatencyCounts;
pub use self::recorder::FlowRecorder;

/// Numbers of active clients under twice this have a level each. Each further doubling has this many levels.
const LEVELS_PER_DOUBLING: usize = 16;

/// What a question wants to know of a trial's flow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowSpec {
    /// The classes that need latencies of their own, besides those of all requests together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    /// Whether one event loop on each generator host is enough for the load. Only a single loop sees the whole flow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_one_loop_enough: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    /// By [`level_of`] the number of active clients. Levels that did not occur are left out.
    pub levels: Vec<(usize, LevelCounts)>,
    /// For all requests, and then for each class of the [`FlowSpec`].
    pub latencies: Vec<ClassLatencies>,
}

/// What happened while the number of active clients was at one level. It is stored as an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 4]", into = "[f64; 4]")]
pub struct LevelCounts {
    pub seconds: f64,
    /// The part of those seconds in which clients could become active. It leaves out the end of each turn.
    pub open_seconds: f64,
    /// How many clients became active.
    pub arrivals: f64,
    /// How many ceased to be active.
    pub departures: f64,
}

/// The lag-corrected latency of ok responses and timeouts, by the level that their client found as it became active.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassLatencies {
    /// None for all requests.
    pub class: Option<String>,
    pub by_level: Vec<(usize, LatencyCounts)>,
}

impl From<[f64; 4]> for LevelCounts {
    fn from([seconds, open_seconds, arrivals, departures]: [f64; 4]) -> Self {
        Self { seconds, open_seconds, arrivals, departures }
    }
}

impl From<LevelCounts> for [f64; 4] {
    fn from(counts: LevelCounts) -> Self {
        [counts.seconds, counts.open_seconds, counts.arrivals, counts.departures]
    }
}

/// The highest level, which stands for over 30 million active clients.
pub const MAX_LEVEL: usize = 22 * LEVELS_PER_DOUBLING;

#[inline]
pub fn level_of(active: usize) -> usize {
    let shift = (active | LEVELS_PER_DOUBLING).ilog2() - LEVELS_PER_DOUBLING.ilog2();
    (shift as usize * LEVELS_PER_DOUBLING + (active >> shift)).min(MAX_LEVEL)
}

/// The numbers of active clients that a level stands for.
pub fn active_at(level: usize) -> Range<usize> {
    let level = level.min(MAX_LEVEL);
    let shift = (level / LEVELS_PER_DOUBLING).saturating_sub(1);
    let first = (level - shift * LEVELS_PER_DOUBLING) << shift;
    first..first + (1 << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_has_one_level_that_is_at_most_a_sixteenth_wide() {
        for active in (0..5000).chain([1_000_000]) {
            let range = active_at(level_of(active));
            assert!(range.contains(&active) && range.len() <= (active / 16).max(1), "{active}: {range:?}");
        }
        assert!((1..MAX_LEVEL).all(|level| active_at(level).start == active_at(level - 1).end));
    }
}
