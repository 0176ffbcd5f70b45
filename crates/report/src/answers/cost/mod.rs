//! The answer of `cost` in words and pictures.

use corewise_model::cost::CostConclusion;

use super::Told;
use crate::summary::Summary;

impl Told for CostConclusion {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}
