//! What a tuning run has measured so far.

use super::search::Search;
use super::space::Combination;
use crate::compare::driver::Unusable;
use crate::compare::rounds::Rounds;

#[derive(Default)]
pub struct Progress<'a> {
    pub cases: Vec<CaseProgress<'a>>,
    pub skipped: Vec<Unusable>,
}

/// The search and the measurements of one case.
pub struct CaseProgress<'a> {
    pub search: Search<'a>,
    /// The search's choice. Only this one can win, so that the pairs test a single claim.
    pub challenger: Option<Combination>,
    /// The combinations that are measured in pairs with the baseline, the challenger first.
    pub rivals: Vec<Combination>,
    pub effects: Option<Rounds>,
    pub pairs: Rounds,
}
