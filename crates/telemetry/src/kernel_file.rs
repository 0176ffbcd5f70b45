//! Reads counters from the text files of /proc and /sys.

use std::path::Path;

/// The error names the file.
pub fn read(path: impl AsRef<Path>) -> Result<String, String> {
    corewise_host::files::read(&path).map_err(|error| format!("{}: {error}", path.as_ref().display()))
}

/// Parses a counter. Only integers are accepted, so that no derived value is infinite or NaN.
pub fn counter(word: &str) -> Option<f64> {
    Some(word.parse::<u64>().ok()? as f64)
}

/// The number that follows the word `key`.
pub fn number_after(text: &str, key: &str) -> Option<f64> {
    counter(text.split_whitespace().skip_while(|word| *word != key).nth(1)?)
}
