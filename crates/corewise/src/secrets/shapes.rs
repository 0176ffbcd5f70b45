//! Finds what has the shape of a secret in a server's output, wherever the server got it from.

use std::ops::Range;
use std::path::Path;

use regex::bytes::Regex;

use super::redact::{MASK, Redactor};

/// The fields of an error or a log line that say what went wrong.
const ERROR_FIELD: &str = r"(?i)^(code|errno|syscall|level|severity|msg|message|reason|detail|title|type|error_description|err|\w*(error|exception))$";
/// An error code, a constant's name, a version, an address or a time.
const TECHNICAL_VALUE: &str = r"^(E[A-Z]{3,14}|[A-Z]+(_[A-Z]+)+|v?\d+([.:TZ-]+\d+)+Z?|-\d{1,4}|None|null|undefined)$";
/// A memory address, a quantity, part of a time, an error code, or the name of a well-known technology.
const TECHNICAL_WORD: &str = r"^(0x[\da-f]+|\d+[A-Za-z]{1,3}|\d+T\d+Z?|[A-Z]{1,3}\d{3,5}|\d\d[A-Z]\d\d|(?i:python|php|http|utf|sha|base|ipv|tlsv?|ssl|u?int|float|amd|arm|aarch|sqlite|psycopg|mysql|urllib|jinja|log|slf|oauth)\d{1,3}[A-Za-z]*\d?)$";
/// A name such as `listen2` or `Http2Server`.
const IDENTIFIER: &str = r"^[A-Za-z][a-z]+([A-Z][a-z]+)*\d{1,2}([A-Z][a-z]+)*$";
const SOURCE_FILE: &str = r"\.([mc]?js|tsx?|py|rb|php|java|go|rs|cs|exs?|so|sock|conf|toml|ya?ml|json|log)$";
/// A shorter mix of letters and digits is too common to be taken for a token.
const MIN_TOKEN_BYTES: usize = 5;

fn compiled(pattern: &str) -> Option<Regex> {
    Regex::new(&format!("(?-u){pattern}")).ok()
}

fn matcher(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let regex = compiled(pattern);
    move |text| regex.as_ref().is_some_and(|regex| regex.is_match(text.as_bytes()))
}

/// For each match, the ranges of the groups that took part in it.
fn groups(pattern: &str, text: &str) -> Vec<Vec<Range<usize>>> {
    let Some(regex) = compiled(pattern) else { return Vec::new() };
    let matches = regex.captures_iter(text.as_bytes());
    matches.map(|found| found.iter().skip(1).flatten().map(|group| group.range()).collect()).collect()
}

/// Tells whether a value is a version, an address, an error code, a path on this host, or otherwise harmless.
pub fn harmless_test() -> impl Fn(&str) -> bool {
    let is_technical = matcher(TECHNICAL_VALUE);
    let is_path = |value: &str| {
        let mut folders = Path::new(value).ancestors().filter(|folder| folder.parent().is_some());
        value.starts_with('/') && folders.any(Path::exists)
    };
    move |value| is_technical(value) || is_path(value) || Redactor::default().variable(value) != MASK
}

/// Where the output has a URL's user and password, a named value that is not harmless, or a token.
pub fn secrets(output: &str) -> Vec<Range<usize>> {
    let text = |range: &Range<usize>| output.get(range.clone()).unwrap_or_default();
    let mut found = groups(r"://(?:([^\s/]+)|([^\s/:]*:[^\d\s]\S*))@", output).concat();

    let (is_harmless, is_error_field, is_port) = (harmless_test(), matcher(ERROR_FIELD), matcher("(?i)(port|pid)$"));
    let quoted = r#"(\w+)["'\]]{0,2} ?(?::|=>?) ?(?:"((?:\\.|[^"\\\n])*)"|'((?:\\.|[^'\\\n])*)')"#;
    let bare = r#"(\w+)\]?=([^\s&"'=>](?:[^\s&]*[^\s&"',;)\]}])?)"#;
    for pair in [quoted, bare].into_iter().flat_map(|pattern| groups(pattern, output)) {
        let [name, value] = [&pair[0], &pair[1]].map(text);
        let is_plain = name == value || is_error_field(name) || is_port(name) && value.parse::<u32>().is_ok();
        found.extend((!is_plain && !is_harmless(value)).then(|| pair[1].clone()));
    }

    let (is_technical, is_identifier) = (matcher(TECHNICAL_WORD), matcher(IDENTIFIER));
    for token in groups(r"(\.?)([\w+-]+)(\.\w|\()?", output) {
        let is_in_code = !token[0].is_empty() || token.len() > 2 || text(&token[1]).starts_with('_');
        let is_random = |part: &str| {
            let is_mixed = part.contains(|c: char| c.is_ascii_digit()) && part.contains(char::is_alphabetic);
            is_mixed && part.len() >= MIN_TOKEN_BYTES && !(is_technical(part) || is_in_code && is_identifier(part))
        };
        found.extend(text(&token[1]).split(['_', '+', '-']).any(is_random).then(|| token[1].clone()));
    }
    found
}

/// Where the output names a file that exists, or a source file.
pub fn file_paths(output: &str) -> Vec<Range<usize>> {
    let is_source = matcher(SOURCE_FILE);
    let mut paths = groups(r#"(?:^|[\s"'(]|file://)([\w.~-]*/[\w./@+-]+)"#, output).concat();
    paths.retain(|path| output.get(path.clone()).is_some_and(|path| is_source(path) || Path::new(path).exists()));
    paths
}
