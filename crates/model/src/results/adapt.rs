//! The result of `adapt`: what was decided while a stack served real clients.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::deployment::Deployment;
use crate::units::{Share, Span};

/// The result of `adapt`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: AdaptResult
pub struct AdaptConclusion {
    pub served_for: Span,
    /// The number of requests that were served.
    pub requests: u64,
    /// How often the deployment was switched.
    pub switches: u64,
    /// The last 1,000 decisions, oldest first.
    pub decisions: Vec<Decision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
// RENAME: AdaptDecision
pub struct Decision {
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub time: jiff::Timestamp,
    pub action: Action,
    pub deployment: Deployment,
    pub reason: String,
    /// The share of dynamic requests among those that the decision rests on.
    pub dynamic_share: Option<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
// RENAME: AdaptAction
pub enum Action {
    Start,
    Switch,
    /// A switch that `--dry-run` did not make.
    Advise,
    /// The deployment was unhealthy, and is not tried again.
    Abandon,
    /// A return to the previous deployment.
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
