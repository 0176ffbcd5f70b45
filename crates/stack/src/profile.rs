//! The format of `stack.toml`. Users write these files, so a key may be added but never renamed or removed.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use corewise_model::text::{BadInput, parse_toml, unknown};
use corewise_model::{refuse, stored_as_text};
use serde::{Deserialize, Serialize};

use crate::setting::{StackSetting, TemplateText};
use crate::template;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StackProfile {
    pub format_version: u32,
    pub description: String,
    /// The stacks that it builds on. Each overrides the ones before.
    #[serde(default)]
    pub extends: Vec<String>,
    /// Whether it serves `/page.php`.
    pub dynamic: Option<bool>,
    /// A workload file beside the profile, used unless the user names another.
    pub workload: Option<String>,
    /// The templates beside the profile, each rendered into the scratch folder under the same name.
    #[serde(default)]
    pub configs: Vec<String>,
    /// Files beside the profile that are copied into the scratch folder as they are.
    #[serde(default)]
    pub files: Vec<String>,
    /// The names of further free ports, on which the tiers call each other.
    #[serde(default)]
    pub ports: Vec<String>,
    /// The names of lists of such ports, each with its length.
    #[serde(default)]
    pub port_lists: BTreeMap<String, TemplateText>,
    /// The tiers and ports of which there is one for all replicas.
    #[serde(default)]
    pub shared: Vec<String>,
    /// The tiers that can run on their own host. Each has a port, or a port list, with its name.
    #[serde(default)]
    pub movable: Vec<String>,
    #[serde(default)]
    pub processes: Vec<ProcessSpec>,
    #[serde(default)]
    pub settings: BTreeMap<String, StackSetting>,
    #[serde(default)]
    pub presets: BTreeMap<Preset, BTreeMap<String, TemplateText>>,
    /// What `tune` tries, each as `KEY=A,B,C`, where the values are a template.
    #[serde(default)]
    pub vary: Vec<String>,
}

/// One `[[processes]]` entry. Every text is a template, except `tier`, `role`, `sized_by`, `package` and `config`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProcessSpec {
    pub tier: String,
    /// What the tier does. Defaults to [`TierRole::by_tier_name`].
    pub role: Option<TierRole>,
    /// The settings that size the tier's worker pool, the process count first. By default they are inferred from
    /// `children`, `arguments` and `env`.
    #[serde(default)]
    pub sized_by: Vec<String>,
    #[serde(default)]
    pub program: String,
    /// The Debian package that has the program.
    pub package: Option<String>,
    #[serde(default)]
    pub arguments: Vec<TemplateText>,
    #[serde(default)]
    pub env: BTreeMap<String, TemplateText>,
    #[serde(default)]
    pub version_arguments: Vec<TemplateText>,
    #[serde(default)]
    pub ready: ReadinessSpec,
    /// A program and its arguments, run before the process is signalled.
    #[serde(default)]
    pub stop_command: Vec<TemplateText>,
    /// A database's client program and the arguments that connect it, through which `explain` reads its statistics.
    #[serde(default)]
    pub sql_client: Vec<TemplateText>,
    /// How many child processes it keeps, where that is fixed.
    pub children: Option<TemplateText>,
    /// The backlog that it asks for.
    pub backlog: Option<TemplateText>,
    /// How many copies run. The default is one.
    pub count: Option<TemplateText>,
    /// One of the configs, to be rendered for each copy.
    pub config: Option<String>,
    /// Which of the server's CPUs it runs on. The default is all.
    pub cpus: Option<TemplateText>,
    /// Whether it is a setup step, which must succeed before the next process starts.
    #[serde(default)]
    pub once: bool,
    /// Whether it simulates a dependency during measurements, and so is not exported.
    #[serde(default)]
    pub simulated: bool,
}

impl ProcessSpec {
    /// Whether its arguments or its environment use this variable.
    pub fn mentions(&self, name: &str) -> bool {
        self.arguments.iter().chain(self.env.values()).any(|text| text.0.contains(name))
    }
}

/// What a tier does for a request. A saturated front end is reported as `cpu_bound`, a back end as `saturated_tier`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TierRole {
    /// A load balancer, a web server or the application itself.
    Frontend,
    /// A service that the application calls, such as a database or a cache.
    Backend,
}

