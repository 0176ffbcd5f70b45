//! What a survey concludes: the answers of its stages, and what became of each.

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
// TEMPORARY
pub use crate::trial::Stage;
use crate::units::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SurveyConclusion {
    /// What the capacity and the findings are of, and the baseline of the tuning.
    pub deployment: Deployment,
    /// That of a stack.
    pub preset: Option<String>,
    /// Its count of trials and its time are those of the whole survey.
    #[serde(flatten)]
    pub search: CapacityConclusion,

    // These repeat the chief keys of the later stages where the single commands have them.
    pub points: Vec<Point>,
    pub findings: Vec<Finding>,
    pub functions: Vec<Function>,
    pub best: Option<Contender>,
    pub baseline: Option<Contender>,
    pub ratio: Option<Interval>,

    pub scale: Option<ScaleConclusion>,
    pub explain: Option<ExplainConclusion>,
    pub tune: Option<TuneConclusion>,
    pub host: HostChecked,
    /// One for each stage, in order.
    pub stages: Vec<Account>,
}

/// What became of a stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub stage: Stage,
    pub status: Status,
    /// Why it was skipped, or failed.
    pub reason: Option<String>,
    /// Its own, without those that it took over from an earlier stage.
    pub trials: usize,
    pub took: Span,
    /// The codes of the doubts that it raised.
    pub doubts: Vec<DoubtCode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Done,
    Skipped,
    Failed,
    /// The survey was interrupted first.
    Unfinished,
}
