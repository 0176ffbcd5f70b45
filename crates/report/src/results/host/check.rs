//! The result of `host check`: each warning with its remedy, then the checks that passed or were unavailable.

use corewise_model::results::host::{CheckStatus, HostCheck, HostCheckResult};
use corewise_model::verdict::Verdict;

use crate::format::list;
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

impl ResultView for HostCheckResult {
    fn summaries(&self) -> Vec<Summary> {
        let with = |status| self.checks.iter().filter(move |check| check.status == status);
        let name = |check: &HostCheck| check.code.replace('_', " ");
        let warning = |check: &HostCheck| Summary {
            explanation: Some(check.message.clone()),
            facts: labelled(check.remedy.clone().map(|remedy| ("Remedy", remedy))),
            ..Summary::new(Verdict::Invalid, format!("Warning: {}", name(check)))
        };
        let (tone, headline) = match with(CheckStatus::Warning).count() {
            0 => (Verdict::Pass, "Nothing was found that would distort a measurement or limit a server".to_owned()),
            count => (Verdict::Invalid, format!("{count} of {} checks gave a warning", self.checks.len())),
        };
        let rest = [("Passed", CheckStatus::Ok), ("Unavailable", CheckStatus::Unavailable)];
        let rest = rest.map(|(label, status)| (label, list(with(status).map(name))));
        let facts = labelled(rest.into_iter().filter(|(_, names)| !names.is_empty()));
        with(CheckStatus::Warning).map(warning).chain([Summary { facts, ..Summary::new(tone, headline) }]).collect()
    }
}
