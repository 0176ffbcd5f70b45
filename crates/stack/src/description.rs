//! A stack with a value for each of its settings, checked as far as it can be before anything starts.

use std::collections::BTreeMap;

use corewise_model::cpus::CpuList;
use corewise_model::refuse;
use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, unknown};
use minijinja::Value;
use serde::{Deserialize, Serialize};

use crate::launch::Launch;
use crate::scratch::Folders;
use crate::template::{self, Variables};
use crate::{Preset, Stack};

/// All that it takes to start a stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    stack: Stack,
    settings: Settings,
    cpus: CpuList,
}

/// A description with every template filled in.
pub(crate) struct Rendered {
    pub configs: BTreeMap<String, String>,
    pub launches: Vec<Launch>,
}

impl Stack {
    /// Gives each setting its value from `given`, the preset or its default. `given` holds this stack's keys only.
    pub fn describe(&self, given: &Settings, preset: Preset, cpus: &CpuList) -> Result<Description, BadInput> {
        let declared = &self.profile.settings;
        if let Some(key) = given.keys().find(|key| !declared.contains_key(*key)) {
            return Err(unknown(&format!("{} setting", self.name), key, declared.keys().map(String::as_str)));
        }
        let (preset, facts) = (self.profile.presets.get(&preset), facts(cpus));
        let mut settings = Settings::new();
        for (name, setting) in declared {
            let fallback = preset.and_then(|preset| preset.get(name)).or(setting.default.as_ref());
            let typed = match (given.get(name), fallback) {
                (Some(typed), _) => typed.clone(),
                (None, Some(fallback)) => template::word(&fallback.0, &facts)?,
                (None, None) => return refuse!("the setting '{name}' has no default; give it with --set {name}=VALUE"),
            };
            settings.insert(name.clone(), template::plain(&setting.read(name, &typed)?));
        }
        let description = Description { stack: self.clone(), settings, cpus: cpus.clone() };
        // A rehearsal finds the faults in templates and the missing programs while nothing has started.
        description.render(&Folders::imagined(), &vec![1; description.ports_needed()])?;
        Ok(description)
    }
}

/// The variables that are known before the settings are, and so may be used in their defaults.
fn facts(cpus: &CpuList) -> Variables {
    let descriptors = corewise_sys::descriptors::hard_limit().min(i32::MAX as u64);
    named([("cores", cpus.len().into()), ("cpu_list", cpus.to_string().into()), ("descriptors", descriptors.into())])
}

fn named<const N: usize>(values: [(&str, Value); N]) -> Variables {
    values.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

impl Description {
    pub fn stack(&self) -> &Stack {
        &self.stack
    }

    /// Each of the stack's settings with its value.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn cpus(&self) -> &CpuList {
        &self.cpus
    }

    pub(crate) fn ports_needed(&self) -> usize {
        1 + self.stack.profile.ports.len()
    }

    /// The first of `ports` is the stack's own.
    pub(crate) fn render(&self, folders: &Folders, ports: &[u16]) -> Result<Rendered, BadInput> {
        let variables = self.variables(folders, ports)?;
        let config =
            |(name, source): (&String, &String)| Ok((name.clone(), template::config(name, source, &variables)?));
        let launch = |process| Launch::new(process, &variables);
        Ok(Rendered {
            configs: self.stack.templates.iter().map(config).collect::<Result<_, _>>()?,
            launches: self.stack.profile.processes.iter().map(launch).collect::<Result<_, _>>()?,
        })
    }

    fn variables(&self, folders: &Folders, ports: &[u16]) -> Result<Variables, BadInput> {
        let profile = &self.stack.profile;
        let others: BTreeMap<String, u16> = profile.ports.iter().cloned().zip(ports[1..].iter().copied()).collect();
        let corewise = std::env::current_exe().unwrap_or_else(|_| "corewise".into());
        let mut variables = facts(&self.cpus);
        variables.extend(named([
            ("address", format!("127.0.0.1:{}", ports[0]).into()),
            ("port", ports[0].into()),
            ("ports", others.into()),
            ("corewise", corewise.to_string_lossy().into()),
            ("scratch", folders.scratch.to_string_lossy().into()),
            ("writable", folders.writable().to_string_lossy().into()),
            ("site", folders.site.to_string_lossy().into()),
            ("user", folders.user.as_str().into()),
            ("group", folders.group.as_str().into()),
        ]));
        for (name, setting) in &profile.settings {
            let typed = self.settings.get(name).map_or("", String::as_str);
            variables.insert(name.clone(), setting.read(name, typed)?);
        }
        Ok(variables)
    }
}
