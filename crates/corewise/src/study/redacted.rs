//! A study with masks in place of the values that may be secret, so that it can be shared.

use std::path::Path;

use corewise_model::settings::Settings;
use corewise_model::text::BadInput;
use corewise_stack::Stack;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::Study;
use super::candidate::{Candidate, CandidateKind};
use super::target::BUILTIN_STACK;
use super::values::{list, pair};
use crate::secrets::redact::{MASK, Redactor, is_label};
use crate::secrets::scrub::Secrets;
use crate::secrets::variables;

/// The prefix of a host SPEC that is a command line.
const EXEC: &str = "exec:";

pub struct Redacted {
    pub study: Study,
    pub masked: Vec<Masked>,
    pub secrets: Secrets,
}

/// A value of the study that redaction has changed.
#[derive(Serialize, Deserialize)]
pub struct Masked {
    pub key: String,
    /// The name within the table, if the key is one such as `set`.
    pub name: String,
    pub typed: String,
    pub shown: String,
}

/// Calls `visit` with each string in a study's table: its key, its name if the key is a table, and the string.
pub(super) fn each_text(table: &mut Table, mut visit: impl FnMut(&str, &str, &mut String)) {
    for (key, value) in table {
        let entries: Vec<(&str, &mut Value)> = match value {
            Value::Table(entries) => entries.iter_mut().map(|(name, value)| (name.as_str(), value)).collect(),
            Value::Array(list) => list.iter_mut().map(|value| ("", value)).collect(),
            value => vec![("", value)],
        };
        for (name, value) in entries {
            if let Value::String(text) = value {
                visit(key, name, text);
            }
        }
    }
}

impl Study {
    /// The study with every value that may be secret masked. The study's paths are relative to `directory`.
    pub fn redacted(&self, directory: &Path) -> Result<Redacted, BadInput> {
        let (mut table, mut masked, stack) = (self.table()?, Vec::new(), self.stack_in(directory));
        let mut redactor = Redactor::in_folder(directory);
        each_text(&mut table, |key, name, text| {
            let shown = match key {
                "url" | "path" | "ready" => redactor.url(text),
                "recordings" if text.contains("://") => redactor.url(text),
                "command" | "stop_command" => redactor.command(text),
                "env" => redactor.variable(text),
                "header" => redactor.header(text),
                "body" if !text.starts_with('@') => redactor.data(text),
                "set" => self.shown_setting(stack.as_ref(), name, text, &mut redactor),
                "vary" | "across" => Vec::from_iter(text.split(',').map(|value| self.label(name, value))).join(","),
                "candidates" => {
                    let candidate = Candidate::parse(text);
                    Candidate { spec: &self.shown_spec(candidate, &mut redactor), ..candidate }.to_string()
                }
                "on" | "agent" if let Some((start, line)) = text.split_once(EXEC) => {
                    format!("{start}{EXEC}{}", redactor.command(line))
                }
                _ => return,
            };
            if shown != *text {
                let typed = std::mem::replace(text, shown.clone());
                masked.push(Masked { key: key.to_owned(), name: name.to_owned(), typed, shown });
            }
        });
        let labelled = self.varied().into_iter().map(|(key, value)| (self.label(&key, &value), value));
        let labelled: Vec<_> =
            labelled.filter(|(label, value)| label != value).map(|(label, value)| (value, label)).collect();
        let mut settings: Vec<_> = masked.iter().filter(|it| it.key == "set").map(|it| it.typed.clone()).collect();
        settings.extend(labelled.iter().map(|(value, _)| value.clone()));
        let specs =
            self.target.candidates().map(|candidate| candidate.spec.to_owned()).zip(self.shown_specs(directory));
        let shown_as = specs.chain(labelled).chain(masked.iter().map(|it| (it.typed.clone(), it.shown.clone())));
        let mut values: Vec<_> = redactor.masked.into_iter().chain(settings.clone()).map(String::into_bytes).collect();
        values.extend(variables::named_in(self.text()?.as_bytes())?.into_values());
        let filled_in = self.environment_values()?.into_values().map(|value| (value, MASK.to_owned()));
        let shown_as = shown_as.chain(filled_in).filter(|(typed, shown)| typed != shown).collect();
        let secrets = Secrets { values, settings, shown_as, ..Secrets::default() };
        Ok(Redacted { study: Self::from_table(&table)?, masked, secrets })
    }

    /// The study's stack, with its folder relative to `directory`. None for another kind of target, or if it cannot be read.
    pub fn stack_in(&self, directory: &Path) -> Option<Stack> {
        let is_builtin = self.target.url.is_none() && self.target.command.is_none() && self.target.image.is_none();
        let name = self.target.stack.as_deref().or(is_builtin.then_some(BUILTIN_STACK))?;
        let folder = directory.join(name);
        Stack::find(if Stack::is_shipped(name) { name } else { folder.to_str()? }).ok()
    }

