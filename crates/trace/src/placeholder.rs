//! Recognises what loggers and sanitisers write in place of a value that they hide.

use std::borrow::Cow;

use memchr::memmem;
use percent_encoding::percent_decode;

const PLACEHOLDER_WORDS: [&str; 10] = [
    "redacted",
    "filtered",
    "masked",
    "scrubbed",
    "sanitized",
    "censored",
    "obfuscated",
    "omitted",
    "removed",
    "hidden",
];
/// In a body, these mark a redacted value or a truncated end.
const BODY_MARKERS: [&str; 9] = [
    "[redacted]",
    "[filtered]",
    "%5bredacted%5d",
    "%5bfiltered%5d",
    "<redacted>",
    "\"redacted\"",
    "=redacted",
    "[truncated",
    "(truncated",
];

/// `REDACTED`, `[Filtered]`, `Bearer <hidden>`, `[token redacted]` or `*****`. The other words are real values too, as in
/// `?state=HIDDEN`, so they count only between marks.
fn is_placeholder(value: &[u8]) -> bool {
    let is_mark = |byte: &u8| b"[]<>(){}*".contains(byte);
    let mut words = value.trim_ascii().rsplit(|&byte| byte == b' ');
    let (last, is_short) = (words.next().unwrap_or_default(), words.count() <= 2);
    let word = last.split(is_mark).find(|word| !word.is_empty()).unwrap_or_default();
    let marks = last.iter().filter(|byte| is_mark(byte)).count();
    let is_word = word.len() + marks == last.len() && is_among_words(word);
    let is_stars = last.len() >= 3 && last.iter().all(|&byte| byte == b'*');
    is_short && (is_stars || (is_word && (marks > 0 || word.eq_ignore_ascii_case(b"redacted"))))
}

fn is_among_words(word: &[u8]) -> bool {
    PLACEHOLDER_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

/// The `name=value` pairs without those whose value is a placeholder. None if there is no placeholder.
fn real_pairs(pairs: &[u8], separator: u8) -> Option<Vec<u8>> {
    let is_real = |pair: &&[u8]| {
        let value = memchr::memchr(b'=', pair).map_or(&[][..], |at| &pair[at + 1..]);
        !is_placeholder(&Cow::from(percent_decode(value)))
    };
    let all = || pairs.split(|&byte| byte == separator);
    (!all().all(|pair| is_real(&pair))).then(|| all().filter(is_real).collect::<Vec<_>>().join(&separator))
}

/// What is left of a header's value without its placeholders, which may be nothing. None if it has none.
pub(crate) fn strip_from_header(name: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
    let cookies = is("cookie").then(|| real_pairs(value, b';')).flatten();
    // No real credential is a plain word, or only x.
    let is_blanked = |last: &[u8]| is_among_words(last) || last.iter().all(|byte| byte.eq_ignore_ascii_case(&b'x'));
    let is_credential = is("cookie") || is("authorization");
    let is_blanked = is_credential && value.trim_ascii().rsplit(|&byte| byte == b' ').next().is_some_and(is_blanked);
    cookies.or_else(|| (is_blanked || is_placeholder(value)).then(Vec::new))
}

/// A target without the parameters that are placeholders. None if it has none.
pub(crate) fn strip_from_target(target: &[u8]) -> Option<Vec<u8>> {
    let (path, query) = target.split_at(memchr::memchr(b'?', target)?);
    let kept = real_pairs(&query[1..], b'&')?;
    Some(if kept.is_empty() { path.to_vec() } else { [path, &kept].join(&b'?') })
}

/// Whether a logged body was redacted or truncated.
pub(crate) fn is_in_body(body: &[u8]) -> bool {
    let lower = body.to_ascii_lowercase();
    let is_truncated_json = matches!(body, [b'{' | b'[', .., b'.', b'.', b'.']);
    is_truncated_json
        || is_placeholder(body)
        || BODY_MARKERS.iter().any(|mark| memmem::find(&lower, mark.as_bytes()).is_some())
}
