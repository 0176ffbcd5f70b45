//! The results of commands: the object that `--json` prints and `result.json` holds.

pub mod adapt;
mod capacity;
pub mod compare;
pub mod cost;
pub mod explain;
pub mod host;
pub mod import;
mod interval;
pub(crate) mod latencies;
mod load;
pub mod replay;
pub mod sample;
pub mod scale;
pub mod sizing;
pub mod survey;
pub mod trace;
pub mod tune;

use serde::{Deserialize, Serialize};

use self::adapt::AdaptResult;
pub use self::capacity::{
    AtCapacity, Capacity, CapacityResult, CurvePoint, LimitedBy, SloCapacity, SpeedPoint, SpeedRecord, Uncertainty,
    UserTraffic,
};
use self::compare::CompareResult;
use self::cost::CostResult;
use self::explain::ExplainResult;
use self::host::{DryRunResult, HostCheckResult, HostShowResult, MemoryBandwidthResult};
use self::import::ImportResult;
pub use self::interval::Interval;
pub use self::latencies::Latencies;
pub use self::load::{GeneratorSummary, LoadResult, RequestCounts, RequestRates, RequestStats, SloVerdict};
use self::replay::ReplayResult;
use self::sample::SampleResult;
use self::scale::ScaleResult;
use self::survey::SurveyResult;
use self::trace::TraceInfo;
use self::tune::TuneResult;
use crate::doubts::Doubt;
use crate::host_settings::RestoreResult;
use crate::recording::RecordingSummary;
use crate::slo::Slo;
use crate::transcript::ProbeResult;

/// The result of a command. Later versions may add keys and values; none is removed or changes its meaning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CommandResult {
    pub format_version: u32,
    /// The run folder.
    pub run: Option<String>,
    /// The keys that depend on the command. They are absent if it ended before it had a result.
    #[serde(flatten)]
    pub details: Option<ResultDetails>,
    /// What is sent of the recording, if the workload is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording: Option<Box<RecordingSummary>>,
    /// Reasons to trust the result less.
    pub doubts: Vec<Doubt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<CommandError>,
}

impl CommandResult {
    pub fn new(details: Option<ResultDetails>, doubts: Vec<Doubt>, error: Option<CommandError>) -> Self {
        Self { format_version: crate::FORMAT_VERSION, run: None, details, recording: None, doubts, error }
    }
}

impl From<CommandError> for CommandResult {
    fn from(error: CommandError) -> Self {
        Self::new(None, Vec::new(), Some(error))
    }
}

/// The part of a result that depends on the command, which the key `question` names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "question", rename_all = "snake_case")]
pub enum ResultDetails {
    Load(Box<LoadResult>),
    Probe(Box<ProbeResult>),
    Capacity(CapacityResult),
    Scale(Box<ScaleResult>),
    Explain(Box<ExplainResult>),
    Tune(Box<TuneResult>),
    Survey(Box<SurveyResult>),
    Compare(Box<CompareResult>),
    Cost(Box<CostResult>),
    Adapt(Box<AdaptResult>),
    Replay(Box<ReplayResult>),
    WorkloadImport(Box<ImportResult>),
    TraceInfo(Box<TraceInfo>),
    TraceSample(Box<SampleResult>),
    HostShow(Box<HostShowResult>),
    HostCheck(Box<HostCheckResult>),
    HostMemory(Box<MemoryBandwidthResult>),
    HostRestore(Box<RestoreResult>),
    DryRun(Box<DryRunResult>),
}

impl ResultDetails {
    /// The SLOs that the run's trials are judged by.
    pub fn slos(&self) -> Vec<Slo> {
        let of_load = |load: &LoadResult| load.objectives.iter().map(|it| it.slo.clone()).collect();
        let of_search = |search: &CapacityResult| search.objectives.iter().map(|it| it.slo.clone()).collect();
        match self {
            Self::Load(load) => of_load(load),
            Self::Replay(replay) => of_load(&replay.figures),
            Self::Capacity(search) => of_search(search),
            Self::Survey(survey) => of_search(&survey.search),
            Self::Scale(scale) => scale.objectives.iter().map(|curve| curve.slo.clone()).collect(),
            Self::Explain(explain) => Vec::from_iter(explain.slo.clone()),
            Self::Tune(tune) => vec![tune.slo.clone()],
            Self::Compare(compare) => vec![compare.slo.clone()],
            _ => Vec::new(),
        }
    }
}

/// Why a command has no result, or only part of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[error("{message}")]
pub struct CommandError {
    pub code: ErrorCode,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// Even the lightest load misses the SLO.
    NoLoadMeetsSlo,
    /// The server crashed under the one load that was given.
    ServerCrashed,
    /// A flag or a file is not valid.
    BadInput,
    /// No connection to the target could be made.
    Unreachable,
    /// The first requests, which check the target, did not get ok responses.
    ProbeFailed,
    /// The stack did not start.
    StackFailed,
    /// The generator could not send the load, so nothing is known about the server.
    GeneratorLimit,
    /// Another host cannot be reached, cannot run corewise, or was lost.
    HostFailed,
    Internal,
    /// The gate of `compare` found a regression.
    Regression,
    /// The gate of `compare` could not decide within its budget.
    Undecided,
    /// A signal ended the command.
    Interrupted,
}

impl ErrorCode {
    pub fn with_message(self, message: impl ToString) -> CommandError {
        CommandError { code: self, message: message.to_string() }
    }
}

impl From<crate::text::BadInput> for CommandError {
    fn from(input: crate::text::BadInput) -> Self {
        ErrorCode::BadInput.with_message(input)
    }
}
