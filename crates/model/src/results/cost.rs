//! The result of `cost`: what hardware options cost, and how they perform for it.

use serde::{Deserialize, Serialize};

use crate::load::LoadUnit;
use crate::results::sizing::SharedTier;
use crate::results::{Interval, UserTraffic};
use crate::units::Share;

/// The result of `cost`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CostResult {
    pub options: Vec<PricedOption>,
    /// The period that the total cost of ownership covers.
    pub years: f64,
    pub measure: PerformanceMeasure,
    /// The unit of the capacities and of the target load.
    pub unit: Option<LoadUnit>,
    /// The load that each option's fleet is sized for.
    pub target_load: Option<f64>,
    /// The share of each machine's capacity that stays unused at that load.
    #[serde(default)]
    pub headroom: Share,
}

/// What the options' `performance` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum PerformanceMeasure {
    /// A number that the user gave.
    Number,
    Capacity,
    /// The first option's latency divided by this option's.
    RelativeLatency,
}

/// One hardware option. Each `per_*` figure is relative to the first option that has that figure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PricedOption {
    pub name: String,
    pub machines: u64,
    /// The purchase price. Null if any of its machines is rented.
    pub price: Option<f64>,
    /// The power that it draws, without cooling.
    pub watts: Option<f64>,
    /// The total cost of ownership.
    pub tco: f64,
    pub performance: f64,
    /// The confidence interval of the performance, if that is a capacity from a run.
    pub performance_interval: Option<Interval>,
    /// For a capacity in users, the request rate and think time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<UserTraffic>,
    /// Performance divided by price.
    pub per_price: Option<f64>,
    /// Performance divided by power.
    pub per_watt: Option<f64>,
    /// Performance divided by the total cost of ownership.
    pub per_tco: f64,
    /// Performance divided by the square of the total cost of ownership.
    pub per_tco_squared: f64,
    /// An option that costs no more and surely performs no worse, and is better in one of the two. Null if there is
    /// none.
    pub beaten_by: Option<String>,
    pub fleet: Option<Fleet>,
    /// The tiers that its copies would share, if its capacity is from a run.
    #[serde(default)]
    pub shared_tiers: Vec<SharedTier>,
}

/// The machines that it takes to carry the target load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Fleet {
    /// How many copies of the whole option are needed.
    pub copies: u64,
    pub machines: u64,
    /// The total cost of ownership of all the copies.
    pub tco: f64,
    pub cost_per_million_requests: Option<f64>,
}
