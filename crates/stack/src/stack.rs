//! Finds a stack by its name or folder, and reads its profile and templates.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};

use crate::profile::Profile;

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../stacks");

const PROFILE: &str = "stack.toml";
const MOST_FILE_BYTES: u64 = 1 << 20;

/// A profile with its templates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub(crate) name: String,
    pub(crate) profile: Profile,
    pub(crate) templates: BTreeMap<String, String>,
}

impl Stack {
    /// The stacks that come with corewise.
    pub fn names() -> impl Iterator<Item = &'static str> {
        EMBEDDED.dirs().filter_map(|folder| folder.path().to_str())
    }

    /// One of [`Self::names`], or else a folder. `./nginx` is the folder.
    pub fn find(name: &str) -> Result<Self, BadInput> {
        let path = Path::new(name);
        if Self::names().any(|embedded| embedded == name) {
            return Self::load(name, path, |file| {
                Ok(EMBEDDED.get_file(file).ok_or(io::ErrorKind::NotFound)?.contents())
            });
        }
        if !name.contains('/') && !path.exists() {
            return Err(unknown("stack", name, Self::names()));
        }
        let folder = path.parent().filter(|_| path.ends_with(PROFILE)).unwrap_or(path);
        Self::load(name, folder, |file| File::open(file))
    }

    fn load<R: Read>(name: &str, folder: &Path, open: impl Fn(&Path) -> io::Result<R>) -> Result<Self, BadInput> {
        let read = |file: &str| {
            let path = folder.join(file);
            match open(&path).and_then(|file| io::read_to_string(file.take(MOST_FILE_BYTES + 1))) {
                Ok(text) if text.len() as u64 > MOST_FILE_BYTES => refuse!("{} is over 1 MiB", path.display()),
                Ok(text) => Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
                Err(error) => refuse!("cannot read {}: {error}", path.display()),
            }
        };
        let placed = |error| BadInput(format!("{}: {error}", folder.join(PROFILE).display()));
        let profile: Profile = read(PROFILE)?.parse().map_err(placed)?;
        let templates = profile.configs.iter().map(|file| Ok((file.clone(), read(file)?)));
        Ok(Self { name: name.to_owned(), templates: templates.collect::<Result<_, _>>()?, profile })
    }

    /// Its name, folder or command, as the user gave it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is, in a line.
    pub fn summary(&self) -> &str {
        &self.profile.description
    }

    /// Whether it answers `/page.php`.
    pub fn is_dynamic(&self) -> bool {
        self.profile.dynamic
    }

    /// The names of its settings, each with what it does.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.profile.settings.iter().map(|(name, setting)| (name.as_str(), setting.description.as_str()))
    }
}
