//! The user's compose file, as it is written and as their compose program resolves it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, read_text_file};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::Call;
use super::compose_program::ComposeProgram;
use super::project::Project;
use super::variables::references;
use super::{dot_env, yaml};

/// A variable whose name ends in one of these is taken to count workers.
const WORKER_COUNT_SUFFIXES: [&str; 5] = ["WORKERS", "THREADS", "CHILDREN", "PROCESSES", "CONCURRENCY"];

/// Whether a value of `--stack` names a compose file.
pub fn is_compose_file(name: &str) -> bool {
    [".yaml", ".yml"].iter().any(|extension| name.to_lowercase().ends_with(extension))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComposeFile {
    /// It is absolute.
    pub path: PathBuf,
    pub text: String,
}

impl ComposeFile {
    pub fn read(name: &str) -> Result<Self, BadInput> {
        let read = || Ok(Self { path: std::path::absolute(name)?, text: File::open(name).and_then(read_text_file)? });
        read().map_err(|error: std::io::Error| BadInput(format!("cannot read {name}: {error}")))
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The file beside it that a compose program would merge into it, if it were given no file.
    pub fn override_file(&self) -> Option<PathBuf> {
        let stem = self.path.file_stem().filter(|stem| *stem == "compose" || *stem == "docker-compose")?;
        let beside = |extension| self.folder().join(stem).with_extension(extension);
        ["override.yaml", "override.yml"].map(beside).into_iter().find(|path| path.is_file())
    }

    /// The variables that it refers to, not counting whole lines of comment.
    pub fn variables(&self) -> Vec<&str> {
        let lines = self.text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mut names: Vec<_> = lines.flat_map(references).map(|reference| reference.name).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Its services before any variable is filled in. Empty if only the compose program can read them.
    pub fn written_services(&self) -> BTreeMap<String, Value> {
        #[derive(Deserialize)]
        struct Written {
            services: BTreeMap<String, Value>,
        }
        yaml::parse(&self.text).map(|Written { services }| services).unwrap_or_default()
    }

    /// The variables that count workers, where the environment, `.env` or the file plainly gives them a number. The
    /// values of other variables may be secret.
    pub fn worker_counts(&self) -> Settings {
        let all = references(&self.text);
        let count = |name: &str| {
            let mut defaults = all.iter().filter(|it| it.name == name).map(|it| it.default());
            let default = defaults.next().flatten().filter(|&first| defaults.all(|other| other == Some(first)));
            let value = dot_env::value(self.folder(), name).or(default.map(str::to_owned))?;
            Some((name.to_owned(), value.trim().parse::<u32>().ok()?.to_string()))
        };
        self.variables().into_iter().filter(|name| counts_workers(name)).filter_map(count).collect()
    }

    /// What the compose program makes of it with these variables. That starts and pulls nothing.
    pub fn resolve(&self, program: &ComposeProgram, variables: &Settings) -> Result<Project, BadInput> {
        let mut command = program.on(&self.path, self.folder());
        let text = Call::output(command.arg("config").envs(variables)).map_err(|failure| {
            let cause = if failure.output.is_empty() { failure.message } else { failure.output };
            BadInput(format!("{} cannot read it: {cause}", program.name))
        })?;
        Project::of_config(&text, program, self.folder())
    }
}

pub fn counts_workers(variable: &str) -> bool {
    WORKER_COUNT_SUFFIXES.iter().any(|suffix| variable.to_uppercase().ends_with(suffix))
}
