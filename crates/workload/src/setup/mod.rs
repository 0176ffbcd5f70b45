//! Set-ups: requests such as logins, which prepare for the load and are not measured. One is shared by all users, and
//! others run once for each user.

pub(crate) mod shared;
pub mod store;
pub(crate) mod users;

use corewise_model::units::Span;
use serde::{Deserialize, Serialize};

use crate::step::Step;

/// The set-up that all users share. It has no steps if the workload has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedSetup {
    pub(crate) steps: Vec<Step>,
    /// The step from which it runs again.
    pub(crate) again_from: usize,
    /// How often it runs again.
    pub every: Option<Span>,
}

impl SharedSetup {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}

/// A set-up that each user runs once. Visits with the same set-up share one, and their users.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserSetup {
    /// Indexes into the visits' steps.
    pub(crate) steps: Vec<usize>,
    /// About what share of the visitors are in a visit that needs it.
    pub(crate) share: f64,
}
