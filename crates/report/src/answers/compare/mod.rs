//! The answer of `compare` in words and pictures.

use corewise_model::compare::CompareConclusion;

use super::Told;
use crate::summary::Summary;

impl Told for CompareConclusion {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}

/// The summary for a pull request.
pub fn markdown(_answer: &corewise_model::answer::Answer) -> String {
    String::new()
}
