//! The result of `explain`: a server's bottleneck, and the evidence.

use serde::{Deserialize, Serialize};

use crate::application_costs::{ApplicationFunction, EndpointCost};
use crate::counters::CounterMetrics;
use crate::deployment::Deployment;
use crate::finding::Finding;
use crate::load::Load;
use crate::profile_costs::FunctionCost;
use crate::queries::QueryCost;
use crate::reading::Reading;
use crate::results::Capacity;
use crate::slo::Slo;
use crate::units::Share;
use crate::waiting::RequestTime;

/// The result of `explain`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ExplainResult {
    /// The likeliest bottleneck first. docs/reference/explain.md lists the codes.
    pub findings: Vec<Finding>,
    /// The functions with the largest potential gain first, and then the costliest. Empty without a profile.
    pub functions: Vec<FunctionCost>,
    /// The deployment on few cores, if one was tried, and then that on many, which the findings are about.
    pub points: Vec<ExplainPoint>,
    /// The SQL statements that took the most time, largest first. Empty unless a tier of the stack has `sql_client`.
    #[serde(default)]
    pub queries: Vec<QueryCost>,
    /// The SLO that the capacities are within.
    pub slo: Option<Slo>,
    /// The CPU cost of each request class, largest first. Empty if the workload's mix could not be varied.
    #[serde(default)]
    pub endpoints: Vec<EndpointCost>,
    /// The functions to look at, by their time with callees, largest first. Empty without a profile.
    #[serde(default)]
    pub application_functions: Vec<ApplicationFunction>,
    /// What a request's time is spent on, on many cores. Null without telemetry of an open loop, or if the server's
    /// threads work for longer than the requests last.
    #[serde(default)]
    pub waiting: Option<RequestTime>,
}

/// One deployment at its limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ExplainPoint {
    pub deployment: Deployment,
    pub capacity: Option<Capacity>,
    /// The line of trials.jsonl, counted from 1, that the following figures come from.
    pub trial: usize,
    pub load: Load,
    pub requests_per_second: f64,
    /// The server's CPU use, as a share of its CPUs.
    pub server_cpu: Option<Share>,
    pub cpu_ms_per_request: Option<f64>,
    /// Metrics from hardware counters, or why there are none. Null if no trial tried to read them.
    pub counters: Option<Reading<CounterMetrics>>,
}