    pub fn shown_settings(&self, stack: Option<&Stack>, settings: &Settings, redactor: &mut Redactor) -> Settings {
        settings.iter().map(|(key, value)| (key.clone(), self.shown_setting(stack, key, value, redactor))).collect()
    }

    /// A setting with a type or with choices is harmless, and so are corewise's own, which have a dot in their keys.
    pub fn shown_setting(&self, stack: Option<&Stack>, key: &str, value: &str, redactor: &mut Redactor) -> String {
        match key.contains('.') || stack.is_some_and(|stack| stack.restricts(key)) {
            true => value.to_owned(),
            false if self.varied().iter().any(|varied| (&*varied.0, &*varied.1) == (key, value)) => {
                self.label(key, value)
            }
            false => redactor.setting(value),
        }
    }

    /// Each key and value of `--vary`, `--across` and `set:` candidates.
    fn varied(&self) -> Vec<(String, String)> {
        let values = |(key, text): &(String, String)| {
            Vec::from_iter(list(key, text).into_iter().flatten().map(|value| (key.clone(), value)))
        };
        let specs = self.target.candidates().filter_map(|it| it.spec_of(CandidateKind::Settings));
        let pairs = specs.flat_map(str::split_whitespace).flat_map(pair);
        self.deployment.vary.iter().chain(&self.deployment.across).flat_map(values).chain(pairs).collect()
    }

    /// What trials and results call a varied value: the value itself, or if it may be secret, a mask and its number
    /// among the values of its key.
    pub fn label(&self, key: &str, value: &str) -> String {
        if key.contains('.') || is_label(value.trim()) || value.contains(MASK) {
            return value.to_owned();
        }
        let mut values = self.varied().into_iter().filter(|(varied, _)| varied == key);
        match values.position(|(_, varied)| varied == value.trim()) {
            Some(index) if Redactor::default().setting(value.trim()) == MASK => format!("{MASK}{}", index + 1),
            _ => value.to_owned(),
        }
    }

    /// The value that a trial's label stands for.
    pub(super) fn value_of_label(&self, key: &str, label: &str) -> String {
        let index = label.strip_prefix(MASK).and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        let value = index.and_then(|index| self.varied().into_iter().filter(|(varied, _)| varied == key).nth(index));
        value.map_or(label.to_owned(), |(_, value)| value)
    }

    fn shown_spec(&self, candidate: Candidate, redactor: &mut Redactor) -> String {
        let labelled = |pair: &str| match pair.split_once('=') {
            Some((key, value)) => format!("{key}={}", self.label(key, value)),
            None => pair.to_owned(),
        };
        match candidate.kind {
            CandidateKind::Command => redactor.command(candidate.spec),
            CandidateKind::Settings => Vec::from_iter(candidate.spec.split(' ').map(labelled)).join(" "),
            CandidateKind::Stack | CandidateKind::Image => candidate.spec.to_owned(),
            CandidateKind::UrlOrFolder => redactor.url(candidate.spec),
        }
    }

    /// Each candidate's spec, redacted. Those that differ only in masked values are numbered.
    fn shown_specs(&self, directory: &Path) -> Vec<String> {
        let (typed, mut redactor) = (self.target.candidates(), Redactor::in_folder(directory));
        let shown: Vec<_> = typed.clone().map(|candidate| self.shown_spec(candidate, &mut redactor)).collect();
        let both = typed.map(|candidate| candidate.spec).zip(&shown);
        let numbered = |((spec, own), number): ((&str, &String), usize)| {
            let is_ambiguous = both.clone().any(|(other_spec, other)| other == own && other_spec != spec);
            if is_ambiguous { format!("{own} (candidate {number})") } else { own.clone() }
        };
        both.clone().zip(1..).map(numbered).collect()
    }

    /// What results call each candidate: the user's name for it, or else its spec.
    pub fn candidate_names(&self, directory: &Path) -> Vec<String> {
        let both = self.target.candidates().zip(self.shown_specs(directory));
        both.map(|(candidate, spec)| candidate.name.map_or(spec, str::to_owned)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_differs_only_in_masked_values_can_still_be_told_apart() {
        let text = "candidates = ['command:app {{port}} hush1', 'command:app {{port}} hush2', 'command:new {{port}}', \
                    'v2=command:app {{port}} hush5']\n\
                    vary = { db = 'sql://a:hush3@db, sql://a:hush4@db', kind = 'fast,small' }";
        let study = Study::parse(text).unwrap();
        let names = ["app {{port}} ***** (candidate 1)", "app {{port}} ***** (candidate 2)", "new {{port}}", "v2"];
        assert_eq!(study.candidate_names(Path::new("")), names);
        assert_eq!([study.label("db", "sql://a:hush4@db"), study.label("kind", "fast")], ["*****2", "fast"]);
        assert_eq!(study.value_of_label("db", "*****2"), "sql://a:hush4@db");
        let shown = study.redacted(Path::new("")).unwrap().study.text().unwrap();
        assert!(!shown.contains("hush") && shown.contains("fast,small"), "{shown}");
    }
}
