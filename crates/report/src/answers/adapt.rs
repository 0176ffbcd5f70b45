//! How a stack's time of serving went, in words.

use corewise_model::adapt::AdaptConclusion;
use corewise_model::units::readable_time;
use corewise_model::verdict::Verdict;

use super::Told;
use crate::summary::{Summary, count, labelled};

impl Told for AdaptConclusion {
    fn summaries(&self) -> Vec<Summary> {
        let facts = labelled([("Requests", count(self.requests)), ("Switches", count(self.switches))]);
        vec![Summary {
            facts,
            ..Summary::new(Verdict::Pass, format!("Served for {}", readable_time(*self.served_for)))
        }]
    }
}
