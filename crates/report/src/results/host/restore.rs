//! The result of `host restore`.

use corewise_model::host_settings::{AppliedSetting, RestoreResult};
use corewise_model::verdict::Verdict;

use crate::format::plural;
use crate::summary::Summary;
use crate::view::ResultView;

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
        vec![Summary { explanation, table, ..Summary::new(tone, headline) }]
    }
}

fn cell(value: &Option<String>) -> String {
    let value = value.as_deref().unwrap_or("unknown");
    value.char_indices().nth(MAX_VALUE_LENGTH).map_or(value.to_owned(), |(end, _)| format!("{}...", &value[..end]))
}
