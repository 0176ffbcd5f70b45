//! The result of `capacity`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::finding::Finding;
use crate::load::{Load, LoadUnit};
use crate::results::sizing::{SharedTier, Sizing};
use crate::results::{GeneratorSummary, Interval, Latencies, RequestCounts, RequestStats};
use crate::slo::Slo;
use crate::streams::StreamRates;
use crate::units::{Share, Span};

/// The result of `capacity`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CapacityResult {
    /// The capacity within the first SLO.
    pub capacity: Option<Capacity>,
    /// The result for each SLO.
    pub objectives: Vec<SloCapacity>,
    /// The number of trials that were run.
    pub trials: usize,
    /// The time that all trials took.
    pub took: Span,
    /// The part of that time in which requests were measured on a warm server.
    #[serde(default)]
    pub measured: Option<Span>,
    /// How long the server was under load until its speed had settled. Null if it never did.
    #[serde(default)]
    pub warm_up_seconds: Option<f64>,
    /// How the server's speed moved during the run.
    #[serde(default)]
    pub speed: Option<SpeedRecord>,
}

/// The server's speed over a run: how fast it completed requests, for the same number of them waiting. Its mean after
/// the warm-up is 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SpeedRecord {
    /// The standard deviation of the speed after the warm-up, without the part that chance explains.
    pub wander: Share,
    /// In order of time.
    pub points: Vec<SpeedPoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SpeedPoint {
    /// The time since the run began.
    pub seconds: f64,
    /// The interval shows how far chance alone moves a reading from so many requests.
    pub speed: Interval,
    pub cpu_ms_per_request: Option<f64>,
    /// False during the warm-up, whose trials are no evidence for the capacity.
    pub warm: bool,
}

/// What the width of a capacity's interval comes from. The two half-widths add in squares.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Uncertainty {
    /// From the limited number of requests. A larger budget narrows this.
    pub sampling: Share,
    /// From changes in the server's speed during the run, which a later run meets too.
    pub wandering: Share,
}

/// The latency at one load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CurvePoint {
    /// In the unit of the capacity.
    pub load: f64,
    /// The statistic that `curve_of` names. It has no `high` where the queue may grow without limit.
    pub latency_ms: Interval,
}

/// The capacity within one SLO.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SloCapacity {
    /// The SLO, with every limit absolute.
    pub slo: Slo,
    /// Null if no load meets the SLO, or no trial was valid.
    pub capacity: Option<Capacity>,
    /// With `--hold`, the mean number of streams that are open at that capacity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_streams: Option<Interval>,
    /// The clause that breaks first as the load rises.
    pub limiting_clause: Option<String>,
    /// The server's CPU use at the capacity, as a share of its CPUs.
    pub server_cpu: Option<Share>,
    /// How busy the generator's busiest event loop was at the capacity.
    pub generator_cpu: Option<Share>,
    #[serde(default)]
    pub at_capacity: Option<AtCapacity>,
    /// The likeliest bottleneck, from the telemetry of the trials near the capacity.
    #[serde(default)]
    pub finding: Option<Finding>,
    /// The requests that were not ok in the trials up to the capacity and just beyond it, or in all trials if there is
    /// no capacity.
    #[serde(default)]
    pub failures: Vec<Failure>,
    /// Latency against load, from a light load to past the capacity.
    #[serde(default)]
    pub curve: Vec<CurvePoint>,
    /// The clause whose statistic and class the curve shows, such as `p95<300ms`. Null if the SLO has no limit on
    /// latency; the curve then shows the mean.
    #[serde(default)]
    pub curve_of: Option<String>,
    /// Null unless the capacity has both bounds.
    #[serde(default)]
    pub uncertainty: Option<Uncertainty>,
    /// The tiers that copies of the stack would share.
    #[serde(default)]
    pub shared_tiers: Vec<SharedTier>,
    /// Present with `--target-load`.
    #[serde(default)]
    pub sizing: Option<Sizing>,
}

/// The traffic at the capacity, and the figures of the trials at up to 15% less load, taken together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AtCapacity {
    pub requests_per_second: f64,
    pub megabits_per_second: f64,
    /// Present if the events of streams were timed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streams: Option<StreamRates>,
    /// The load of the nearest of those trials.
    pub load: Load,
    /// How many they are, and how many of them missed the SLO on their own.
    #[serde(default)]
    pub trials: usize,
    #[serde(default)]
    pub failed_trials: usize,
    /// Their requests and latency over all classes.
    #[serde(default)]
    pub all: Option<RequestStats>,
    /// Their requests, by class.
    #[serde(default)]
    pub requests: BTreeMap<String, RequestCounts>,
    /// Their latency, by class.
    pub latency_ms: BTreeMap<String, Latencies>,
    /// The requests sent to each address, if the target's name has several.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, u64>,
    /// Each tier's CPU use at the capacity, from the trials near it, as a share of its CPUs. Null if unknown.
    pub tier_cpu: BTreeMap<String, Option<Share>>,
    #[serde(default)]
    pub generators: Vec<GeneratorSummary>,
}

/// The highest load that meets an SLO, with its 95% confidence interval. A lower bound has only `low`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Capacity {
    #[serde(flatten)]
    pub interval: Interval,
    pub unit: LoadUnit,
    pub limited_by: LimitedBy,
    /// Present only for a capacity in users.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<UserTraffic>,
}

/// The traffic that a number of virtual users makes, without which that number cannot be compared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UserTraffic {
    /// The measured rate at the capacity's estimate, or at its lower bound if it has no estimate.
    pub requests_per_second: f64,
    /// The mean time that a user pauses for each page. Null if the run did not store it.
    pub think_time: Option<Span>,
}

impl Capacity {
    /// A capacity in users is made whole: the estimate is rounded down, and the interval outward. Ratios and costs are
    /// taken from those ends, so the high end must not be rounded down too.
    pub fn new(interval: Interval, unit: LoadUnit, limited_by: LimitedBy) -> Self {
        let Interval { estimate, low, high } = interval;
        let whole = Interval {
            estimate: estimate.map(|users| users.floor().max(1.0)),
            low: low.floor(),
            high: high.map(f64::ceil),
        };
        Self { interval: if unit == LoadUnit::Users { whole } else { interval }, unit, limited_by, traffic: None }
    }

    /// Adds the request rate and the think time, if the capacity is in users.
    pub fn with_traffic(self, requests_per_second: Option<f64>, think_time: Option<Span>) -> Self {
        let rate = requests_per_second.filter(|_| self.unit == LoadUnit::Users);
        Self { traffic: rate.map(|requests_per_second| UserTraffic { requests_per_second, think_time }), ..self }
    }
}

/// What limited the capacity. Unless it was the server, the capacity is only a lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LimitedBy {
    Server,
    Generator,
    MaxRate,
}
