//! The result of `workload import`.

use serde::{Deserialize, Serialize};

/// The result of `workload import`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ImportResult {
    /// What the file was, such as `OpenAPI 3.1.0`.
    pub format: String,
    /// The workload file that was written.
    pub output: String,
    /// The number of requests that were imported.
    pub requests: usize,
    /// The number of requests that were left out.
    pub skipped: usize,
    /// The requests that were left out, by reason.
    pub skipped_by_reason: Vec<Omission>,
    /// What else could not be carried over, such as scripts.
    pub not_carried_over: Vec<Omission>,
    /// The names of the values that later requests take from a response.
    pub captures: Vec<String>,
    /// The environment variables that the workload needs. They stand for credentials.
    pub environment: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Omission {
    pub reason: String,
    pub count: usize,
    /// The first few places to which it applies.
    pub examples: Vec<String>,
}
