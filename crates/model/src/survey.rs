//! What a survey concludes: the answers of its stages, and what became of each.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::answer::{CapacityConclusion, Interval};
use crate::deployment::Deployment;
use crate::explain::{ExplainConclusion, Finding};
use crate::host::HostChecked;
use crate::profile::Function;
use crate::scale::{Point, ScaleConclusion};
use crate::tune::{Contender, TuneConclusion};
use crate::units::Span;

/// Each is named after the command that does the same alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Capacity,
    Scale,
    Explain,
    Tune,
}

impl Stage {
    /// In the order that they run.
    pub const ALL: [Self; 4] = [Self::Capacity, Self::Scale, Self::Explain, Self::Tune];

    pub fn title(self) -> &'static str {
        match self {
            Self::Capacity => "Find the capacity",
            Self::Scale => "Sweep the cores",
            Self::Explain => "Explain the limit",
            Self::Tune => "Tune",
        }
    }
}

impl Display for Stage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Capacity => "the search",
            Self::Scale => "the sweep",
            Self::Explain => "the profile",
            Self::Tune => "the tuning",
        })
    }
}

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
    pub doubts: Vec<String>,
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
