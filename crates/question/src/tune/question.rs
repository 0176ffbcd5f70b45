//! What `tune` is asked.

use super::space::Case;
use crate::CapacityQuestion;

#[derive(Clone, Debug, PartialEq)]
pub struct TuneQuestion {
    /// The capacity search. Its first SLO is the one tuned for, and its budget covers the whole question.
    pub search: CapacityQuestion,
    pub cases: Vec<Case>,
    /// The one workload key in which the cases differ, if the result is to include a policy.
    pub policy_key: Option<String>,
}
