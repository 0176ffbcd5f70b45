//! The answer of `tuning` in words and pictures.

use corewise_model::tuning::Restored;

use super::Told;
use crate::summary::Summary;

impl Told for Restored {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}
