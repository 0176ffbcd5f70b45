//! Finds a stack by its name or folder, and reads its profile and files with those of the stacks that it extends.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use corewise_model::refuse;
use corewise_model::text::{BadInput, read_text_file, unknown};
use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};

use crate::containers::{ContainerOptions, ContainerStack, is_compose_file};
use crate::profile::{ProcessSpec, StackProfile};
use crate::setting::SettingType;

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../stacks");

const PROFILE: &str = "stack.toml";
/// Far more layers than any stack needs, so reaching it means a cycle.
const MAX_LAYERS: usize = 32;

/// A profile with its templates and files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub(crate) name: String,
    pub(crate) profile: StackProfile,
    /// The templates: its own by file name, and those of a stack that it extends as `STACK/FILE`.
    pub(crate) templates: BTreeMap<String, String>,
    /// The name of each config's template, by the config's file name.
    pub(crate) configs: BTreeMap<String, String>,
    pub(crate) files: BTreeMap<String, String>,
    /// The name and the text of its workload file.
    pub(crate) workload: Option<(String, String)>,
    /// Not sent to agents, which do not need it.
    #[serde(skip)]
    pub(crate) own: UserDefined,
    /// With this, its tiers are containers and its profile is empty. Agents get it resolved.
    #[serde(skip)]
    pub(crate) containers: Option<ContainerStack>,
}

/// The part of a stack that the user wrote, as opposed to what ships with corewise.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserDefined {
    /// Each file that was read, with its text.
    pub files: BTreeMap<PathBuf, String>,
    pub processes: Vec<UserProcess>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserProcess {
    /// Its program and its arguments, as templates.
    pub words: Vec<String>,
    /// The values of its environment variables, likewise.
    pub variables: Vec<String>,
}

impl UserProcess {
    pub(crate) fn of(process: &ProcessSpec) -> Self {
        let arguments =
            process.arguments.iter().chain(&process.stop_command).chain(&process.sql_client).map(|text| text.0.clone());
        let words = std::iter::once(process.program.clone()).chain(arguments).collect();
        Self { words, variables: process.env.values().map(|text| text.0.clone()).collect() }
    }
}

