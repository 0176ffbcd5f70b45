//! Everything that a run folder holds, in memory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cpus::CpuList;
use crate::results::CommandResult;
use crate::settings::Settings;
use crate::trial::Trial;

#[derive(Clone, Debug, PartialEq)]
pub struct StoredRun {
    /// The study file as stored, with masks in place of the values that may be secret.
    pub study: String,
    pub metadata: RunMetadata,
    /// The stack's rendered configuration: file names to their text.
    pub configs: BTreeMap<String, String>,
    pub trials: Vec<Trial>,
    /// None while the run is unfinished.
    pub result: Option<CommandResult>,
}

/// Digests of a run's masked values and of the files that it read, each under the name that a message gives it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Digests {
    /// Digests of what is sent.
    pub requests: BTreeMap<String, String>,
    /// Digests of everything else.
    pub deployment: BTreeMap<String, String>,
}

impl Digests {
    /// The digest of a value that may be renewed, such as a token. It matches that of any value of about its length.
    pub fn of_length(bytes: usize) -> String {
        format!("{bytes} bytes")
    }

    fn matches(one: &str, other: &str) -> bool {
        let length = |digest: &str| digest.strip_suffix(" bytes")?.parse::<usize>().ok();
        one == other || length(one).zip(length(other)).is_some_and(|(a, b)| a.abs_diff(b) <= (a.min(b) / 2).max(32))
    }

    /// The names that both have, with different digests.
    pub fn changed_requests(&self, other: &Self) -> Vec<&str> {
        let differs = |(name, digest): &(&String, &String)| {
            other.requests.get(*name).is_some_and(|it| !Self::matches(it, digest))
        };
        self.requests.iter().filter(differs).map(|(name, _)| name.as_str()).collect()
    }

    /// The names whose digests differ in `now`, or are missing from it.
    pub fn changed_deployment(&self, now: &Self) -> Vec<&str> {
        let differs =
            |(name, digest): &(&String, &String)| now.deployment.get(*name).is_none_or(|it| !Self::matches(it, digest));
        self.deployment.iter().filter(differs).map(|(name, _)| name.as_str()).collect()
    }
}

/// What was measured, where, and with what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunMetadata {
    pub format_version: u32,
    /// The command that made the run, such as `capacity`.
    pub question: String,
    /// The heading of the reports, from `--title`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    pub started: jiff::Timestamp,
    /// The working directory of the command, which the study's relative paths start from.
    pub directory: Option<std::path::PathBuf>,
    /// The server in a few words: a URL, a stack's name or a command.
    pub target: String,
    /// The requests in a few words.
    pub workload: String,
    /// Each of the stack's settings with the value that it had.
    pub settings: Settings,
    /// The version of each program, corewise included.
    pub programs: BTreeMap<String, String>,
    pub hosts: Vec<HostMetadata>,
}

impl RunMetadata {
    /// The metadata of a command that works on files, which `target` names.
    pub fn without_trials(question: &str, target: String) -> Self {
        Self {
            format_version: crate::FORMAT_VERSION,
            question: question.to_owned(),
            title: None,
            started: jiff::Timestamp::now(),
            directory: None,
            target,
            workload: String::new(),
            settings: Settings::new(),
            programs: [("corewise".to_owned(), env!("CARGO_PKG_VERSION").to_owned())].into(),
            hosts: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostMetadata {
    pub name: String,
    pub kernel: String,
    pub cpu_model: Option<String>,
    pub packages: usize,
    pub cores: usize,
    /// The logical CPUs that corewise was allowed to use.
    pub cpus: CpuList,
    pub memory_bytes: Option<u64>,
    /// Empty if corewise did not start the server.
    pub server_cpus: CpuList,
    pub generator_cpus: CpuList,
}
