//! What a capacity search concludes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::finding::Finding;
use crate::load::{Load, Unit};
use crate::results::{GeneratorHost, Interval, Latencies, Requests};
use crate::slo::Slo;
use crate::units::{Share, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapacityConclusion {
    /// That of the first objective.
    pub capacity: Option<Capacity>,
    pub objectives: Vec<Objective>,
    pub trials: usize,
    pub took: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    pub slo: Slo,
    /// None if no load meets the objective, or no trial was valid.
    pub capacity: Option<Capacity>,
    /// The clause that breaks first as the load rises.
    pub limiting_clause: Option<String>,
    /// At the capacity, as a share of the server's CPUs.
    pub server_cpu: Option<Share>,
    /// At the capacity, how busy the generator's busiest loop was.
    pub generator_cpu: Option<Share>,
    #[serde(default)]
    pub at_capacity: Option<AtCapacity>,
    /// The likeliest limit, by the telemetry of the trials near the capacity.
    #[serde(default)]
    pub finding: Option<Finding>,
    /// In the trials up to the capacity and just beyond it, or in all of them if there is none.
    #[serde(default)]
    pub failures: Vec<Failure>,
}

/// The traffic that a capacity comes to, and how the nearest trial that passed fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AtCapacity {
    pub requests_per_second: f64,
    pub megabits_per_second: f64,
    /// That trial's load, its requests and their latency by class, and each tier's use of its CPUs.
    pub load: Load,
    #[serde(default)]
    pub requests: BTreeMap<String, Requests>,
    pub latency_ms: BTreeMap<String, Latencies>,
    /// See [`crate::measurement::Measurement::addresses`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, u64>,
    pub tier_cpu: BTreeMap<String, Option<Share>>,
    #[serde(default)]
    pub generators: Vec<GeneratorHost>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    #[serde(flatten)]
    pub interval: Interval,
    pub unit: Unit,
    pub limited_by: LimitedBy,
    /// Only a capacity in users has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<UserTraffic>,
}

/// What a number of virtual users amounts to. Without it, the number cannot be compared with any other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserTraffic {
    /// The measured rate at the capacity's estimate, or at its lower bound if it has no estimate.
    pub requests_per_second: f64,
    /// The mean time that a user pauses for each page. None if the run did not store it.
    pub think_time: Option<Span>,
}

impl Capacity {
    /// Users come whole: the estimate is the most that fit, and the interval is rounded outward.
    pub fn new(interval: Interval, unit: Unit, limited_by: LimitedBy) -> Self {
        let Interval { estimate, low, high } = interval;
        let whole = Interval {
            estimate: estimate.map(|users| users.floor().max(1.0)),
            low: low.floor(),
            high: high.map(f64::ceil),
        };
        Self { interval: if unit == Unit::Users { whole } else { interval }, unit, limited_by, traffic: None }
    }

    /// Adds the request rate and the think time, if the capacity is in users.
    pub fn with_traffic(self, requests_per_second: Option<f64>, think_time: Option<Span>) -> Self {
        let rate = requests_per_second.filter(|_| self.unit == Unit::Users);
        Self { traffic: rate.map(|requests_per_second| UserTraffic { requests_per_second, think_time }), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitedBy {
    Server,
    Generator,
    MaxRate,
}
