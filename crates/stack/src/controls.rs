//! The settings of a deployment that a finding's remedy may name.

use corewise_model::explain::{Adjustable, Controls};
use corewise_model::text::switch;

use crate::Description;
use crate::profile::Process;
use crate::setting::Kind;

/// How the names of settings end that count workers.
const COUNTING: [&str; 4] = ["workers", "threads", "children", "processes"];

impl Description {
    pub fn controls(&self) -> Controls {
        let stack = self.stack();
        let is_on = |key| switch(self.settings().get(key)?);
        let pools = stack.tiers().into_iter().map(|tier| (tier.to_owned(), self.pool_settings(tier)));
        let mut texts =
            stack.profile.processes.iter().flat_map(texts).chain(stack.templates.values().map(String::as_str));
        Controls {
            pools: pools.filter(|(_, settings)| !settings.is_empty()).collect(),
            backlog: self.adjustable("backlog"),
            can_add_reuseport: is_on("reuseport") == Some(false),
            can_drop_access_log: is_on("access_log") == Some(true),
            takes_address: texts.any(|text| uses(text, "address") || uses(text, "ip")),
        }
    }

    /// First those that the profile counts the tier's children by, then `workers`, then others with such a name.
    fn pool_settings(&self, tier: &str) -> Vec<Adjustable> {
        let processes = || self.stack().profile.processes.iter().filter(|process| process.tier == tier);
        let counts_children = |key: &str| processes().flat_map(|it| &it.children).any(|text| uses(&text.0, key));
        let is_passed = |key: &str| processes().flat_map(texts).flat_map(expressions).any(|it| it.trim() == key);
        let counts =
            |key: &&String| counts_children(key) || (COUNTING.iter().any(|end| key.ends_with(end)) && is_passed(key));
        let mut found: Vec<_> = self.settings().keys().filter(counts).filter_map(|key| self.adjustable(key)).collect();
        found.sort_by_key(|it| (!counts_children(&it.key), it.key != "workers"));
        found
    }

    fn adjustable(&self, key: &str) -> Option<Adjustable> {
        let setting = self.stack().profile.settings.get(key)?;
        // The placeholders of a command are text.
        (matches!(setting.kind, Kind::Integer | Kind::Text) && setting.choices.is_empty()).then_some(())?;
        let most = setting.range.map_or(u32::MAX.into(), |[_, most]| most.max(0).cast_unsigned());
        Some(Adjustable { key: key.to_owned(), value: self.settings().get(key)?.parse().ok()?, most })
    }
}

fn texts(process: &Process) -> impl Iterator<Item = &str> {
    process.arguments.iter().chain(process.env.values()).map(|text| text.0.as_str())
}

/// What a template has within each `{{ }}`.
fn expressions(template: &str) -> impl Iterator<Item = &str> {
    template.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0))
}

fn uses(template: &str, variable: &str) -> bool {
    let is_break = |letter: char| !letter.is_alphanumeric() && letter != '_';
    expressions(template).flat_map(|it| it.split(is_break)).any(|word| word == variable)
}
