//! The SQL statements that a database ran, from its own statistics.

use serde::{Deserialize, Serialize};

use crate::units::Share;

/// What one database server spent on one statement in a trial's measured interval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatementTotals {
    pub tier: String,
    /// Its text, without values or comments.
    pub statement: String,
    pub calls: u64,
    /// The elapsed time of all its calls.
    pub seconds: f64,
}

/// What one SQL statement costs. The figures are means over all requests, including those that never run it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct QueryCost {
    pub tier: String,
    /// Its text, with `?` for each value and without comments.
    pub statement: String,
    pub calls_per_request: f64,
    /// The elapsed time in the database, without the network and the application's driver.
    pub ms_per_request: f64,
    /// That time as a share of a request's time in the application's workers. Null unless those block on their queries.
    pub share: Option<Share>,
    /// Whether it reads or writes rows so many times for each request that it is likely an N+1 query.
    pub n_plus_one: bool,
}
