//! Finds a known secret again in places whose names do not give it away.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::fields::Place;

/// How many secrets are looked for within longer texts. All are looked for as whole values.
const MAX_SEARCHED: usize = 200;
/// A shorter value is likely to be equal to a secret by chance.
const MIN_LENGTH: usize = 4;
const REPEATING_NAMES: [&str; 5] = ["confirm", "repeat", "again", "retype", "verif"];

/// Whether a value looks generated, so that meeting it twice is no coincidence.
pub fn is_opaque(value: &str) -> bool {
    value.len() >= 8 && !value.contains(' ') && (value.len() >= 20 || value.contains(|c: char| c.is_ascii_digit()))
}

/// Whether a value is what tools write for any string.
fn is_filler(value: &str) -> bool {
    ["string", "<string>"].contains(&value) || value.chars().zip("text".chars().cycle()).all(|(own, made)| own == made)
}

#[derive(Default)]
pub struct Traces {
    marks: BTreeMap<String, char>,
    /// The longest first, since one may contain another.
    searched: Vec<(String, char)>,
}

impl Traces {
    pub fn add(&mut self, secret: &str, mark: char) {
        if is_filler(secret) || self.marks.contains_key(secret) {
            return;
        }
        self.marks.insert(secret.to_owned(), mark);
        if secret.len() >= MIN_LENGTH && self.searched.len() < MAX_SEARCHED {
            self.searched.push((secret.to_owned(), mark));
            self.searched.sort_by_key(|(secret, _)| Reverse(secret.len()));
        }
    }

    /// `value` with marks in place of the secrets, if it has any.
    pub fn replace(&self, place: Place, name: &str, value: &str) -> Option<String> {
        let name_has = |parts: &[&str]| {
            let name = name.chars().take(256).collect::<String>().to_ascii_lowercase();
            parts.iter().any(|part| name.contains(part))
        };
        if let Some(mark) = self.marks.get(value) {
            // A password may be a word, as in /admin or grant_type=password.
            let is_word = value.chars().all(char::is_alphabetic);
            let is_same = match place {
                _ if is_opaque(value) => true,
                Place::Segment => value.len() >= 6 && !is_word,
                _ if is_word && name_has(&["type", "kind"]) => false,
                _ => value.len() >= MIN_LENGTH || name_has(&REPEATING_NAMES),
            };
            return is_same.then(|| mark.to_string());
        }
        let mut found = self.searched.iter().filter(|(secret, _)| value.contains(secret)).peekable();
        found.peek()?;
        let replaced = found.fold(value.to_owned(), |text, (secret, mark)| replace_within(&text, secret, *mark));
        (replaced != value).then_some(replaced)
    }
}

/// A secret that may be a word is replaced only where it is a value, as in `"…"`, `>…<` or `=…&`.
fn replace_within(text: &str, secret: &str, mark: char) -> String {
    let (mut replaced, mut end) = (String::new(), 0);
    for (at, _) in text.match_indices(secret) {
        let after = &text[at + secret.len()..];
        let is_value = text[..at].ends_with(['"', '\'', '>', '='])
            && (after.is_empty() || after.starts_with(['"', '\'', '<', '&', ';']))
            && !after.starts_with("\":");
        if is_value || is_opaque(secret) {
            replaced.push_str(&text[end..at]);
            replaced.push(mark);
            end = at + secret.len();
        }
    }
    replaced + &text[end..]
}
