//! The answer of `replay` in words and pictures.

use corewise_model::replay::ReplayConclusion;

use super::Told;
use crate::summary::Summary;

impl Told for ReplayConclusion {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}
