//! The answer of `tune` in words and pictures.

use corewise_model::tune::TuneConclusion;

use super::Told;
use crate::summary::Summary;

impl Told for TuneConclusion {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}
