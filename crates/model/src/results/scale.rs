//! What more cores buy.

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
    /// What a server grows by.
    pub enum Step("unit") {
        Core = "core",
        /// The cores that share a last-level cache.
        Die = "die",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScaleConclusion {
    /// Those of the first objective.
    pub points: Vec<Point>,
    pub objectives: Vec<Curve>,
    pub per: Step,
    pub steady: Vec<Steady>,
    pub trials: usize,
    pub took: Span,
}

/// Whether it is the quota that grows from one of these to the next, and not the cores.
pub fn varies_quota<'a>(deployments: impl IntoIterator<Item = &'a Deployment>) -> bool {
    BTreeSet::from_iter(deployments.into_iter().map(|deployment| deployment.cpu_quota)).len() > 1
}

/// How the capacity within one objective grows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    pub slo: Slo,
    pub points: Vec<Point>,
    pub fit: Option<Law>,
    /// Why there is no fit.
    pub fit_withheld: Option<String>,
    pub bend: Option<Bend>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub cores: Count,
    pub cpu_quota: Option<f64>,
    /// In cores, dies or CPUs of quota.
    pub size: f64,
    /// The point in words: `4 cores`, `2 dies`, `0.5 CPU`.
    pub name: String,
    pub deployment: Deployment,
    /// None if no load meets the objective, or no trial was valid.
    pub capacity: Option<Capacity>,
    /// The capacity over that of the first point. None where the trials say nothing of it.
    pub speedup: Option<Interval>,
    /// The speedup over the ideal one.
    pub efficiency: Option<Interval>,
    /// At the capacity, as a share of the server's CPUs or of its quota.
    pub server_cpu: Option<Share>,
    pub generator_cpu: Option<Share>,
    pub finding: Option<Finding>,
    /// Those of its plan.
    #[serde(default)]
    pub notes: Vec<String>,
    /// Where several dies were measured alone. The capacity is then their mean, and the rest is of the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dies: Vec<Die>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Die {
    /// The server's.
    pub cpus: CpuList,
    pub capacity: Option<Capacity>,
}

/// The Universal Scalability Law: at size n, the capacity is `single` n / (1 + `contention` (n-1) + `coherence` n (n-1)).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Law {
    pub single: f64,
    pub contention: Interval,
    pub coherence: Interval,
    /// The size beyond which the capacity falls. A lower bound if it may never fall; none if it surely does not.
    pub peak: Option<Interval>,
}

impl Law {
    pub fn at(&self, size: f64) -> f64 {
        self.single * Self::shape(self.contention.level(), self.coherence.level(), size)
    }

    pub fn shape(contention: f64, coherence: f64, size: f64) -> f64 {
        size / (1.0 + (size - 1.0) * (contention + coherence * size))
    }
}

/// The first step that clearly bought much less than those before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bend {
    /// The names of the points on either side.
    pub from: String,
    pub to: String,
    /// What each added core brought, as a share of what each had brought until then.
    pub marginal: Interval,
    pub boundary: Option<Boundary>,
}

/// What the server crossed in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Boundary {
    /// It began to share a core with the generator.
    Generator,
    Socket,
    Node,
    Cache,
}

/// One trial at a utilisation that is about the same for every point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Steady {
    pub name: String,
    pub cores: Count,
    /// Its number among the run's trials, from 1.
    pub trial: usize,
    pub load: Load,
    pub utilisation: Option<Share>,
    /// By class.
    pub latency_ms: BTreeMap<String, Latencies>,
}
