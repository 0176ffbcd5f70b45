//! Reads counters from the text files of /proc and /sys.

use std::path::Path;

/// Reads a kernel file lossily, since the names of programs and files in it can be any bytes.
pub fn read(path: impl AsRef<Path>) -> Result<String, String> {
    let bytes = std::fs::read(&path).map_err(|error| format!("{}: {error}", path.as_ref().display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Parses a counter. Only integers are accepted, so that no derived value is infinite or NaN.
pub fn counter(word: &str) -> Option<f64> {
    Some(word.parse::<u64>().ok()? as f64)
}

/// The number that follows the word `key`.
pub fn number_after(text: &str, key: &str) -> Option<f64> {
    counter(text.split_whitespace().skip_while(|word| *word != key).nth(1)?)
}
