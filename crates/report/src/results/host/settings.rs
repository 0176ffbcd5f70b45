//! The results of `host check` and `host restore`, which are about the host's settings.

use corewise_model::host_settings::{AppliedSetting, RestoreResult};
use corewise_model::results::host::{CheckStatus, HostCheck, HostCheckResult};
use corewise_model::verdict::Verdict;

use crate::format::{list, plural};
use crate::summary::{Summary, labelled};
use crate::view::ResultView;

impl ResultView for HostCheckResult {
    fn summaries(&self) -> Vec<Summary> {
        let with = |status| self.checks.iter().filter(move |check| check.status == status);
        let name = |check: &HostCheck| check.code.replace('_', " ");
        let warning = |check: &HostCheck| Summary {
            explanation: vec![check.message.clone()],
            facts: labelled([("Remedy", check.remedy.clone())]),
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

/// Longer values are truncated: a NIC's RSS table has a hundred numbers or more.
const MAX_VALUE_LENGTH: usize = 24;

impl ResultView for RestoreResult {
    fn summaries(&self) -> Vec<Summary> {
        let left = self.settings.iter().filter(|one| one.error.is_some()).count();
        let (tone, headline) = match (self.settings.len(), left) {
            (0, _) => (Verdict::Pass, "There is nothing to restore".to_owned()),
            (all, 0) => (Verdict::Pass, format!("Restored {}", plural(all, "setting"))),
            (all, left) => (Verdict::Fail, format!("Restored {} of {}", all - left, plural(all, "setting"))),
        };
        let explanation =
            self.rebooted.then(|| "A reboot has undone what the journal listed, so it was removed.".into());
        let row = |one: &AppliedSetting| vec![one.setting.clone(), cell(&one.before), cell(&one.found)];
        let headings = (!self.settings.is_empty()).then(|| ["", "was", "is"].map(String::from).to_vec());
        let table = headings.into_iter().chain(self.settings.iter().map(row)).collect();
        vec![Summary { explanation: Vec::from_iter(explanation), table, ..Summary::new(tone, headline) }]
    }
}

fn cell(value: &Option<String>) -> String {
    let value = value.as_deref().unwrap_or("unknown");
    value.char_indices().nth(MAX_VALUE_LENGTH).map_or(value.to_owned(), |(end, _)| format!("{}...", &value[..end]))
}
