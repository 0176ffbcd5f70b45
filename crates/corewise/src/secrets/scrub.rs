//! Finds the values that may be secret in text that corewise did not make from redacted values: a server's output,
//! rendered configs and error messages.

use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use corewise_model::answer::Problem;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::redact::{MASK, Redactor};

/// Output is masked where it shares this many consecutive bytes with a value, since a server may print any part of one.
const SHARED_BYTES: usize = 6;
/// A shorter word within a value is too common to be masked on its own.
const MIN_WORD_BYTES: usize = 4;
/// A shorter text could be a word of corewise's own message, unless it is quoted.
const DISTINCTIVE_BYTES: usize = 8;
/// Variables that describe the session, and that servers' messages often repeat.
const PLAIN_VARIABLES: [&str; 7] = ["HOSTNAME", "LANG", "LC_ALL", "LOGNAME", "PATH", "TERM", "USER"];

#[derive(Clone, Default)]
pub struct Secrets {
    /// Each value that is sent or is given to the server, and is not known to be harmless.
    pub values: Vec<Vec<u8>>,
    /// The values that are settings, and so may appear in configs.
    pub settings: Vec<String>,
    /// The values that may have been filled in within a path.
    pub in_paths: Vec<Vec<u8>>,
    /// What the user has typed, with the form in which it is shown.
    pub shown_as: Vec<(String, String)>,
    /// Whether requests hold further values, which are too many to list or are not known beforehand.
    pub has_unlisted: bool,
}

impl Secrets {
    /// Masks values in one of corewise's own messages, which may quote what the user has typed.
    pub fn in_message(&self, message: &str) -> String {
        let mut pairs: Vec<_> = self.shown_as.iter().filter(|(typed, _)| message.contains(typed)).collect();
        pairs.sort_by_key(|(typed, _)| std::cmp::Reverse(typed.len()));
        let mut message = message.to_owned();
        for (typed, shown) in pairs.into_iter().filter(|(typed, _)| typed.len() >= DISTINCTIVE_BYTES) {
            message = message.replace(typed, shown);
        }
        let values = self.values.iter().filter_map(|value| str::from_utf8(value).ok());
        for value in values.filter(|value| !value.is_empty()) {
            let is_no_word = value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
            if is_no_word && value.len() >= SHARED_BYTES {
                message = message.replace(value, MASK);
            }
            for (quoted, quote) in [(format!("'{value}'"), '\''), (format!("{value:?}"), '"')] {
                message = message.replace(&quoted, &format!("{quote}{MASK}{quote}"));
            }
        }
        message
    }

    pub fn in_problem(&self, Problem { code, message }: Problem) -> Problem {
        code.because(self.in_message(&message))
    }

    /// Masks values in the method and path of a request that was sent.
    pub fn in_request(&self, request: &str) -> String {
        let filled_in = Self { values: self.in_paths.clone(), ..Self::default() };
        self.in_message(&filled_in.in_output(&Redactor::default().url(request)))
    }

    pub fn in_config(&self, config: &str) -> String {
        let mut marks = Marks::new(config);
        self.settings.iter().for_each(|value| marks.whole(value.as_bytes()));
        marks.masked()
    }

    /// Masks each value in what a server has written: whole or in part, in any case, and encoded or decoded.
    pub fn in_output(&self, output: &str) -> String {
        let mut marks = Marks::new(output);
        let (mut windows, mut words) = (marks.windows(), marks.words());
        for value in self.values.iter().collect::<HashSet<_>>() {
            let literal_parts = String::from_utf8_lossy(value);
            for form in without_placeholders(&literal_parts).flat_map(|part| forms(part.trim().as_bytes())) {
                let form = form.to_ascii_lowercase();
                if form.len() < SHARED_BYTES {
                    marks.whole(&form);
                }
                let shared = form.windows(SHARED_BYTES).filter_map(|window| windows.remove(window)).flatten();
                shared.for_each(|at| marks.mark(at, SHARED_BYTES));
                let own_words = form.split(|byte| !is_in_word(*byte)).filter(|word| word.len() >= MIN_WORD_BYTES);
                own_words.filter_map(|word| words.remove(word)).flatten().for_each(|at| marks.mark(at, 1));
            }
        }
        // A server inherits these too, and may print them all as it fails.
        for (_, value) in std::env::vars_os().filter(|(name, _)| PLAIN_VARIABLES.iter().all(|plain| name != plain)) {
            if value.len() >= DISTINCTIVE_BYTES && !std::path::Path::new(&value).exists() {
                marks.whole(value.as_encoded_bytes());
            }
        }
        marks.masked()
    }
}

/// The text around each `{{name}}`.
fn without_placeholders(text: &str) -> impl Iterator<Item = &str> {
    text.split("{{").map(|part| match part.split_once("}}") {
        Some((name, rest)) if name.trim().chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c)) => rest,
        _ => part,
    })
}

