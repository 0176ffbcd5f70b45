//! The results of commands: the object that `--json` prints and `result.json` holds.

pub mod adapt;
mod capacity;
pub mod compare;
pub mod cost;
pub mod explain;
pub mod host;
mod interval;
mod latencies;
mod load;
pub mod replay;
pub mod sample;
pub mod scale;
pub mod survey;
pub mod trace;
pub mod tune;

use serde::{Deserialize, Serialize};

use self::adapt::AdaptConclusion;
pub use self::capacity::{AtCapacity, Capacity, CapacityConclusion, LimitedBy, Objective, UserTraffic};
use self::compare::CompareConclusion;
use self::cost::CostConclusion;
use self::explain::ExplainConclusion;
use self::host::{Bandwidth, DryRun, HostChecked, HostShown};
pub use self::interval::Interval;
pub use self::latencies::Latencies;
pub use self::load::{Figures, GeneratorHost, Judgement, LoadConclusion, Rates, Requests};
use self::replay::ReplayConclusion;
use self::sample::SampleConclusion;
use self::scale::ScaleConclusion;
use self::survey::SurveyConclusion;
use self::trace::TraceInfo;
use self::tune::TuneConclusion;
use crate::doubts::Doubt;
use crate::host_settings::Restored;
use crate::recording::Recorded;
use crate::slo::Slo;

/// The result of a command. Later versions may add keys and values; none is removed or changes its meaning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: CommandResult
pub struct Answer {
    pub format_version: u32,
    /// The run folder.
    pub run: Option<String>,
    /// The keys that depend on the command. They are absent if it ended before it had a result.
    #[serde(flatten)]
    // RENAME: details
    pub conclusion: Option<Conclusion>,
    /// What is sent of the recording, if the workload is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording: Option<Box<Recorded>>,
    /// Reasons to trust the result less.
    pub doubts: Vec<Doubt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
}

impl Answer {
    pub fn new(conclusion: Option<Conclusion>, doubts: Vec<Doubt>, error: Option<Problem>) -> Self {
        Self { format_version: crate::FORMAT_VERSION, run: None, conclusion, recording: None, doubts, error }
    }
}

impl From<Problem> for Answer {
    fn from(problem: Problem) -> Self {
        Self::new(None, Vec::new(), Some(problem))
    }
}

/// The part of a result that depends on the command, which the key `question` names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "question", rename_all = "snake_case")]
// RENAME: ResultDetails
pub enum Conclusion {
    Load(Box<LoadConclusion>),
    Capacity(CapacityConclusion),
    Scale(Box<ScaleConclusion>),
    Explain(Box<ExplainConclusion>),
    Tune(Box<TuneConclusion>),
    Survey(Box<SurveyConclusion>),
    Compare(Box<CompareConclusion>),
    Cost(Box<CostConclusion>),
    Adapt(Box<AdaptConclusion>),
    Replay(Box<ReplayConclusion>),
    TraceInfo(Box<TraceInfo>),
    TraceSample(Box<SampleConclusion>),
    HostShow(Box<HostShown>),
    HostCheck(Box<HostChecked>),
    HostMemory(Box<Bandwidth>),
    HostRestore(Box<Restored>),
    DryRun(Box<DryRun>),
}

impl Conclusion {
    /// The SLOs that the run's trials are judged by.
    pub fn slos(&self) -> Vec<Slo> {
        let of_load = |load: &LoadConclusion| load.objectives.iter().map(|it| it.slo.clone()).collect();
        let of_search = |search: &CapacityConclusion| search.objectives.iter().map(|it| it.slo.clone()).collect();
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
// RENAME: CommandError
pub struct Problem {
    pub code: ProblemCode,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
// RENAME: ErrorCode
pub enum ProblemCode {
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

impl ProblemCode {
    // RENAME: with_message
    pub fn because(self, message: impl ToString) -> Problem {
        Problem { code: self, message: message.to_string() }
    }
}

impl From<crate::text::BadInput> for Problem {
    fn from(input: crate::text::BadInput) -> Self {
        ProblemCode::BadInput.because(input)
    }
}
