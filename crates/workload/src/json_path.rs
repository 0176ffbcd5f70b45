//! Finds values in a JSON document, without building a tree of all of it.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// The key in a path that stands for every item of a list or an object.
pub const ANY_KEY: &str = "*";

/// The values that `keys` lead to, as the document spells them. A key of `None` is [`ANY_KEY`].
pub fn find<K: AsRef<[u8]>>(document: &[u8], keys: impl Iterator<Item = Option<K>>) -> Vec<&str> {
    let document = str::from_utf8(document).unwrap_or_default().trim_start_matches('\u{feff}').trim();
    let mut keys = keys.peekable();
    // With no keys, nothing else checks that it is JSON.
    let is_json = keys.peek().is_some() || serde_json::from_str::<&RawValue>(document).is_ok();
    keys.fold(Vec::from_iter(is_json.then_some(document)), |found, key| {
        let key = key.as_ref().map(|key| String::from_utf8_lossy(key.as_ref()));
        found.into_iter().flat_map(|json| items(json, key.as_deref())).map(RawValue::get).collect()
    })
}

fn items<'a>(json: &'a str, key: Option<&str>) -> Vec<&'a RawValue> {
    let list = || serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default();
    let object = || serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default();
    match (json.starts_with('['), key) {
        (true, None) => list(),
        (true, Some(key)) => Vec::from_iter(key.parse().ok().and_then(|index: usize| list().get(index).copied())),
        (false, None) => object().into_values().collect(),
        (false, Some(key)) => Vec::from_iter(object().remove(key)),
    }
}

/// A string without its quotes and escapes, or any other value as it is spelled.
pub fn text_of(json: &str) -> Option<String> {
    if json.starts_with('"') { serde_json::from_str(json).ok() } else { Some(json.to_owned()) }
}
