//! Finds the values that may be secret in text that corewise did not make from redacted values: a server's output,
//! rendered configs and error messages.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use corewise_model::results::CommandError;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::redact::{MASK, Redactor};
use super::shapes;

/// Output is masked where it shares this many consecutive bytes with a value, since a server may print any part of one.
const SHARED_BYTES: usize = 6;
/// A shorter word within a value is too common to be masked on its own.
const MIN_WORD_BYTES: usize = 4;
/// A shorter text could be a word of corewise's own message, unless it is quoted.
const DISTINCTIVE_BYTES: usize = 8;
/// Variables that describe the session, and that servers' messages often repeat.
const PLAIN_VARIABLES: [&str; 7] = ["HOSTNAME", "LANG", "LC_ALL", "LOGNAME", "PATH", "TERM", "USER"];
/// Words of inherited values that are also words of ordinary error messages.
const MESSAGE_WORDS: &str = "postgres postgresql mysql redis mongodb amqp sqlite user password host port file home \
    local main test module require with from";
const MAX_ENV_FILE_BYTES: u64 = 1 << 18;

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
    /// The files that the server's command names. It may take variables from them.
    pub named_files: Vec<PathBuf>,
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

    pub fn in_error(&self, CommandError { code, message }: CommandError) -> CommandError {
        code.with_message(self.in_message(&message))
    }

    /// Masks values in the method and path of a request that was sent.
    pub fn in_request(&self, request: &str) -> String {
        let request = Redactor::default().url(request);
        let mut marks = Marks::new(&request);
        marks.any_form(&self.in_paths);
        self.in_message(&marks.masked())
    }

    pub fn in_config(&self, config: &str) -> String {
        let mut marks = Marks::new(config);
        self.settings.iter().for_each(|value| marks.whole(value.as_bytes()));
        marks.masked()
    }

    /// Masks what a server has written: the values that it was given or has inherited, and whatever looks like a secret.
    pub fn in_output(&self, output: &str) -> String {
        let (mut marks, is_harmless) = (Marks::new(output), shapes::harmless_test());
        let is_secret = |text: &&str| !is_harmless(text) && !MESSAGE_WORDS.split(' ').any(|word| word == *text);
        let mut tokens = Vec::new();
        for value in self.inherited().iter().map(String::as_str).filter(is_secret) {
            marks.whole(value.as_bytes());
            let parts = value.split(|c: char| c.is_whitespace() || ":@/=;,&?\"'".contains(c));
            for part in parts.filter(|part| part.len() >= MIN_WORD_BYTES).filter(is_secret) {
                // Parts of ordinary words would be found all over the output.
                match part.chars().all(|c| c.is_ascii_alphabetic() || "-_.".contains(c)) {
                    true => marks.whole(part.as_bytes()),
                    false => tokens.push(part.into()),
                }
            }
        }
        marks.any_form(&tokens);
        shapes::secrets(output).into_iter().for_each(|range| marks.marked[range].fill(true));
        shapes::file_paths(output).into_iter().for_each(|range| marks.marked[range].fill(false));
        marks.any_form(&self.values);
        marks.masked()
    }

    /// The values of corewise's own environment, of the named files, and of `.env*` in the working directory.
    fn inherited(&self) -> Vec<String> {
        let here = std::fs::read_dir(".").into_iter().flatten().flatten();
        let dot_env = here.filter(|file| file.file_name().as_encoded_bytes().starts_with(b".env"));
        let files = dot_env.map(|file| file.path()).chain(self.named_files.clone()).filter(|path| path.is_file());
        let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let mut variables = Vec::from_iter(std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))));
        for file in files.flat_map(std::fs::File::open) {
            let mut bytes = Vec::new();
            drop(file.take(MAX_ENV_FILE_BYTES).read_to_end(&mut bytes));
            variables.extend(str::from_utf8(&bytes).map(assignments).unwrap_or_default());
        }
        let is_plain = |name: &str, value: &str| {
            PLAIN_VARIABLES.contains(&name) || name.ends_with("PORT") && value.parse::<u16>().is_ok()
        };
        variables.into_iter().filter(|(name, value)| !is_plain(name, value)).map(|(_, value)| value).collect()
    }
}

