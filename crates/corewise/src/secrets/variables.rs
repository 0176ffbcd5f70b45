//! `{{env.NAME}}`, which is filled in from the environment for sending and for the server, and is never stored.

use std::collections::BTreeMap;
use std::ffi::OsString;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use regex::bytes::{Captures, Regex};

fn placeholder() -> Result<Regex, BadInput> {
    Regex::new(r"(?i-u)\{\{\s*env\.(\w+)\s*\}\}").map_err(|error| BadInput(error.to_string()))
}

fn name(found: &Captures) -> String {
    String::from_utf8_lossy(&found[1]).into_owned()
}

/// The variables that `text` names and that are set, with their values.
pub fn named_in(text: &[u8]) -> Result<BTreeMap<String, Vec<u8>>, BadInput> {
    let with_value = |name: String| std::env::var_os(&name).map(|value| (name, OsString::into_encoded_bytes(value)));
    Ok(placeholder()?.captures_iter(text).map(|found| name(&found)).filter_map(with_value).collect())
}

/// Fills in each `{{env.NAME}}`.
pub fn expand(text: &[u8]) -> Result<Vec<u8>, BadInput> {
    let (values, mut missing) = (named_in(text)?, None);
    let filled = placeholder()?.replace_all(text, |found: &Captures| {
        values.get(&name(found)).cloned().unwrap_or_else(|| {
            missing = Some(name(found));
            Vec::new()
        })
    });
    missing.map_or(Ok(filled.into_owned()), |name| refuse!("the environment variable {name} is not set"))
}

/// Puts a word in place of each `{{env.NAME}}`, for a study that is read but not run.
pub fn blank(text: &mut String) -> Result<(), BadInput> {
    *text = String::from_utf8_lossy(&placeholder()?.replace_all(text.as_bytes(), b"env")).into_owned();
    Ok(())
}
