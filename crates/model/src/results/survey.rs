//! The result of `survey`: the results of its stages, and how each stage ended.

use serde::{Deserialize, Serialize};

use crate::deployment::Deployment;
use crate::doubts::DoubtCode;
use crate::finding::Finding;
use crate::profile_costs::Function;
use crate::results::explain::ExplainConclusion;
use crate::results::host::HostChecked;
use crate::results::scale::{Point, ScaleConclusion};
use crate::results::tune::{Contender, TuneConclusion};
use crate::results::{CapacityConclusion, Interval};
use crate::trial::Stage;
use crate::units::Span;

/// The result of `survey`. It has the keys of `capacity`, except that `trials` and `took` cover the whole survey.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: SurveyResult
pub struct SurveyConclusion {
    /// The deployment that the capacity and the findings are about, and the baseline of the tuning.
    pub deployment: Deployment,
    /// The stack's preset.
    pub preset: Option<String>,
    #[serde(flatten)]
    pub search: CapacityConclusion,

    /// The `points` of `scale`. Empty without a sweep.
    pub points: Vec<Point>,
    /// The `findings` of `explain`.
    pub findings: Vec<Finding>,
    /// The `functions` of `explain`.
    pub functions: Vec<Function>,
    /// The `best` of `tune`.
    pub best: Option<Contender>,
    /// The `baseline` of `tune`. Its capacity is from short trials; the survey's own `capacity` is the better figure.
    pub baseline: Option<Contender>,
    /// The capacity of `best` divided by that of `baseline`.
    pub ratio: Option<Interval>,

    pub scale: Option<ScaleConclusion>,
    pub explain: Option<ExplainConclusion>,
    pub tune: Option<TuneConclusion>,
    pub host: HostChecked,
    /// One for each stage, in order.
    pub stages: Vec<Account>,
}

/// How one stage of a survey ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: StageSummary
pub struct Account {
    pub stage: Stage,
    pub status: Status,
    /// Why it was skipped, or failed.
    pub reason: Option<String>,
    /// The number of its trials, without those that it reused from an earlier stage.
    pub trials: usize,
    pub took: Span,
    /// The codes of the doubts that it raised.
    pub doubts: Vec<DoubtCode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
// RENAME: StageStatus
pub enum Status {
    Done,
    Skipped,
    Failed,
    /// The survey was interrupted first.
    Unfinished,
}
