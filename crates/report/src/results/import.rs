//! The result of `workload import`.

use corewise_model::results::import::ImportResult;
use corewise_model::verdict::Verdict;

use crate::format::plural;
use crate::summary::Summary;
use crate::view::ResultView;

impl ResultView for ImportResult {
    fn summaries(&self) -> Vec<Summary> {
        vec![Summary::new(Verdict::Pass, format!("Wrote {} to {}", plural(self.requests, "request"), self.output))]
    }
}