impl Stack {
    /// The stacks that come with corewise.
    pub fn names() -> impl Iterator<Item = &'static str> {
        EMBEDDED.dirs().filter_map(|folder| folder.path().to_str()).filter(|name| StackSource::embedded(name).is_some())
    }

    pub fn is_shipped(name: &str) -> bool {
        Self::names().any(|shipped| shipped == name)
    }

    /// One of [`Self::names`], or else a folder or a compose file. `./nginx` is the folder.
    pub fn find(name: &str) -> Result<Self, BadInput> {
        if is_compose_file(name) {
            return Self::of_containers(ContainerOptions { compose_file: Some(name.to_owned()), ..Default::default() });
        }
        let source = StackSource::find(name, Path::new(""))?;
        let mut stack = Self { name: name.to_owned(), ..Self::default() };
        stack.add(&source, "", &mut 0)?;
        let locate = |error: BadInput| error.within(source.folder.join(PROFILE).display());
        stack.profile.check_whole(&stack.configs).map_err(locate)?;
        Ok(stack)
    }

    /// A compose file or an image.
    pub fn of_containers(options: ContainerOptions) -> Result<Self, BadInput> {
        let containers = ContainerStack::new(options.clone())?;
        let files = options.compose_file.map(PathBuf::from).zip(containers.file.clone().map(|file| file.text));
        let own = UserDefined { files: files.into_iter().collect(), processes: Vec::new() };
        Ok(Self { name: containers.name(), own, containers: Some(containers), ..Self::default() })
    }

    /// Adds a profile over those that it extends. Its templates' names start with `prefix`.
    fn add(&mut self, source: &StackSource, prefix: &str, layers: &mut usize) -> Result<(), BadInput> {
        *layers += 1;
        if *layers > MAX_LAYERS {
            return refuse!("'{}' extends itself, or over {MAX_LAYERS} stacks", self.name);
        }
        let locate = |error: BadInput| error.within(source.folder.join(PROFILE).display());
        let profile: StackProfile = self.read(source, PROFILE)?.parse().map_err(locate)?;
        for base in &profile.extends {
            let found = StackSource::find(base, &source.folder).map_err(locate)?;
            self.add(&found, &format!("{}/", base.trim_end_matches('/')), layers)?;
        }
        for file in &profile.configs {
            let text = self.read(source, file)?;
            self.templates.insert(format!("{prefix}{file}"), text);
            self.configs.insert(file.clone(), format!("{prefix}{file}"));
        }
        for file in &profile.files {
            let text = self.read(source, file)?;
            self.files.insert(file.clone(), text);
        }
        if let Some(file) = &profile.workload {
            self.workload = Some((file.clone(), self.read(source, file)?));
        }
        self.own.processes.extend(profile.processes.iter().filter(|_| !source.is_embedded).map(UserProcess::of));
        self.profile.overlay(profile);
        Ok(())
    }

    fn read(&mut self, source: &StackSource, file: &str) -> Result<String, BadInput> {
        let text = source.read(file)?;
        self.own.files.extend((!source.is_embedded).then(|| (source.folder.join(file), text.clone())));
        Ok(text)
    }

    pub fn user_defined(&self) -> &UserDefined {
        &self.own
    }

    /// Whether the stack has this setting, and accepts only certain values for it.
    pub fn restricts(&self, setting: &str) -> bool {
        self.profile.settings.get(setting).is_some_and(|it| it.kind != SettingType::Text || !it.choices.is_empty())
    }

    /// Its name or folder as the user gave it, or the name of its command.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it serves `/page.php`.
    pub fn is_dynamic(&self) -> bool {
        self.profile.dynamic == Some(true)
    }

    /// The name and the text of the workload file that it comes with.
    pub fn workload(&self) -> Option<&(String, String)> {
        self.workload.as_ref()
    }

    pub fn tiers(&self) -> BTreeSet<&str> {
        self.profile.processes.iter().map(|process| process.tier.as_str()).collect()
    }

    /// The names of its settings, each with what it does.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let variables = self.containers.iter().flat_map(ContainerStack::variables).map(|name| (name, "A variable"));
        self.profile
            .settings
            .iter()
            .map(|(name, setting)| (name.as_str(), setting.description.as_str()))
            .chain(variables)
    }
}

/// Where a profile and its files are.
struct StackSource {
    folder: PathBuf,
    is_embedded: bool,
}

impl StackSource {
    fn embedded(name: &str) -> Option<Self> {
        EMBEDDED.contains(Path::new(name).join(PROFILE)).then(|| Self { folder: name.into(), is_embedded: true })
    }

    /// Finds an embedded stack, or a folder relative to `origin`.
    fn find(name: &str, origin: &Path) -> Result<Self, BadInput> {
        // A shell completes a folder's name with a slash.
        if let Some(source) = Self::embedded(name).filter(|_| !name.ends_with('/')) {
            return Ok(source);
        }
        let path = origin.join(name);
        if !name.contains('/') && !path.exists() {
            return Err(unknown("stack", name, Stack::names()));
        }
        let folder = path.parent().filter(|_| path.ends_with(PROFILE)).unwrap_or(&path);
        Ok(Self { folder: folder.to_owned(), is_embedded: false })
    }

    fn read(&self, file: &str) -> Result<String, BadInput> {
        let path = self.folder.join(file);
        let text = match EMBEDDED.get_file(&path) {
            _ if !self.is_embedded => File::open(&path).and_then(read_text_file),
            Some(embedded) => read_text_file(embedded.contents()),
            None => Err(io::ErrorKind::NotFound.into()),
        };
        text.map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())))
    }
}
