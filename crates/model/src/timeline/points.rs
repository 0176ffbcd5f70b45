//! The figures of one stretch of time.

use serde::{Deserialize, Serialize};

use crate::results::latencies::Latencies;
use crate::slo::Slo;
use crate::tally::Tally;
use crate::units::Share;

/// One second of a load test. Its latency and errors are those of the requests that were scheduled in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TimelinePoint {
    /// When it began, from the start of the measured interval.
    pub second: f64,
    /// The requests that were scheduled, per second.
    pub offered: f64,
    /// The ok responses that arrived, per second.
    pub achieved: f64,
    /// The requests that were not ok, per second.
    pub errors: f64,
    pub latency_ms: Latencies,
    /// The server's CPU use, as a share of its CPUs. Null if unknown.
    pub server_cpu: Option<Share>,
}

impl TimelinePoint {
    /// For `length` seconds from `second` on, in which `completed` ok responses arrived.
    pub fn new(second: f64, length: f64, requests: &Tally, completed: u64, slos: &[Slo]) -> Self {
        let [offered, achieved, errors] =
            [requests.scheduled(), completed, requests.errors()].map(|count| Share::of(count as f64, length).0);
        let latency_ms = Latencies::new(&requests.latency(), slos);
        Self { second, offered, achieved, errors, latency_ms, server_cpu: None }
    }
}
