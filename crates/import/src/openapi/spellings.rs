//! Remembers how a description spells its numbers, since `01234` or `+1555` may be the example of a string.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::json;

/// The spellings by the number as JSON. `None` for a number that is spelled in several ways.
pub struct Spellings<'a>(BTreeMap<String, Option<&'a str>>);

impl<'a> Spellings<'a> {
    pub fn of(source: &'a str) -> Self {
        let words = source.split(|c: char| c.is_whitespace() || ",:[]{}".contains(c));
        let is_numeric = |word: &&str| {
            word.len() <= 64 && word.trim_start_matches(['+', '-', '.']).starts_with(|c: char| c.is_ascii_digit())
        };
        let mut spellings = BTreeMap::new();
        for word in BTreeSet::from_iter(words.filter(is_numeric)) {
            if let Ok(number @ Value::Number(_)) = json::parse(word).or_else(|_| json::parse_yaml(word)) {
                spellings.entry(number.to_string()).and_modify(|known| *known = None).or_insert(Some(word));
            }
        }
        Self(spellings)
    }

    pub fn get(&self, number: &Value) -> Option<&'a str> {
        *self.0.get(&number.to_string())?
    }
}
