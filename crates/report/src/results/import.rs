//! The result of `workload import`.

use corewise_model::results::import::{ImportResult, Omission};
use corewise_model::verdict::Verdict;

use crate::format::plural;
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

impl ResultView for ImportResult {
    fn summaries(&self) -> Vec<Summary> {
        let mut facts = vec![("Format", self.format.clone())];
        facts.extend(omissions("Left out", &self.skipped_by_reason, |it| {
            format!("{}: {}", plural(it.count, "request"), it.reason)
        }));
        facts.extend(omissions("Not carried over", &self.not_carried_over, |it| {
            format!("{} ({})", it.reason, it.count)
        }));
        for (label, names) in [("Captures", &self.captures), ("Variables to set", &self.environment)] {
            facts.extend((!names.is_empty()).then(|| (label, names.join(", "))));
        }
        facts.push(("Next", format!("corewise probe URL --workload {}", self.output)));
        let headline = format!("Wrote {} to {}", plural(self.requests, "request"), self.output);
        vec![Summary { facts: labelled(facts), ..Summary::new(Verdict::Pass, headline) }]
    }
}

/// A line for each, with the label on the first.
fn omissions<'a>(label: &'a str, all: &[Omission], describe: fn(&Omission) -> String) -> Vec<(&'a str, String)> {
    let line = |omission: &Omission| match omission.examples.join(", ") {
        examples if examples.is_empty() => describe(omission),
        examples => format!("{}, such as {examples}", describe(omission)),
    };
    [label].into_iter().chain(std::iter::repeat("")).zip(all.iter().map(line)).collect()
}