/// The `NAME=value` lines of a file. In one that is mostly something else, such as a script, only names in capitals count.
fn assignments(text: &str) -> Vec<(String, String)> {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let assignment = |line: &str| {
        let (name, value) = line.trim_start_matches("export ").split_once('=')?;
        let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
        let is_name = name.trim().chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
        is_name.then(|| (name.to_owned(), value.to_owned()))
    };
    let mut found = Vec::from_iter(lines.clone().filter_map(assignment));
    if found.len() * 4 < lines.count() * 3 {
        found.retain(|(name, _)| !name.contains(|c: char| c.is_lowercase() || c == ' '));
    }
    found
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

    /// Marks each value: whole or in part, in any case, and encoded or decoded.
    fn any_form(&mut self, values: &[Vec<u8>]) {
        let (mut windows, mut words) = (self.windows(), self.words());
        for value in values.iter().collect::<HashSet<_>>() {
            let literal_parts = String::from_utf8_lossy(value);
            for form in without_placeholders(&literal_parts).flat_map(|part| forms(part.trim().as_bytes())) {
                let form = form.to_ascii_lowercase();
                if form.len() < SHARED_BYTES {
                    self.whole(&form);
                }
                let shared = form.windows(SHARED_BYTES).filter_map(|window| windows.remove(window)).flatten();
                shared.for_each(|at| self.mark(at, SHARED_BYTES));
                let own_words = form.split(|byte| !is_in_word(*byte)).filter(|word| word.len() >= MIN_WORD_BYTES);
                own_words.filter_map(|word| words.remove(word)).flatten().for_each(|at| self.mark(at, 1));
            }
        }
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
    fn what_looks_like_a_secret_is_masked_wherever_it_came_from() {
        for marked in [
            "cannot reach amqp://«ann:swordfish»@queue/jobs",
            "{ password: '«swordfish»', \"pin\": \"«4711»\", retries: '3' }",
            "DB_PASS=«swordfish» PORT=8080 mode=production",
            "refused «hunter2» and «ab_x9Kd0-pQ7rT2vW» for «550e8400-e29b-41d4-a716-446655440000»",
        ] {
            let shown = marked.split(['«', '»']).step_by(2).collect::<Vec<_>>().join(MASK);
            assert_eq!(Secrets::default().in_output(&marked.replace(['«', '»'], "")), shown);
        }
    }

    #[test]
    fn ordinary_errors_stay_readable() {
        let output = "Error: listen EADDRINUSE: address already in use 127.0.0.1:43117
    at Server.setupListenHandle [as _listen2] (node:net:1817:16)
    at Object.<anonymous> (/srv/shop2024/routes.js:12:5)
  code: 'EADDRINUSE', errno: -98, syscall: 'listen', address: '127.0.0.1', port: 43117
Node.js v20.11.1
Traceback (most recent call last):
  File \"/srv/venv/lib/python3.11/site-packages/psycopg2/__init__.py\", line 122, in connect
    app.run(host=\"0.0.0.0\", port=port)
KeyError: 'DATABASE_URL'
psycopg2.OperationalError: timeout after 5000ms at 2026-03-01T10:00:00.123Z, pc 0x7f3a9c001234";
        assert_eq!(Secrets::default().in_output(output), output);
    }

    #[test]
    fn the_values_of_a_named_file_of_variables_are_masked() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "# live\nexport DB='postgres://shop:sword%21fish@db/x'\npin=4711\nPORT=8080").unwrap();
        let secrets = Secrets { named_files: vec![file.path().into()], ..Secrets::default() };
        assert_eq!(secrets.in_output("postgres at 8080: sword!fish or 4711"), "postgres at 8080: ***** or *****");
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
