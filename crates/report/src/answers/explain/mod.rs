//! The answer of `explain` in words and pictures.

use corewise_model::explain::ExplainConclusion;

use super::Told;
use crate::summary::Summary;

impl Told for ExplainConclusion {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}
