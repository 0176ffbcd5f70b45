//! The result of `survey`: the results of its stages, and how each stage ended.

use serde::{Deserialize, Serialize};

use crate::deployment::Deployment;
use crate::doubts::DoubtCode;
use crate::finding::Finding;
use crate::profile_costs::FunctionCost;
use crate::results::explain::ExplainResult;
use crate::results::host::HostCheckResult;
use crate::results::scale::{ScalePoint, ScaleResult};
use crate::results::tune::{MeasuredDeployment, TuneResult};
use crate::results::{CapacityResult, Interval};
use crate::trial::SurveyStage;
use crate::units::Span;

/// The result of `survey`. It has the keys of `capacity`, except that `trials` and `took` cover the whole survey.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SurveyResult {
    /// The deployment that the capacity and the findings are about, and the baseline of the tuning.
    pub deployment: Deployment,
    /// The stack's preset.
    pub preset: Option<String>,
    #[serde(flatten)]
    pub search: CapacityResult,

    /// The `points` of `scale`. Empty without a sweep.
    pub points: Vec<ScalePoint>,
    /// The `findings` of `explain`.
    pub findings: Vec<Finding>,
    /// The `functions` of `explain`.
    pub functions: Vec<FunctionCost>,
    /// The `best` of `tune`.
    pub best: Option<MeasuredDeployment>,
    /// The `baseline` of `tune`. Its capacity is from short trials; the survey's own `capacity` is the better figure.
    pub baseline: Option<MeasuredDeployment>,
    /// The capacity of `best` divided by that of `baseline`.
    pub ratio: Option<Interval>,

    pub scale: Option<ScaleResult>,
    pub explain: Option<ExplainResult>,
    pub tune: Option<TuneResult>,
    pub host: HostCheckResult,
    /// One for each stage, in order.
    pub stages: Vec<StageSummary>,
}

/// How one stage of a survey ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StageSummary {
    pub stage: SurveyStage,
    pub status: StageStatus,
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
pub enum StageStatus {
    Done,
    Skipped,
    Failed,
    /// The survey was interrupted first.
    Unfinished,
}
