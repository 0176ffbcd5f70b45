//! Where a server's CPU time goes in the application's own terms: its endpoints and its functions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::profile::{CodeLayer, Runtime, place_text};
use crate::results::Interval;
use crate::units::Share;

/// The CPU cost of one request class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EndpointCost {
    /// The class, or `(other)` for all those that there was no time to measure one by one.
    pub class: String,
    /// Its share of the workload's requests.
    pub request_share: Share,
    /// Its share of the server's CPU time.
    pub cpu_share: Share,
    pub cpu_share_interval: Interval,
    /// The CPU time of one request in all tiers, in milliseconds.
    pub cpu_ms: Interval,
    /// The same for each tier.
    pub tier_cpu_ms: BTreeMap<String, Interval>,
    /// About what the capacity would be if it cost half. Null unless CPU time is what limits the server.
    pub capacity_if_halved: Option<f64>,
}

/// A function that takes much CPU time itself or in libraries, rather than handing it on to another of the list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ApplicationFunction {
    pub name: String,
    pub tier: String,
    /// Its share of the CPU time of all tiers, with the functions that it calls.
    pub share: Share,
    pub samples: u64,
    /// Whether `share` leaves out the application's other functions that it calls, because one of them has most of its time.
    pub excludes_callees: bool,
    /// `library` only where the user's own code has little of the time.
    pub layer: CodeLayer,
    /// Null for native code.
    pub runtime: Option<Runtime>,
    pub file: Option<String>,
    /// The function's first line.
    pub line: Option<u32>,
}

impl ApplicationFunction {
    /// `shop/views.py:88`.
    pub fn place(&self) -> Option<String> {
        Some(place_text(self.file.as_ref()?, self.line))
    }
}

/// Where a candidate takes more CPU time than the baseline. Each list has the largest gain first, and leaves out those
/// that may be chance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CpuGains {
    pub endpoints: Vec<CpuGain>,
    /// Empty for a server of one tier.
    pub tiers: Vec<CpuGain>,
    /// Each with the functions that it calls.
    pub functions: Vec<CpuGain>,
    /// Why there are no tiers and functions, if the servers could not be profiled.
    pub profile_unavailable: Option<String>,
}

/// A request class, a tier or a function that takes more CPU time in a candidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CpuGain {
    pub name: String,
    /// A function's file and line in the candidate.
    pub place: Option<String>,
    /// Its CPU time for one request: of the class, or else an average one.
    pub baseline_ms: f64,
    pub candidate_ms: f64,
    /// What it adds, as a share of the baseline's whole CPU time.
    pub gain: Interval,
}