/// The ways in which a value travels, or in which a server decodes or logs it.
fn forms(value: &[u8]) -> Vec<Vec<u8>> {
    let decoded: Vec<_> = percent_decode(value).collect();
    let mut plain = vec![decoded.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect(), decoded];
    let base64_words = value.split(|&byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(&byte));
    let texts = base64_words.filter_map(|word| BASE64_STANDARD_NO_PAD.decode(word).ok());
    plain.extend(texts.filter(|text| text.len() >= MIN_WORD_BYTES && str::from_utf8(text).is_ok()));
    plain.extend(serde_json::from_slice::<serde_json::Value>(value).map(|json| json.to_string().into_bytes()));
    plain.push(value.to_vec());
    plain.dedup();
    let encoded = |bytes: &Vec<u8>| {
        let text = String::from_utf8_lossy(bytes);
        let escaped = [
            percent_encode(bytes, NON_ALPHANUMERIC).to_string(),
            url::form_urlencoded::byte_serialize(bytes).collect(),
            text.escape_debug().to_string(),
            bytes.escape_ascii().to_string(),
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"),
        ];
        // Within a longer text, base64 can begin at any of three bytes.
        let base64 = (0..3).filter_map(|skipped| bytes.get(skipped..)).map(|rest| BASE64_STANDARD_NO_PAD.encode(rest));
        let base64 = base64.filter(|text| text.len() >= SHARED_BYTES);
        Vec::from_iter(escaped.into_iter().chain(base64).map(String::into_bytes).filter(|form| form != bytes))
    };
    plain.iter().flat_map(encoded).chain(plain.iter().cloned()).collect()
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii()
}

/// A text, and which of its bytes are to be masked.
struct Marks<'a> {
    text: &'a str,
    lowercase: Vec<u8>,
    marked: Vec<bool>,
}

impl<'a> Marks<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, lowercase: text.as_bytes().to_ascii_lowercase(), marked: vec![false; text.len()] }
    }

    /// Where each window of [`SHARED_BYTES`] begins. Those that are half spaces are left out.
    fn windows(&self) -> HashMap<Vec<u8>, Vec<usize>> {
        let mut places = HashMap::<_, Vec<_>>::new();
        for (at, window) in self.lowercase.windows(SHARED_BYTES).enumerate() {
            if window.iter().filter(|byte| byte.is_ascii_whitespace()).count() < SHARED_BYTES / 2 {
                places.entry(window.to_vec()).or_default().push(at);
            }
        }
        places
    }

    /// Where each word begins.
    fn words(&self) -> HashMap<Vec<u8>, Vec<usize>> {
        let (mut places, mut at) = (HashMap::<_, Vec<_>>::new(), 0);
        for word in self.lowercase.split(|byte| !is_in_word(*byte)) {
            places.entry(word.to_vec()).or_default().push(at);
            at += word.len() + 1;
        }
        places
    }

    /// Marks these bytes, and the rest of any word that they begin or end in.
    fn mark(&mut self, at: usize, length: usize) {
        let (text, end) = (&self.lowercase, at + length);
        let before = text[..=at].iter().rev().take_while(|byte| is_in_word(**byte)).count().saturating_sub(1);
        let after = text[end - 1..].iter().take_while(|byte| is_in_word(**byte)).count().saturating_sub(1);
        self.marked[at - before..end + after].fill(true);
    }

    /// Marks a value wherever it occurs. A very short one counts only where it is not part of a word.
    fn whole(&mut self, value: &[u8]) {
        let is_edge =
            |at: Option<usize>| at.and_then(|at| self.lowercase.get(at)).is_none_or(|byte| !is_in_word(*byte));
        let occurs_at = |&at: &usize| {
            self.lowercase[at..].get(..value.len()).is_some_and(|found| found.eq_ignore_ascii_case(value))
                && (value.len() >= MIN_WORD_BYTES || is_edge(at.checked_sub(1)) && is_edge(Some(at + value.len())))
        };
        if value.iter().any(|byte| is_in_word(*byte)) || value.len() >= MIN_WORD_BYTES {
            Vec::from_iter((0..self.text.len()).filter(occurs_at))
                .into_iter()
                .for_each(|at| self.mark(at, value.len()));
        }
    }

    fn masked(self) -> String {
        let mut masked = String::new();
        for (at, character) in self.text.char_indices() {
            match self.marked[at] {
                true if at > 0 && self.marked[at - 1] => {}
                true => masked.push_str(MASK),
                false => masked.push(character),
            }
        }
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_in_output_in_each_of_its_forms() {
        for (value, printed) in [
            ("Bearer t0ken-abc", "T0KEN"),
            ("user=ann&pw=p%40%24%24w%21rd", "p@$$w!rd"),
            ("p@$$w!rd", "p%40%24%24w%21rd"),
            ("a\"b\\c!", "a\\\"b\\\\c!"),
            (r#"{"pw": "gr\u00fc\u00dfe"}"#, "grüße"),
            ("ann:swordfish", "YW5uOnN3b3JkZmlzaA"),
            ("swordfish", "YW5uOnN3b3JkZmlzaA"),
            ("Basic YW5uOnN3b3JkZmlzaA==", "swordfish"),
            ("0123456789abcdef", "0123456"),
            ("{\"pin\":4711}", "4711"),
            ("x7", "x7"),
        ] {
            let secrets = Secrets { values: vec![value.into()], ..Secrets::default() };
            assert_eq!(
                secrets.in_output(&format!("refused [{printed}] at line 70")),
                "refused [*****] at line 70",
                "{value}"
            );
        }
    }

    #[test]
    fn a_message_loses_what_it_quotes_and_keeps_its_own_words() {
        let shown_as = vec![("/up?key=abc".into(), "/up?key=*****".into()), ("server".into(), MASK.into())];
        let secrets = Secrets { values: vec!["server".into(), "a\"b".into()], shown_as, ..Secrets::default() };
        assert_eq!(
            secrets.in_message(r#"the server: GET /up?key=abc, 'server', "a\"b""#),
            r#"the server: GET /up?key=*****, '*****', "*****""#
        );
    }
}
