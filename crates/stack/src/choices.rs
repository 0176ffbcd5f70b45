//! The settings of a stack that are worth varying, and the values to try.

use corewise_model::refuse;
use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, unknown};

use crate::profile::StackProfile;
use crate::setting::SettingType;
use crate::{Preset, ResolvedStack, template};

/// These settings change what is measured and not how it is deployed, so `tune` must not vary them.
const PROTOCOLS: [&str; 2] = ["tls", "http2"];

/// Splits an entry of `vary` into its key and the template of its values.
pub fn parts(entry: &str) -> (&str, &str) {
    entry.split_once('=').map_or((entry.trim(), ""), |(key, values)| (key.trim(), values))
}

impl StackProfile {
    pub(crate) fn check_vary(&self) -> Result<(), BadInput> {
        for entry in &self.vary {
            let (key, _) = parts(entry);
            let Some(setting) = self.settings.get(key) else {
                return Err(unknown("setting to vary", key, self.settings.keys().map(String::as_str)));
            };
            if !entry.contains('=') {
                return refuse!("vary needs the values of '{key}' too, as in \"{key}=1,2\"");
            }
            if PROTOCOLS.contains(&key) || setting.kind == SettingType::Folder {
                return refuse!("vary cannot have '{key}', which changes what is measured; use compare --vary for it");
            }
        }
        Ok(())
    }
}

impl ResolvedStack {
    /// The settings to vary, in the profile's order, which is by likely effect. Each has two or more values, including
    /// the current one, that are valid with the other settings unchanged. Numbers are in ascending order.
    pub fn choices(&self) -> Vec<(String, Vec<String>)> {
        let suggested = self.suggestions().unwrap_or_default();
        let choice = |(key, typed): (&str, Vec<String>)| {
            let settled = |value: String| {
                let mut given = self.given.clone();
                given.insert(key.to_owned(), value);
                self.with(&given, self.preset).ok()?.settings().get(key).cloned()
            };
            let mut values = Vec::new();
            for value in typed.into_iter().filter_map(settled).chain(self.settings().get(key).cloned()) {
                if !values.contains(&value) {
                    values.push(value);
                }
            }
            values.sort_by_key(|value| value.parse::<i64>().ok());
            (values.len() > 1).then(|| (key.to_owned(), values))
        };
        suggested.into_iter().filter_map(choice).collect()
    }

    /// Each setting with the value that it has under `preset`. Those that the user gave stay as they are.
    pub fn preset_values(&self, preset: Preset) -> Settings {
        self.with(&self.given, preset).map_or_else(|_| self.settings().clone(), |other| other.settings().clone())
    }

    /// The profile's `vary` entries, rendered for these CPUs and settings.
    pub(crate) fn suggestions(&self) -> Result<Vec<(&str, Vec<String>)>, BadInput> {
        let first = self.replicas().next().map(|first| self.resolved_variables(first, &self.host_variables()));
        let variables = first.transpose()?.unwrap_or_default();
        let fill = |(key, values)| {
            let values = template::word(values, &variables)?;
            Ok((key, values.split(',').map(str::trim).filter(|value| !value.is_empty()).map(str::to_owned).collect()))
        };
        self.stack().profile.vary.iter().map(|entry| fill(parts(entry))).collect()
    }
}
