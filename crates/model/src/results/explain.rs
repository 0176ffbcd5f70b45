//! What limits a server, and the evidence.

use serde::{Deserialize, Serialize};

// TEMPORARY
pub use crate::controls::{Adjustable, Controls};
use crate::counters::Derived;
use crate::deployment::Deployment;
// TEMPORARY
pub use crate::finding::{Code, Finding};
use crate::load::Load;
use crate::profile_costs::Function;
use crate::reading::Reading;
use crate::results::Capacity;
use crate::slo::Slo;
use crate::units::Share;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExplainConclusion {
    /// The likeliest limit first.
    pub findings: Vec<Finding>,
    /// Those with the largest potential gain first, and then the costliest. Empty without a profile.
    pub functions: Vec<Function>,
    /// On few cores, if they were tried, and then on many, which the findings are about.
    pub points: Vec<Point>,
    /// What the capacities are within.
    pub slo: Option<Slo>,
}

/// One deployment at its limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub deployment: Deployment,
    pub capacity: Option<Capacity>,
    /// The trial that the next figures come from, counted from 1.
    pub trial: usize,
    pub load: Load,
    pub requests_per_second: f64,
    pub server_cpu: Option<Share>,
    pub cpu_ms_per_request: Option<f64>,
    /// None if no trial tried to count.
    pub counters: Option<Reading<Derived>>,
}
