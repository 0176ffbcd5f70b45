//! A stack with a value for each of its settings, checked as far as it can be before anything starts.

use corewise_model::cpus::CpuList;
use corewise_model::placement::Plan;
use corewise_model::refuse;
use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, unknown};
use serde::{Deserialize, Serialize};

use crate::render::{self, Ports};
use crate::scratch::Folders;
use crate::setting::Kind;
use crate::{Preset, Stack, template};

/// All that it takes to start a stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    stack: Stack,
    settings: Settings,
    cpus: CpuList,
    /// What the settings were made from.
    pub(crate) given: Settings,
    pub(crate) preset: Preset,
}

impl Stack {
    /// The stack as `plan` lays it out.
    pub fn place(&self, given: &Settings, preset: Preset, plan: &Plan) -> Result<Description, BadInput> {
        self.describe(given, preset, &plan.server)
    }

    /// Gives each setting its value from `given`, the preset or its default. `given` holds this stack's keys only.
    pub fn describe(&self, given: &Settings, preset: Preset, cpus: &CpuList) -> Result<Description, BadInput> {
        let declared = &self.profile.settings;
        if let Some(key) = given.keys().find(|key| !declared.contains_key(*key)) {
            return Err(unknown(&format!("{} setting", self.name), key, declared.keys().map(String::as_str)));
        }
        let settings = self.settle(given, preset, cpus)?;
        let description =
            Description { stack: self.clone(), settings, cpus: cpus.clone(), given: given.clone(), preset };
        // A rehearsal finds the faults in templates and the missing programs while nothing has started.
        description.render(&Folders::imagined(description.folders()), &mut Ports::Imagined)?;
        description.suggestions()?;
        Ok(description)
    }

    /// A default may use other settings, so one that cannot be filled in waits for the next round.
    fn settle(&self, given: &Settings, preset: Preset, cpus: &CpuList) -> Result<Settings, BadInput> {
        let (preset, mut known) = (self.profile.presets.get(&preset), render::facts(cpus));
        let mut settings = Settings::new();
        loop {
            let (before, mut waiting) = (settings.len(), None);
            for (name, setting) in &self.profile.settings {
                let fallback = preset.and_then(|preset| preset.get(name)).or(setting.default.as_ref());
                let typed = match (given.get(name), fallback) {
                    _ if settings.contains_key(name) => continue,
                    (Some(typed), _) => Ok(typed.clone()),
                    (None, Some(fallback)) => template::word(&fallback.0, &known),
                    (None, None) => {
                        return refuse!("the setting '{name}' has no default; give it with --set {name}=VALUE");
                    }
                };
                match typed {
                    Ok(typed) => {
                        let value = setting.read(name, &typed, cpus)?;
                        settings.insert(name.clone(), template::plain(&value));
                        known.insert(name.clone(), value);
                    }
                    Err(error) => waiting = Some(error),
                }
            }
            match waiting {
                None => return Ok(settings),
                Some(error) if settings.len() == before => return Err(error),
                Some(_) => {}
            }
        }
    }
}

impl Description {
    pub fn stack(&self) -> &Stack {
        &self.stack
    }

    /// Each of the stack's settings with its value.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The same stack in the same place, with other settings.
    pub(crate) fn with(&self, given: &Settings, preset: Preset) -> Result<Self, BadInput> {
        self.stack.describe(given, preset, &self.cpus)
    }

    pub(crate) fn cpus(&self) -> &CpuList {
        &self.cpus
    }

    pub(crate) fn serves_tls(&self) -> bool {
        self.settings.get("tls").is_some_and(|value| value == "true")
    }

    /// The settings that name a folder, with their values.
    pub(crate) fn folders(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_folder = |name| self.stack.profile.settings.get(name).is_some_and(|it| it.kind == Kind::Folder);
        self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str())).filter(move |pair| is_folder(pair.0))
    }
}
