//! What was decided while a stack served real clients.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::deployment::Deployment;
use crate::units::{Share, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdaptConclusion {
    pub served_for: Span,
    pub requests: u64,
    pub switches: u64,
    /// The latest, oldest first.
    pub decisions: Vec<Decision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub time: jiff::Timestamp,
    pub action: Action,
    pub deployment: Deployment,
    pub reason: String,
    /// That of the requests that the decision rests on.
    pub dynamic_share: Option<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Start,
    Switch,
    /// A switch that `--dry-run` did not make.
    Advise,
    /// The deployment was unhealthy, and is not tried again.
    Abandon,
    GoBack,
    Stop,
}

impl Display for Decision {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let action = match self.action {
            Action::Start => "started",
            Action::Switch => "switched to",
            Action::Advise => "would switch to",
            Action::Abandon => "gave up on",
            Action::GoBack => "went back to",
            Action::Stop => "stopped",
        };
        write!(out, "{:.3} {action} [{}]: {}", self.time, self.deployment, self.reason)
    }
}
