//! The answer of `sample` in words and pictures.

use corewise_model::sample::SampleConclusion;

use super::Told;
use crate::summary::Summary;

impl Told for SampleConclusion {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}
