//! How to run a program in one place, whichever launcher led there.

use std::ffi::OsString;
use std::process::Command;
use std::sync::Arc;

use crate::launch::talk::Talk;

#[derive(Clone, Debug, Default)]
pub struct Way {
    pub name: String,
    /// The program that leads there, and its arguments.
    pub prefix: Vec<String>,
    /// Whether a shell over there splits the words after the prefix again.
    pub through_shell: bool,
    /// Variables that the prefix must not see.
    pub hidden: Vec<OsString>,
    /// Variables that the prefix gets.
    pub env: &'static [(&'static str, &'static str)],
    /// Words of the prefix's errors, each with what to do about that error.
    pub remedies: &'static [(&'static str, &'static str)],
    /// The srun that holds the place for as long as it runs.
    pub holder: Option<Arc<Talk>>,
}

impl Way {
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
