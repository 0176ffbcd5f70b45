//! The arguments and variables of an export's scripts that may be secret. The scripts take them from a file in the
//! user's private folder, so that the export runs on this host and can still be passed on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use corewise_stack::Invocation;
use shell_words::quote;

use super::files::{FILL_IN, Files};
use crate::output::note;
use crate::secrets::private::PrivateFolder;
use crate::secrets::redact::{MASK, Redactor};

/// The prefix of the numbered shell variables that hold the values.
const VARIABLE_PREFIX: &str = "corewise_value_";

pub struct SecretValues {
    /// The values of the study's `{{env.NAME}}`, by their names.
    filled_in: BTreeMap<String, String>,
    masked: Vec<String>,
}

impl SecretValues {
    pub fn new(filled_in: BTreeMap<String, String>) -> Self {
        Self { filled_in, masked: Vec::new() }
    }

    /// A shell line for the program. The arguments of a stack that `is_shipped` are all harmless.
    pub fn command(&mut self, run: &Invocation, is_shipped: bool, is_known: &dyn Fn(&str) -> bool) -> String {
        let mut redactor = Redactor { is_known: Some(is_known), ..Redactor::default() };
        let variables = run
            .env
            .iter()
            .map(|(name, value)| [value.clone(), redactor.variable(value)].map(|it| format!("{name}={it}")));
        // A shell cannot set a variable of any name, as env can.
        let mut words: Vec<_> =
            ["env", "--"].iter().filter(|_| !run.env.is_empty()).map(|it| [*it; 2].map(str::to_owned)).collect();
        words.extend(variables.chain([[(); 2].map(|()| run.program.display().to_string())]));
        words.extend(run.arguments.iter().cloned().zip(redactor.arguments(&run.arguments)).map(<[_; 2]>::from));
        Vec::from_iter(words.iter().map(|[word, shown]| self.word(word, if is_shipped { word } else { shown })))
            .join(" ")
    }

    fn word(&mut self, word: &str, shown: &str) -> String {
        if word == shown {
            return quote(word).into_owned();
        }
        let name = shown.strip_suffix(MASK).filter(|name| word.starts_with(name)).unwrap_or_default();
        self.masked.push(word[name.len()..].to_owned());
        let name = if name.is_empty() { name.into() } else { quote(name) };
        format!("{name}\"${{{VARIABLE_PREFIX}{}-{FILL_IN}}}\"", self.masked.len())
    }

    /// Writes the private file for the export in `folder`, has the scripts read it, and returns its path.
    pub fn store(self, files: &mut Files, folder: &Path, private: &PrivateFolder) -> Option<PathBuf> {
        let lines = self
            .masked
            .iter()
            .zip(1..)
            .map(|(value, number)| format!("{VARIABLE_PREFIX}{number}={}\n", self.assigned(value)));
        let text = Some(String::from_iter(lines)).filter(|text| !text.is_empty())?;
        let name = format!("export-{:08x}.sh", crc32fast::hash(folder.as_os_str().as_encoded_bytes()));
        let path = private
            .save(&name, &text)
            .inspect_err(|error| note(&format!("Cannot store the export's values: {error}")))
            .ok()?;
        let reading = format!("\nif [ -r {0} ]; then . {0}; fi\n", quote(&path.to_string_lossy()));
        for script in
            files.values_mut().filter(|text| text.starts_with("#!/bin/sh\n") && text.contains(VARIABLE_PREFIX))
        {
            *script = script.replacen('\n', &reading, 1);
        }
        Some(path)
    }

    /// A value as a shell word. What came from the environment is taken from there again, and so is never stored.
    fn assigned(&self, value: &str) -> String {
        let found = self.filled_in.iter().filter(|(_, filled)| !filled.is_empty() && value.contains(*filled));
        match found.max_by_key(|(_, filled)| filled.len()) {
            Some((name, filled)) => {
                Vec::from_iter(value.split(filled).map(|part| self.assigned(part))).join(&format!("\"${{{name}:?}}\""))
            }
            None => quote(value).into_owned(),
        }
    }
}
