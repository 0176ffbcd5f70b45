//! Reads and writes the YAML of compose files.

use corewise_model::text::BadInput;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, BadInput> {
    let mut options = serde_saphyr::Options::default();
    // A snippet of the input could show a credential.
    options.with_snippet = false;
    options.strict_booleans = true;
    serde_saphyr::from_str_with_options(text, options).map_err(|error| BadInput(error.to_string()))
}

/// Mappings are blocks. Everything else is JSON, which every YAML reader takes to mean the same.
pub fn write(value: &Value) -> String {
    let Some(entries) = value.as_object().filter(|entries| !entries.is_empty()) else { return format!("{value}\n") };
    let entry = |(key, value): (&String, &Value)| {
        let key = if is_plain(key) { key.clone() } else { Value::from(key.as_str()).to_string() };
        match value.as_object().is_some_and(|inner| !inner.is_empty()) {
            true => write(value).split_terminator('\n').fold(format!("{key}:\n"), |all, line| all + "  " + line + "\n"),
            false => format!("{key}: {value}\n"),
        }
    };
    entries.iter().map(entry).collect()
}

/// Whether a key is text without quotes, also in YAML 1.1.
fn is_plain(key: &str) -> bool {
    key.starts_with(|first: char| first.is_ascii_alphabetic())
        && key.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter))
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*key.to_lowercase())
}

/// Calls `visit` with each string that is not a key.
pub fn each_text(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, visit)),
        Value::Object(entries) => entries.values_mut().for_each(|entry| each_text(entry, visit)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_written_reads_back_the_same() {
        let value = json!({"services": {"no": {"a: b": "x\n- y #z", "7": ["1e3", 2, null], "empty": {}, "cpus": 0.5}}});
        assert_eq!(parse::<Value>(&write(&value)).unwrap(), value);
        assert_eq!(write(&json!({"a": {"on": "1"}})), "a:\n  \"on\": \"1\"\n");
    }
}
