//! The result of `adapt`.

use corewise_model::results::adapt::AdaptResult;
use corewise_model::units::readable_time;
use corewise_model::verdict::Verdict;

use crate::format::count;
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

impl ResultView for AdaptResult {
    fn summaries(&self) -> Vec<Summary> {
        let facts = labelled([("Requests", count(self.requests)), ("Switches", count(self.switches))]);
        let headline = format!("Served for {}", readable_time(*self.served_for));
        vec![Summary { facts, ..Summary::new(Verdict::Pass, headline) }]
    }
}
