//! The answer of `trace` in words and pictures.

use corewise_model::trace::TraceInfo;

use super::Told;
use crate::summary::Summary;

impl Told for TraceInfo {
    fn summaries(&self) -> Vec<Summary> {
        Vec::new()
    }
}
