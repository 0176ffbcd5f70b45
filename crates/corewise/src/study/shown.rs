//! A study in the form in which it may be shared, and the values that this form leaves out.

use std::path::Path;

use corewise_model::settings::Settings;
use corewise_model::text::BadInput;
use corewise_stack::Stack;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::Study;
use super::target::{BUILTIN, COMMAND, SET, STACK};
use super::values::list;
use crate::secrets::redact::{MASK, Redactor, is_label};
use crate::secrets::scrub::Secrets;
use crate::secrets::variables;

/// Begins a launcher that is a command line.
const EXEC: &str = "exec:";

pub struct Redacted {
    pub study: Study,
    pub masked: Vec<Masked>,
    pub secrets: Secrets,
}

/// A text of the study that is shown otherwise than it was typed.
#[derive(Serialize, Deserialize)]
pub struct Masked {
    pub key: String,
    /// That of its entry, if the key is a table.
    pub name: String,
    pub typed: String,
    pub shown: String,
}

/// Passes each text of a study's table, after its key and the name of its entry.
pub(super) fn each_text(table: &mut Table, mut take: impl FnMut(&str, &str, &mut String)) {
    for (key, value) in table {
        let entries: Vec<(&str, &mut Value)> = match value {
            Value::Table(entries) => entries.iter_mut().map(|(name, value)| (name.as_str(), value)).collect(),
            Value::Array(list) => list.iter_mut().map(|value| ("", value)).collect(),
            value => vec![("", value)],
        };
        for (name, value) in entries {
            if let Value::String(text) = value {
                take(key, name, text);
            }
        }
    }
}

impl Study {
    /// Its relative paths count from `directory`.
    pub fn redacted(&self, directory: &Path) -> Result<Redacted, BadInput> {
        let (mut table, mut masked, stack) = (self.table()?, Vec::new(), self.stack_in(directory));
        let mut redactor = Redactor { directory: directory.to_owned(), ..Redactor::default() };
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
                "candidates" => self.shown_candidate(text, &mut redactor),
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
        let names = self.candidates.iter().map(|typed| bare(typed).to_owned()).zip(self.candidate_names(directory));
        let shown_as = names.chain(labelled).chain(masked.iter().map(|it| (it.typed.clone(), it.shown.clone())));
        let mut values: Vec<_> = redactor.masked.into_iter().chain(settings.clone()).map(String::into_bytes).collect();
        values.extend(variables::named_in(self.text()?.as_bytes())?.into_values());
        let filled_in = self.filled_in()?.into_values().map(|value| (value, MASK.to_owned()));
        let shown_as = shown_as.chain(filled_in).filter(|(typed, shown)| typed != shown).collect();
        let secrets = Secrets { values, settings, shown_as, ..Secrets::default() };
        Ok(Redacted { study: Self::from_table(table)?, masked, secrets })
    }

    /// None for another kind of target, and for a stack that cannot be read.
    pub fn stack_in(&self, directory: &Path) -> Option<Stack> {
        let name = self.stack.as_deref().or((self.url.is_none() && self.command.is_none()).then_some(BUILTIN))?;
        let folder = directory.join(name);
        Stack::find(if Stack::is_shipped(name) { name } else { folder.to_str()? }).ok()
    }

    /// Whether its target or a candidate is a stack folder.
    pub fn has_own_stack(&self) -> bool {
        let candidates = self.candidates.iter().filter_map(|candidate| candidate.strip_prefix(STACK));
        self.stack.as_deref().into_iter().chain(candidates).any(|name| !Stack::is_shipped(name))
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

    /// Each value of `--vary`, `--across` and `set:` candidates, after its key.
    fn varied(&self) -> Vec<(String, String)> {
        let values = |(key, text): &(String, String)| {
            Vec::from_iter(list(key, text).into_iter().flatten().map(|value| (key.clone(), value)))
        };
        let pairs = self.candidates.iter().filter_map(|it| it.strip_prefix(SET)).flat_map(str::split_whitespace);
        self.vary.iter().chain(&self.across).flat_map(values).chain(pairs.flat_map(super::pair)).collect()
    }

    /// What trials and results call a varied value: the value itself if it can be a label, and else its number among
    /// the values of its key.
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
    pub(super) fn labelled(&self, key: &str, label: &str) -> String {
        let index = label.strip_prefix(MASK).and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        let value = index.and_then(|index| self.varied().into_iter().filter(|(varied, _)| varied == key).nth(index));
        value.map_or(label.to_owned(), |(_, value)| value)
    }

    fn shown_candidate(&self, typed: &str, redactor: &mut Redactor) -> String {
        let labelled = |pair: &str| match pair.split_once('=') {
            Some((key, value)) => format!("{key}={}", self.label(key, value)),
            None => pair.to_owned(),
        };
        match typed.split_at(typed.len() - bare(typed).len()) {
            (COMMAND, line) => format!("{COMMAND}{}", redactor.command(line)),
            (SET, pairs) => format!("{SET}{}", Vec::from_iter(pairs.split(' ').map(labelled)).join(" ")),
            (STACK, _) => typed.to_owned(),
            _ => redactor.url(typed),
        }
    }

    /// What results call each candidate. Those that differ only in what is masked get their numbers.
    pub fn candidate_names(&self, directory: &Path) -> Vec<String> {
        let mut redactor = Redactor { directory: directory.to_owned(), ..Redactor::default() };
        let shown: Vec<_> = self.candidates.iter().map(|typed| self.shown_candidate(typed, &mut redactor)).collect();
        let name = |(index, own): (usize, &String)| {
            let is_twin = |(typed, other): (&String, &String)| other == own && *typed != self.candidates[index];
            let number = self.candidates.iter().zip(&shown).any(is_twin).then(|| format!(" (target {})", index + 1));
            bare(own).to_owned() + &number.unwrap_or_default()
        };
        shown.iter().enumerate().map(name).collect()
    }
}

/// A candidate without the word that says its kind.
fn bare(candidate: &str) -> &str {
    [STACK, COMMAND, SET].iter().find_map(|kind| candidate.strip_prefix(kind)).unwrap_or(candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_differs_only_in_masked_values_can_still_be_told_apart() {
        let text = "candidates = ['command:app {{port}} hush1', 'command:app {{port}} hush2', 'command:new {{port}}']\n\
                    vary = { db = 'sql://a:hush3@db, sql://a:hush4@db', kind = 'fast,small' }";
        let study = Study::parse(text).unwrap();
        let names = ["app {{port}} ***** (target 1)", "app {{port}} ***** (target 2)", "new {{port}}"];
        assert_eq!(study.candidate_names(Path::new("")), names);
        assert_eq!([study.label("db", "sql://a:hush4@db"), study.label("kind", "fast")], ["*****2", "fast"]);
        assert_eq!(study.labelled("db", "*****2"), "sql://a:hush4@db");
        let shown = study.redacted(Path::new("")).unwrap().study.text().unwrap();
        assert!(!shown.contains("hush") && shown.contains("fast,small"), "{shown}");
    }
}