impl TierRole {
    /// The role of a tier whose profile, or stored run, does not give one.
    pub fn by_tier_name(tier: &str) -> Self {
        match tier {
            "server" | "web" | "php" | "app" | "balancer" | "proxy" => Self::Frontend,
            _ => Self::Backend,
        }
    }
}

/// The readiness check. By default a process is ready when the stack's port accepts a connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadinessSpec {
    pub port: Option<TemplateText>,
    /// A Unix socket to use instead of a port, unless it renders empty.
    pub socket: Option<String>,
    /// A path for which a GET must return a status under 400.
    pub path: Option<String>,
    /// Accept any status for that GET.
    pub any_status: bool,
    pub seconds: Option<u32>,
}

/// A set of values for a stack's settings, which the user's own override.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preset {
    /// The distribution's defaults.
    Stock,
    #[default]
    Tuned,
}

impl FromStr for Preset {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        match text {
            "stock" => Ok(Self::Stock),
            "tuned" => Ok(Self::Tuned),
            _ => Err(unknown("preset", text, ["stock", "tuned"])),
        }
    }
}

impl Display for Preset {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

stored_as_text!(Preset);

impl FromStr for StackProfile {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u32,
        }
        // Check the version first, since a later one may have keys that would be rejected as typos.
        let Versioned { format_version } = parse_toml(text)?;
        if format_version != FORMAT_VERSION {
            return refuse!("format_version is {format_version}, but this corewise reads only {FORMAT_VERSION}");
        }
        let profile: Self = parse_toml(text)?;
        profile.check()?;
        Ok(profile)
    }
}

impl StackProfile {
    fn check(&self) -> Result<(), BadInput> {
        let mut files = self.configs.iter().chain(&self.files).chain(&self.workload);
        if let Some(name) = files.find(|name| name.contains('/') || name.starts_with('.')) {
            return refuse!("'{name}' must be the plain name of a file beside stack.toml");
        }
        let is_certain = |socket: &String| !socket.starts_with("{%");
        if self.processes.iter().any(|it| it.ready.port.is_some() && it.ready.socket.as_ref().is_some_and(is_certain)) {
            return refuse!("a process is ready on a port or on a socket, not on both");
        }
        for (name, setting) in &self.settings {
            template::check_name(name)?;
            setting.check(name)?;
        }
        Ok(())
    }

    /// Validates the profile after it has been merged with those that it extends. The keys of `configs` are file names.
    pub fn check_whole(&self, configs: &BTreeMap<String, String>) -> Result<(), BadInput> {
        if self.processes.iter().all(|process| process.once) {
            return refuse!("it has no [[processes]] that keep running");
        }
        for process in &self.processes {
            if process.program.is_empty() {
                return refuse!("the tier '{}' has no program, and none to inherit", process.tier);
            }
            if let Some(key) = process.sized_by.iter().find(|key| !self.settings.contains_key(*key)) {
                return Err(unknown("setting in sized_by", key, self.settings.keys().map(String::as_str)));
            }
            if let Some(name) = process.config.as_ref().filter(|name| !configs.contains_key(*name)) {
                return Err(unknown("config", name, configs.keys().map(String::as_str)));
            }
        }
        let tiers = self.processes.iter().map(|process| &process.tier);
        let names = || tiers.clone().chain(&self.ports).chain(self.port_lists.keys());
        if let Some(name) = self.shared.iter().find(|shared| !names().any(|name| name == *shared)) {
            return Err(unknown("tier or port to share", name, names().map(String::as_str)));
        }
        let has_port = |tier: &String| self.ports.contains(tier) || self.port_lists.contains_key(tier);
        if let Some(name) = self.movable.iter().find(|name| !tiers.clone().any(|tier| tier == *name) || !has_port(name))
        {
            return refuse!("'{name}' is movable, so it must name both a tier and a port or a list of ports");
        }
        self.check_vary()?;
        match self.presets.values().flat_map(BTreeMap::keys).find(|key| !self.settings.contains_key(*key)) {
            Some(key) => Err(unknown("setting in a preset", key, self.settings.keys().map(String::as_str))),
            None => Ok(()),
        }
    }
}
