//! The result of `adapt`: what was decided while a stack served real clients.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::deployment::Deployment;
use crate::units::{Share, Span};

/// The result of `adapt`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AdaptResult {
    pub served_for: Span,
    /// The number of requests that were served.
    pub requests: u64,
    /// How often the deployment was switched.
    pub switches: u64,
    /// The last 1,000 decisions, oldest first.
    pub decisions: Vec<AdaptDecision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AdaptDecision {
    #[cfg_attr(test, schemars(with = "String", extend("format" = "date-time")))]
    pub time: jiff::Timestamp,
    pub action: AdaptAction,
    pub deployment: Deployment,
    pub reason: String,
    /// The share of dynamic requests among those that the decision rests on.
    pub dynamic_share: Option<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum AdaptAction {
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

impl Display for AdaptDecision {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let action = match self.action {
            AdaptAction::Start => "started",
            AdaptAction::Switch => "switched to",
            AdaptAction::Advise => "would switch to",
            AdaptAction::Abandon => "gave up on",
            AdaptAction::GoBack => "went back to",
            AdaptAction::Stop => "stopped",
        };
        write!(out, "{:.3} {action} [{}]: {}", self.time, self.deployment, self.reason)
    }
}
