//! Finds installed programs and modules, or names the package that has them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use corewise_model::refuse;
use corewise_model::text::BadInput;

/// Servers live here, and Debian leaves these folders out of an ordinary user's PATH.
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/sbin:/sbin";

/// The path found for each program name and file pattern.
pub type ProgramPaths = BTreeMap<String, PathBuf>;

/// Finds programs on this host, or looks them up in another host's results.
#[derive(Debug, Default)]
pub struct ProgramFinder {
    is_elsewhere: bool,
    found: Mutex<ProgramPaths>,
}

impl ProgramFinder {
    /// A finder for the host that reported `elsewhere`, or for this host if that is None.
    pub fn new(elsewhere: Option<ProgramPaths>) -> Self {
        Self { is_elsewhere: elsewhere.is_some(), found: elsewhere.unwrap_or_default().into() }
    }

    pub fn program(
        &self,
        name: &str,
        package: Option<&str>,
        env: &BTreeMap<String, String>,
    ) -> Result<PathBuf, BadInput> {
        self.find(name, || program(name, package, env))
    }

    /// The first file that matches a pattern such as `/usr/lib/php/*/memcached.so`.
    pub fn file(&self, pattern: &str, package: &str) -> Result<PathBuf, BadInput> {
        self.find(pattern, || file(pattern, package))
    }

    pub fn found(&self) -> ProgramPaths {
        self.found.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn find(&self, name: &str, search: impl FnOnce() -> Result<PathBuf, BadInput>) -> Result<PathBuf, BadInput> {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_elsewhere {
            // The other host reports a missing program itself.
            return Ok(found.get(name).cloned().unwrap_or_else(|| name.into()));
        }
        search().inspect(|path| drop(found.insert(name.to_owned(), path.clone())))
    }
}

fn program(name: &str, package: Option<&str>, env: &BTreeMap<String, String>) -> Result<PathBuf, BadInput> {
    let mut path = env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH")).unwrap_or_default();
    path.push(if path.is_empty() { SYSTEM_PATH.to_owned() } else { format!(":{SYSTEM_PATH}") });
    which::which_in(name, Some(&path), std::env::current_dir().unwrap_or_default()).or_else(|_| match package {
        Some(package) => newest_version(name, &path).ok_or_else(|| missing(name, package)),
        None if name.contains('/') => refuse!("{name} does not exist or is not executable"),
        None if Path::new(name).is_file() => {
            refuse!("there is no program '{name}' on the PATH; for the one in this folder, write ./{name}")
        }
        None => refuse!("there is no program '{name}' on the PATH"),
    })
}

/// Packages put the version into some programs' names, as in `php-fpm8.2`.
fn newest_version(name: &str, path: &OsStr) -> Option<PathBuf> {
    let versioned = |entry: fs::DirEntry| {
        let parts = entry.file_name().to_str()?.strip_prefix(name)?.split('.').map(|part| part.parse().ok()).collect();
        Option::<Vec<u32>>::zip(parts, which::which(entry.path()).ok())
    };
    let entries = std::env::split_paths(path).flat_map(fs::read_dir).flatten().flatten();
    entries.filter_map(versioned).max().map(|(_, program)| program)
}

fn file(pattern: &str, package: &str) -> Result<PathBuf, BadInput> {
    let matches = glob::glob(pattern).map_err(|error| BadInput(format!("'{pattern}': {error}")))?;
    matches.flatten().next().ok_or_else(|| missing(pattern, package))
}

fn missing(what: &str, package: &str) -> BadInput {
    BadInput(format!("{what} is not installed; on Debian or Ubuntu: sudo apt install {package}"))
}
