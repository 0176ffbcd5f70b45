//! Reads JSON and YAML documents leniently: a part that is missing or of the wrong type counts as empty.

use corewise_model::text::BadInput;
use serde_json::Value;

use crate::placeholders::literal;

pub fn parse(text: &str) -> Result<Value, BadInput> {
    serde_json::from_str(text).map(as_literal).map_err(|error| BadInput(format!("this is not valid JSON: {error}")))
}

pub fn parse_yaml(text: &str) -> Result<Value, BadInput> {
    let mut options = serde_saphyr::Options::default();
    // A snippet of the input could show a credential.
    options.with_snippet = false;
    options.strict_booleans = true;
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    let document = serde_saphyr::from_str_with_options(text, options);
    document.map(as_literal).map_err(|error| BadInput(format!("this YAML cannot be read: {error}")))
}

/// An escape in a string can spell a character that is reserved for placeholders.
fn as_literal(value: Value) -> Value {
    match value {
        Value::String(text) => literal(&text).into(),
        Value::Array(items) => items.into_iter().map(as_literal).collect(),
        Value::Object(members) => members.into_iter().map(|(key, value)| (literal(&key), as_literal(value))).collect(),
        other => other,
    }
}

pub trait Lenient {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn members(&self) -> impl Iterator<Item = (&str, &Value)>;
    /// A string as it is, null as nothing, and any other value as JSON.
    fn spelling(&self) -> String;
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn members(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
    }

    fn spelling(&self) -> String {
        match self {
            Self::Null => String::new(),
            Self::String(text) => text.clone(),
            other => other.to_string(),
        }
    }
}
