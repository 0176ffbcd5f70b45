//! What a run folder stores of its workload: a description, and a redacted copy of the workload's file.

use std::collections::BTreeMap;

use corewise_workload::file::Format;

use crate::secrets::redact::{MASK, Redactor};

/// The name of the copy among the run's configs, for each format.
const TOML_COPY: &str = "workload.toml";
const LIST_COPY: &str = "workload.txt";
const SESSIONS_COPY: &str = "workload.wsesslog";

/// The parts of a workload's description, such as `urls.txt: GET /a`.
#[derive(Clone, Copy)]
pub struct Description<'a> {
    /// Of the workload's file or of a built-in workload. Empty if it has none.
    pub name: &'a str,
    /// Of the file and those that it names. Runs of the first release have it after the name.
    pub checksum: Option<&'a str>,
    pub requests: &'a str,
}

impl<'a> Description<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (name, requests) = text.split_once(": ").unwrap_or(("", text));
        let parts = name.strip_suffix(')').and_then(|name| name.rsplit_once(" (checksum "));
        Self { name: parts.map_or(name, |(name, _)| name), checksum: parts.map(|(_, checksum)| checksum), requests }
    }

    pub fn may_be_same(self, other: Self) -> bool {
        let has_same_checksum = self.checksum.zip(other.checksum).is_none_or(|(own, other)| own == other);
        self.name == other.name && has_same_checksum && may_be_same(self.requests, other.requests)
    }
}

/// The name and the text of the copy of a workload file.
pub fn new(format: Format, text: &str, redactor: &mut Redactor) -> (&'static str, String) {
    match format {
        Format::Toml => (TOML_COPY, redactor.workload(text)),
        Format::List => (LIST_COPY, redactor.request_lines(text)),
        Format::Sessions => (SESSIONS_COPY, redactor.request_lines(text)),
    }
}

/// Redacts a stored config by today's rules, if it is the copy of the workload's file.
pub fn redact_again(name: &str, text: &str) -> Option<String> {
    match name {
        TOML_COPY => Some(Redactor::default().workload(text)),
        LIST_COPY | SESSIONS_COPY => Some(Redactor::default().request_lines(text)),
        _ => None,
    }
}

/// The text of the workload's file among a run's configs; empty if there is none.
pub fn text_in(configs: &BTreeMap<String, String>) -> &str {
    [TOML_COPY, LIST_COPY, SESSIONS_COPY].iter().find_map(|name| configs.get(*name)).map_or("", String::as_str)
}

/// Redacts the path in a description such as `GET /a?key=b`.
pub fn redact_description(description: &str, configs: &BTreeMap<String, String>) -> String {
    let has_variable = text_in(configs).lines().any(|line| line.starts_with("path") && line.contains("env."));
    let words: Vec<_> = description.split(' ').collect();
    let shown = |(index, word): (usize, &&str)| {
        let is_method = |word: &str| !word.contains(char::is_lowercase);
        let (path, comma) = word.split_at(word.trim_end_matches(',').len());
        match path.starts_with('/') && index > 0 && is_method(words[index - 1]) {
            true if has_variable => format!("{MASK}{comma}"),
            true => Redactor::default().url(path) + comma,
            false => (*word).to_owned(),
        }
    };
    Vec::from_iter(words.iter().enumerate().map(shown)).join(" ")
}

/// Whether two redacted workload files, or two parts of descriptions, may be of one workload. The first release masked
/// other values than are masked now.
pub fn may_be_same(one: &str, other: &str) -> bool {
    let is_alike = |(one, other): (&str, &str)| {
        let is_masked = |masked: &str, line: &str| {
            masked.strip_suffix(&format!("{MASK}\"")).is_some_and(|start| line.starts_with(start))
        };
        one == other || is_masked(one, other) || is_masked(other, one)
    };
    // The file of another user's run cannot be read.
    one.is_empty()
        || other.is_empty()
        || one.lines().count() == other.lines().count() && one.lines().zip(other.lines()).all(is_alike)
}
