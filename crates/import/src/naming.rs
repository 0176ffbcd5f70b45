//! Makes names for classes, captures and environment variables.

use std::collections::BTreeMap;

use corewise_model::classes::{ALL, EVENT_GAP, FIRST_BYTE, FIRST_EVENT, PAGE};

const MAX_NAME_LENGTH: usize = 48;

/// Classes that have a meaning of their own in results and SLOs.
const RESERVED_CLASSES: [&str; 7] = [ALL, PAGE, "embedded", "download", FIRST_BYTE, FIRST_EVENT, EVENT_GAP];

/// Latin letters with accents, and what stands for them in a name.
const PLAIN_LETTERS: &str = "àáâãäåāăą:a çćč:c ďđð:d èéêëēėęě:e ğģ:g ìíîïīįı:i ķ:k ĺļľł:l ñńņň:n òóôõöøōő:o ŕř:r \
    śşšș:s ţťț:t ùúûüūůűų:u ýÿ:y źżž:z ß:ss æ:ae œ:oe þ:th";

fn without_accents(name: &str) -> String {
    let mut plain = String::new();
    for c in name.chars().take(256).filter(|c| !('\u{300}'..='\u{36f}').contains(c)) {
        let mut letters = PLAIN_LETTERS.split(' ').filter_map(|entry| entry.split_once(':'));
        let lower = c.to_lowercase().next().filter(|_| !c.is_ascii());
        match lower.and_then(|lower| letters.find(|(accented, _)| accented.contains(lower))) {
            Some((_, letter)) if c.is_uppercase() => plain.push_str(&letter.to_ascii_uppercase()),
            Some((_, letter)) => plain.push_str(letter),
            None => plain.push(c),
        }
    }
    plain
}

/// The words of `listItems`, `X-API-Key` or `Read Items`, in lower case.
pub fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for c in name.chars().take(256) {
        if c.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        previous = c;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

pub fn snake_case(name: &str) -> String {
    let mut joined = words(&without_accents(name)).join("_");
    joined.truncate(MAX_NAME_LENGTH);
    joined.trim_end_matches('_').to_owned()
}

/// A class from a request's title, or else from its method and those parts of its path that are not ids.
pub fn class(title: &str, method: &str, path: &str) -> String {
    let mut name = snake_case(title);
    if name.is_empty() {
        let is_word = |part: &&str| !part.is_empty() && part.len() < 24 && !part.contains(|c: char| c.is_ascii_digit());
        let parts: Vec<_> = path.split('?').next().unwrap_or_default().split('/').filter(is_word).collect();
        let verb = if method == "GET" { "" } else { method };
        name = snake_case(&format!("{verb} {}", parts[parts.len().saturating_sub(3)..].join(" ")));
    }
    match name.as_str() {
        "" => "home".to_owned(),
        name if RESERVED_CLASSES.contains(&name) || !name.starts_with(char::is_alphabetic) => format!("request_{name}"),
        _ => name,
    }
}

#[derive(Default)]
pub struct UniqueNames {
    /// Each name that is taken, with the last number that was put after it.
    taken: BTreeMap<String, usize>,
}

impl UniqueNames {
    /// `wanted`, with a number after it if it is taken.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.taken.contains_key(&name) {
            let number = self.taken.entry(wanted.to_owned()).or_default();
            *number += 1;
            name = format!("{wanted}_{number}");
        }
        self.taken.insert(name.clone(), 1);
        name
    }
}
