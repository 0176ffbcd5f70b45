//! The result of `scale`: how capacity grows with cores.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::choice;
use crate::cpus::CpuList;
use crate::deployment::Deployment;
use crate::finding::Finding;
use crate::load::Load;
use crate::results::{Capacity, Interval, Latencies};
use crate::slo::Slo;
use crate::units::{Count, Share, Span};

choice! {
    /// The unit that the server's size is counted in.
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename_all = "lowercase"))]
    pub enum ScaleStep("unit") {
        Core = "core",
        /// The cores that share a last-level cache.
        Die = "die",
    }
}

/// The result of `scale`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ScaleResult {
    /// The points of the first SLO.
    pub points: Vec<ScalePoint>,
    /// The curve for each SLO.
    pub objectives: Vec<ScalingCurve>,
    pub per: ScaleStep,
    /// For each size, the trial that aimed at 80% utilisation.
    pub steady: Vec<SteadyTrial>,
    /// The number of trials that were run.
    pub trials: usize,
    /// The time that all trials took.
    pub took: Span,
}

/// Whether the deployments differ in their CPU quota, so that the quota is their size.
pub fn varies_quota<'a>(deployments: impl IntoIterator<Item = &'a Deployment>) -> bool {
    BTreeSet::from_iter(deployments.into_iter().map(|deployment| deployment.cpu_quota)).len() > 1
}

/// How the capacity within one SLO grows with the server's size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ScalingCurve {
    /// The SLO, with every limit absolute.
    pub slo: Slo,
    pub points: Vec<ScalePoint>,
    pub fit: Option<UslFit>,
    /// Why there is no fit.
    pub fit_withheld: Option<String>,
    pub bend: Option<Knee>,
}

/// The capacity at one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ScalePoint {
    pub cores: Count,
    /// The server's CPU quota, in CPUs.
    pub cpu_quota: Option<f64>,
    /// The size in cores, dies or CPUs of quota.
    pub size: f64,
    /// The point in words: `4 cores`, `2 dies`, `0.5 CPU`.
    pub name: String,
    pub deployment: Deployment,
    /// Null if no load meets the SLO, or no trial was valid.
    pub capacity: Option<Capacity>,
    /// The capacity divided by that of the first point. Null if the trials do not bound it.
    pub speedup: Option<Interval>,
    /// Its saturated throughput divided by that of the first point, whatever the latency.
    #[serde(default)]
    pub throughput_speedup: Option<Interval>,
    /// The speedup divided by the ideal, linear speedup.
    pub efficiency: Option<Interval>,
    /// The server's CPU use at the capacity, as a share of its CPUs or of its quota.
    pub server_cpu: Option<Share>,
    /// How busy the generator's busiest event loop was at the capacity.
    pub generator_cpu: Option<Share>,
    /// The likeliest bottleneck.
    pub finding: Option<Finding>,
    /// The notes of its placement plan.
    #[serde(default)]
    pub notes: Vec<String>,
    /// Present if several dies were measured alone. The capacity is then their mean, and the rest is of the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dies: Vec<Die>,
}

/// The capacity of one die on its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Die {
    /// The server's CPUs.
    pub cpus: CpuList,
    pub capacity: Option<Capacity>,
}

/// The Universal Scalability Law: at size n, the capacity is `single` n / (1 + `contention` (n-1) + `coherence` n (n-1)).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UslFit {
    /// The fitted capacity at size 1.
    pub single: f64,
    pub contention: Interval,
    pub coherence: Interval,
    /// The size beyond which the capacity falls. A lower bound if it may never fall, and null if it surely does not.
    pub peak: Option<Interval>,
}

impl UslFit {
    pub fn at(&self, size: f64) -> f64 {
        self.single * Self::shape(self.contention.estimate_or_low(), self.coherence.estimate_or_low(), size)
    }

    pub fn shape(contention: f64, coherence: f64, size: f64) -> f64 {
        size / (1.0 + (size - 1.0) * (contention + coherence * size))
    }
}

/// The first step in size that clearly added much less capacity than those before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Knee {
    /// The name of the point before the step.
    pub from: String,
    /// The name of the point after the step.
    pub to: String,
    /// The capacity that each added core brought, as a share of what each core had brought until then.
    pub marginal: Interval,
    pub boundary: Option<Boundary>,
}

/// A boundary of the hardware that the server crossed in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Boundary {
    /// The server began to share a core with the generator.
    Generator,
    Socket,
    /// A NUMA node.
    Node,
    /// A last-level cache.
    Cache,
}

/// A trial at about the same utilisation for every size, so that their latencies can be compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SteadyTrial {
    pub name: String,
    pub cores: Count,
    /// Its line in trials.jsonl, counted from 1.
    pub trial: usize,
    pub load: Load,
    /// The server's CPU use, as a share of its CPUs or of its quota.
    pub utilisation: Option<Share>,
    /// The latency of each request class.
    pub latency_ms: BTreeMap<String, Latencies>,
}
