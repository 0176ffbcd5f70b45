//! What requests wait for: the samples of waiting threads, and the split of a request's time.

use serde::{Deserialize, Serialize};

use crate::profile::StackFrame;
use crate::telemetry::ThreadState;
use crate::units::Share;

/// How often the profiler found a tier's workers blocked in one way, under one function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitSamples {
    pub tier: String,
    pub state: ThreadState,
    /// The innermost function of the application. None if only libraries were on the stack.
    pub function: Option<StackFrame>,
    pub samples: u64,
}

/// Where the time of the mean request goes, near the capacity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RequestTime {
    /// The throughput of the trials that the figures come from.
    pub requests_per_second: f64,
    /// The mean latency in those trials.
    pub mean_ms: f64,
    /// Largest first. Their shares add up to 1.
    pub parts: Vec<RequestTimePart>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RequestTimePart {
    pub kind: TimeKind,
    pub ms: f64,
    /// Its share of the mean latency.
    pub share: Share,
    /// The application's functions that wait in this way, commonest first. Empty unless they are Python or PHP.
    pub functions: Vec<WaitingFunction>,
}

/// What a request is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TimeKind {
    /// On a CPU, in the application or in a tier in front of it.
    Running,
    /// Ready to run there, but without a CPU.
    Cpu,
    /// Queueing for a worker.
    Queue,
    /// Waiting for a database, a cache or another service.
    Backend,
    Lock,
    Disk,
    Sleep,
    /// The network, and waits that block no thread or were sampled too rarely.
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WaitingFunction {
    pub name: String,
    pub tier: String,
    pub file: Option<String>,
    /// The function's first line.
    pub line: Option<u32>,
    /// Its share of this kind of wait, in the profiler's trial.
    pub share: Share,
}
