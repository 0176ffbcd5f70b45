//! The settings of a deployment that a finding's remedy may name.

use corewise_model::explain::{Adjustable, Controls};
use corewise_model::text::switch;

use crate::Description;
use crate::profile::Process;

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
        let is_passed = |key: &str| processes().flat_map(texts).any(|text| uses(text, key));
        let counts =
            |key: &&String| counts_children(key) || (COUNTING.iter().any(|end| key.ends_with(end)) && is_passed(key));
        let mut found: Vec<_> = self.settings().keys().filter(counts).filter_map(|key| self.adjustable(key)).collect();
        found.sort_by_key(|it| (!counts_children(&it.key), it.key != "workers"));
        found
    }

    fn adjustable(&self, key: &str) -> Option<Adjustable> {
        let setting = self.stack().profile.settings.get(key).filter(|setting| setting.choices.is_empty())?;
        let most = setting.range.map_or(u32::MAX.into(), |[_, most]| most.max(0).cast_unsigned());
        Some(Adjustable { key: key.to_owned(), value: self.settings().get(key)?.parse().ok()?, most })
    }
}

fn texts(process: &Process) -> impl Iterator<Item = &str> {
    process.arguments.iter().chain(process.env.values()).map(|text| text.0.as_str())
}

/// Whether a template has this variable within `{{ }}`.
fn uses(template: &str, name: &str) -> bool {
    let expressions = template.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0));
    expressions
        .flat_map(|it| it.split(|letter: char| !letter.is_alphanumeric() && letter != '_'))
        .any(|word| word == name)
}

#[cfg(test)]
mod tests {
    use corewise_model::settings::Settings;

    use crate::{Command, Preset, Stack};

    #[test]
    fn a_commands_controls_are_the_placeholders_that_it_has() {
        let controls = |line: &str, given: &[(&str, &str)]| {
            let given: Settings = given.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
            let stack = Stack::of_command(&Command { line: line.to_owned(), ..Command::default() }, &given).unwrap();
            stack.describe(&given, Preset::Tuned, &"0-2".parse().unwrap()).unwrap().controls()
        };
        assert_eq!(controls("sh --workers=2 --address {{port}}", &[]), Default::default());
        let given = [("threads", "8"), ("timeout", "8"), ("backlog", "64")];
        let found = controls("sh {{address}} {{threads}} {{workers}} {{timeout}} {{backlog}}", &given);
        let pool = Vec::from_iter(found.pools["server"].iter().map(|setting| (&*setting.key, setting.value)));
        assert_eq!(pool, [("workers", 3), ("threads", 8)]);
        assert!(found.takes_address && found.backlog.is_some_and(|backlog| backlog.value == 64));
    }
}
