//! What hardware options cost, and what they give for it.

use serde::{Deserialize, Serialize};

// TEMPORARY
pub use crate::doubt::CostDoubt;
use crate::load::Unit;
use crate::results::{Interval, UserTraffic};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CostConclusion {
    pub options: Vec<Priced>,
    pub years: f64,
    pub measure: Measure,
    /// Of a capacity, and of the target load.
    pub unit: Option<Unit>,
    pub target_load: Option<f64>,
}

/// What performance means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Number,
    Capacity,
    /// The first option's latency over this one's.
    RelativeLatency,
}

/// One option. Each figure of performance per cost is relative to the first option that has that figure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Priced {
    pub name: String,
    pub machines: u64,
    /// None if any of its machines is rented.
    pub price: Option<f64>,
    /// Without cooling.
    pub watts: Option<f64>,
    /// The total cost of ownership.
    pub tco: f64,
    pub performance: f64,
    /// For a capacity from a run.
    pub performance_interval: Option<Interval>,
    /// For a capacity in users, the request rate and think time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<UserTraffic>,
    pub per_price: Option<f64>,
    pub per_watt: Option<f64>,
    pub per_tco: f64,
    pub per_tco_squared: f64,
    /// An option that costs no more and surely performs no worse, and is better in one of the two.
    pub beaten_by: Option<String>,
    pub fleet: Option<Fleet>,
}

/// What it takes to carry the target load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fleet {
    /// Of the whole option.
    pub copies: u64,
    pub machines: u64,
    pub tco: f64,
    pub cost_per_million_requests: Option<f64>,
}
