//! A stack with a value for each of its settings and a placement for each of its parts.

use corewise_model::deployment::CpuQuota;
use corewise_model::placement::PlacementPlan;
use corewise_model::settings::Settings;
use corewise_model::text::BadInput;
use serde::{Deserialize, Serialize};

use crate::assignment::HostAssignment;
use crate::containers::ContainerDeployment;
use crate::part::{PartRole, StackPart};
use crate::setting::SettingType;
use crate::{Preset, Stack};

/// Everything needed to start a stack. It is plain data, and can be sent to an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResolvedStack {
    pub(crate) stack: Stack,
    pub(crate) settings: Settings,
    pub(crate) plan: PlacementPlan,
    pub(crate) parts: Vec<StackPart>,
    /// The user's settings, from which `settings` was resolved together with `preset`.
    pub(crate) given: Settings,
    pub(crate) preset: Preset,
    pub(crate) assignment: HostAssignment,
    /// Whether language runtimes get the options that the profiler needs, which slow them.
    pub(crate) has_profiling_options: bool,
    pub(crate) containers: Option<Box<ContainerDeployment>>,
}

impl ResolvedStack {
    pub fn stack(&self) -> &Stack {
        &self.stack
    }

    /// The value of each setting. With several replicas, it is the first replica's.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// None if its tiers are processes.
    pub fn containers(&self) -> Option<&ContainerDeployment> {
        self.containers.as_deref()
    }

    /// Gives a CPU quota to the containers that get the load. One for processes is a host setting, and is not made here.
    pub fn limit_containers(&mut self, quota: CpuQuota) -> Result<(), BadInput> {
        let Some(containers) = &mut self.containers else { return Ok(()) };
        containers.limit_cpus(quota)?;
        self.settings = containers.settings();
        Ok(())
    }

    pub fn add_profiling_options(&mut self) {
        self.has_profiling_options = true;
    }

    pub(crate) fn replicas(&self) -> impl Iterator<Item = &StackPart> {
        self.parts.iter().filter(|part| part.role != PartRole::Shared)
    }

    pub(crate) fn serves_tls(&self) -> bool {
        self.settings.get("tls").is_some_and(|value| value == "true")
    }

    /// The settings of type `folder`, with their values. A value is empty on a host that does not use the folder.
    pub(crate) fn folders(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_for_others = |name: &str| {
            let users = self.stack.profile.processes.iter().filter(|process| process.mentions(name));
            users.clone().next().is_some() && !users.into_iter().any(|process| self.assignment.runs(process))
        };
        let folders = self.settings.iter().filter(|(name, _)| self.kind_of(name) == Some(SettingType::Folder));
        folders.map(move |(name, value)| (name.as_str(), if is_for_others(name) { "" } else { value }))
    }

    pub(crate) fn kind_of(&self, name: &str) -> Option<SettingType> {
        self.stack.profile.settings.get(name).map(|setting| setting.kind)
    }
}
