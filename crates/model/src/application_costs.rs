//! Where a server's CPU time goes in the application's own terms: its endpoints and its functions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::profile::{CodeLayer, Runtime};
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
        Some(self.file.clone()? + &self.line.map(|line| format!(":{line}")).unwrap_or_default())
    }
}
