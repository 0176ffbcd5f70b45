//! The answer of `scale` in words and pictures.

use corewise_model::scale::ScaleConclusion;

use super::Told;
use crate::summary::Summary;

impl Told for ScaleConclusion {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}
