//! What the diagnosis is told about a deployment: the role of each tier, and the settings that a remedy may name.

use std::collections::BTreeSet;

use corewise_model::controls::{NumericSetting, ServerControls};
use corewise_model::text::parse_switch;

use crate::profile::{ProcessSpec, TierRole};
use crate::setting::SettingType;
use crate::{ContainerDeployment, ResolvedStack};

/// A setting whose name ends in one of these is taken to count workers.
const WORKER_COUNT_SUFFIXES: [&str; 4] = ["workers", "threads", "children", "processes"];

impl ResolvedStack {
    pub fn controls(&self) -> ServerControls {
        if let Some(containers) = self.containers() {
            return self.controls_of(containers);
        }
        let stack = self.stack();
        let is_on = |key| parse_switch(self.settings().get(key)?);
        let pools = stack.tiers().into_iter().map(|tier| (tier.to_owned(), self.pool_settings(tier)));
        let mut texts =
            stack.profile.processes.iter().flat_map(texts).chain(stack.templates.values().map(String::as_str));
        ServerControls {
            pools: pools.filter(|(_, settings)| !settings.is_empty()).collect(),
            backlog: self.adjustable("backlog"),
            can_add_reuseport: is_on("reuseport") == Some(false),
            can_drop_access_log: is_on("access_log") == Some(true),
            takes_address: texts.any(|text| uses(text, "address") || uses(text, "ip")),
            quota_tier: None,
        }
    }

    fn controls_of(&self, containers: &ContainerDeployment) -> ServerControls {
        let numeric = |key: String| {
            Some(NumericSetting { value: self.settings().get(&key)?.parse().ok()?, key, max: u32::MAX.into() })
        };
        let pool = |(tier, keys): (String, Vec<String>)| (tier, Vec::from_iter(keys.into_iter().filter_map(numeric)));
        ServerControls {
            pools: containers.pool_variables().into_iter().map(pool).filter(|(_, it)| !it.is_empty()).collect(),
            quota_tier: Some(containers.target.clone()),
            ..ServerControls::default()
        }
    }

    /// The tiers whose role is [`TierRole::Backend`].
    pub fn backend_tiers(&self) -> BTreeSet<String> {
        if let Some(containers) = self.containers() {
            let is_backend =
                |tier: &&str| *tier != containers.target && TierRole::by_tier_name(tier) == TierRole::Backend;
            return containers.tiers().filter(is_backend).map(str::to_owned).collect();
        }
        let role =
            |tier| self.processes_of(tier).find_map(|process| process.role).unwrap_or(TierRole::by_tier_name(tier));
        self.stack().tiers().into_iter().filter(|tier| role(tier) == TierRole::Backend).map(str::to_owned).collect()
    }

    fn processes_of(&self, tier: &str) -> impl Iterator<Item = &ProcessSpec> {
        self.stack().profile.processes.iter().filter(move |process| process.tier == tier)
    }

    /// The tier's `sized_by`. Without that: the settings in its `children`, then `workers`, then others named like it.
    fn pool_settings(&self, tier: &str) -> Vec<NumericSetting> {
        let processes = || self.processes_of(tier);
        if let Some(process) = processes().find(|process| !process.sized_by.is_empty()) {
            return process.sized_by.iter().filter_map(|key| self.adjustable(key)).collect();
        }
        let counts_children = |key: &str| processes().flat_map(|it| &it.children).any(|text| uses(&text.0, key));
        let is_passed = |key: &str| processes().flat_map(texts).flat_map(expressions).any(|it| it.trim() == key);
        let counts = |key: &&String| {
            counts_children(key) || (WORKER_COUNT_SUFFIXES.iter().any(|end| key.ends_with(end)) && is_passed(key))
        };
        let mut found: Vec<_> = self.settings().keys().filter(counts).filter_map(|key| self.adjustable(key)).collect();
        found.sort_by_key(|it| (!counts_children(&it.key), it.key != "workers"));
        found
    }

    fn adjustable(&self, key: &str) -> Option<NumericSetting> {
        let setting = self.stack().profile.settings.get(key)?;
        // The placeholders of a command are text.
        let is_numeric = matches!(setting.kind, SettingType::Integer | SettingType::Text) && setting.choices.is_empty();
        let value = self.settings().get(key).filter(|_| is_numeric)?.parse().ok()?;
        let max = setting.range.map_or(u32::MAX.into(), |[_, max]| max.max(0).cast_unsigned());
        Some(NumericSetting { key: key.to_owned(), value, max })
    }
}

fn texts(process: &ProcessSpec) -> impl Iterator<Item = &str> {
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
