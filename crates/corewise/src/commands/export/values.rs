//! The arguments and variables of an export's scripts that may be secret. The scripts take them from a file in the
//! user's private folder, so that the export runs on this host and can still be passed on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use corewise_stack::Invocation;
use shell_words::quote;

use super::files::FILL_IN;
use crate::output::note;
use crate::secrets::private::PrivateFolder;
use crate::secrets::redact::{MASK, Redactor};

/// The prefix of the numbered shell variables that hold the values.
const VARIABLE_PREFIX: &str = "corewise_value_";

pub struct SecretValues<'a> {
    /// The values of the study's `{{env.NAME}}`, by their names.
    filled_in: BTreeMap<String, String>,
    masked: Vec<String>,
    private: &'a PrivateFolder,
    /// The name of the file in the private folder.
    file_name: String,
}

impl<'a> SecretValues<'a> {
    /// Starts collecting the secret values of the export in `folder`.
    pub fn new(filled_in: BTreeMap<String, String>, folder: &Path, private: &'a PrivateFolder) -> Self {
        let file_name = format!("export-{:08x}.sh", crc32fast::hash(folder.as_os_str().as_encoded_bytes()));
        Self { filled_in, masked: Vec::new(), private, file_name }
    }

    /// The shell lines that start the program. The arguments of a stack that `is_shipped` are all harmless.
    pub fn command(&mut self, run: &Invocation, is_shipped: bool, is_known: &dyn Fn(&str) -> bool) -> String {
        let (mut redactor, masked_before) =
            (Redactor { is_known: Some(is_known), ..Redactor::default() }, self.masked.len());
        // Unlike a shell, env can set a variable of any name.
        let mut words = if run.env.is_empty() { Vec::new() } else { vec!["env --".to_owned()] };
        let mut word = |word: &str, shown: &str| self.word(word, if is_shipped { word } else { shown });
        for (name, value) in &run.env {
            words.push(word(&format!("{name}={value}"), &format!("{name}={}", redactor.variable(value))));
        }
        words.push(quote(&run.program.to_string_lossy()).into_owned());
        words.extend(
            run.arguments.iter().zip(redactor.arguments(&run.arguments)).map(|(typed, shown)| word(typed, &shown)),
        );
        let file =
            self.private.0.as_ref().filter(|_| self.masked.len() > masked_before).map(|it| it.join(&self.file_name));
        let read_file = file.map(|path| format!("if [ -r {0} ]; then . {0}; fi\n", quote(&path.to_string_lossy())));
        format!("{}exec {}", read_file.unwrap_or_default(), words.join(" "))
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

    /// Writes the private file, if there are any values, and returns its path.
    pub fn store(self) -> Option<PathBuf> {
        let line = |(value, number): (&String, usize)| format!("{VARIABLE_PREFIX}{number}={}\n", self.assigned(value));
        let text = Some(String::from_iter(self.masked.iter().zip(1..).map(line))).filter(|text| !text.is_empty())?;
        let saved = self.private.save(&self.file_name, &text);
        saved.inspect_err(|error| note(&format!("Cannot store the export's values: {error}"))).ok()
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
