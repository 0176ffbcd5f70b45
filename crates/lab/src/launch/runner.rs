//! Runs commands on one host, whichever launcher reaches it.

use std::ffi::OsString;
use std::process::Command;
use std::sync::Arc;

use crate::launch::subprocess::Subprocess;

#[derive(Clone, Debug, Default)]
pub struct RemoteRunner {
    pub name: String,
    /// The program that reaches the host, and its arguments.
    pub prefix: Vec<String>,
    /// Whether a remote shell splits the words after the prefix again.
    pub through_shell: bool,
    /// Environment variables to remove for the prefix.
    pub hidden: Vec<OsString>,
    /// Environment variables to set for the prefix.
    pub env: &'static [(&'static str, &'static str)],
    /// Phrases of the prefix's errors, each with its remedy.
    pub remedies: &'static [(&'static str, &'static str)],
    /// The srun that holds the allocation for as long as it runs.
    pub holder: Option<Arc<Subprocess>>,
}

impl RemoteRunner {
    pub fn command(&self, words: &[&str]) -> Command {
        let line = shell_words::join(words);
        let words = if self.through_shell { &[line.as_str()] } else { words };
        let mut all = self.prefix.iter().map(String::as_str).chain(words.iter().copied());
        let mut command = Command::new(all.next().unwrap_or_default());
        command.args(all).envs(self.env.iter().copied());
        for variable in &self.hidden {
            command.env_remove(variable);
        }
        command
    }

    /// The error, with its remedy if one is known.
    pub fn explain(&self, error: String) -> String {
        match self.remedies.iter().find(|(words, _)| error.contains(words)) {
            Some((_, remedy)) => format!("{} ({remedy})", error.trim_end_matches('.')),
            None => error,
        }
    }
}

pub fn owned(words: &[&str]) -> Vec<String> {
    words.iter().copied().map(str::to_owned).collect()
}

/// Whether it has only letters, digits and these marks, and could not be taken for an option.
pub fn is_plain(word: &str, marks: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || marks.contains(letter);
    !word.is_empty() && !word.starts_with('-') && word.chars().all(is_allowed)
}
