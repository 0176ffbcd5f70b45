//! Tokenises log lines: words, quoted strings, escapes and request lines.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::time::{self, ParsedTime};

/// TRACE and CONNECT are left out, as logs have those words for other things.
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// Takes the next word, and the spaces before it.
#[inline]
pub fn word<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let text = rest.trim_ascii_start();
    let (word, after) = text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()));
    *rest = after;
    word
}

/// Takes the next double-quoted string, still escaped. If its closing quote is missing, it runs to the end of the line.
#[inline]
pub fn quoted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let text = rest.trim_ascii_start().strip_prefix(b"\"")?;
    let closes = |&at: &usize| text.get(at + 1).is_none_or(u8::is_ascii_whitespace) && !is_escaped(text, at);
    let end = memchr_iter(b'"', text).find(closes).unwrap_or(text.len());
    *rest = text.get(end + 1..).unwrap_or_default();
    Some(&text[..end])
}

/// Takes the next string in double quotes, or else the next word.
pub fn field<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    quoted(rest).unwrap_or_else(|| word(rest))
}

#[inline]
pub fn is_escaped(text: &[u8], at: usize) -> bool {
    text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// The value, unless it is empty or the `-` that logs write for a missing one.
#[inline]
pub fn present(value: &[u8]) -> Option<&[u8]> {
    Some(value).filter(|value| !matches!(value, [] | [b'-']))
}

/// Decodes the backslash escapes of nginx, Apache and JSON.
pub fn unescape(text: &[u8]) -> Cow<'_, [u8]> {
    if memchr(b'\\', text).is_none() {
        return Cow::Borrowed(text);
    }
    let (mut plain, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some(&first) = rest.first() {
        if let Some((character, length)) = unicode_escape(rest) {
            plain.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            rest = &rest[length..];
            continue;
        }
        let (byte, length) = match rest {
            [b'\\', b'x', digits @ ..] => hex(digits, 2).map_or((first, 1), |byte| (byte as u8, 4)),
            [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => (*byte, 2),
            [b'\\', letter, ..] => memchr(*letter, b"btnvfr").map_or((first, 1), |at| (8 + at as u8, 2)),
            _ => (first, 1),
        };
        plain.push(byte);
        rest = &rest[length..];
    }
    Cow::Owned(plain)
}

/// The character that a leading `\u` escape, or a pair of them, stands for, and their length.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| hex(text.get(at..)?.strip_prefix(b"\\u")?, 4);
    let character = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?;
    let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
    Some((character, 6 * character.len_utf16()))
}

/// Percent-encodes a name or value of a form or a query.
pub fn form_encoded(text: &[u8]) -> String {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'*');
    percent_encode(text, ENCODED).to_string()
}

/// The number in the first `count` hexadecimal digits, at most four.
pub fn hex(digits: &[u8], count: usize) -> Option<u16> {
    digits.get(..count)?.iter().try_fold(0, |number, &digit| Some(number * 16 + char::from(digit).to_digit(16)? as u16))
}

/// The method and target of a request line, which may lack its protocol or have spaces in its target.
#[inline]
pub fn method_and_target(mut line: &[u8]) -> (&[u8], &[u8]) {
    let method = word(&mut line);
    let line = line.trim_ascii_end();
    let protocol = line.iter().rposition(|&byte| byte == b' ').filter(|&at| line[at + 1..].starts_with(b"HTTP/"));
    let target = line[..protocol.unwrap_or(line.len())].trim_ascii();
    // Without a protocol, only a leading slash distinguishes a request from a scanner's garbage.
    (method, if protocol.is_some() || target.starts_with(b"/") { target } else { b"" })
}

/// The standard method that `word` names, ignoring case.
pub fn standard_method(word: &[u8]) -> Option<&'static [u8]> {
    METHODS.iter().map(|method| method.as_bytes()).find(|method| method.eq_ignore_ascii_case(word))
}

pub fn is_count_or_dash(word: &[u8]) -> bool {
    word == b"-" || count(word).is_some()
}

/// A non-negative integer. Log pipelines may have added `.0` to it.
pub fn count(text: &[u8]) -> Option<u64> {
    corewise_http::field::decimal(text.strip_suffix(b".0").unwrap_or(text))
}

pub fn status(text: &[u8]) -> Option<u16> {
    count(text).and_then(|number| number.try_into().ok())
}

/// The first time in square brackets, with the text before and after them.
#[inline]
pub fn bracketed_time(line: &[u8]) -> Option<(&[u8], ParsedTime, &[u8])> {
    memchr_iter(b'[', line).find_map(|open| {
        let rest = &line[open + 1..];
        let close = memchr(b']', &rest[..rest.len().min(40)])?;
        Some((&line[..open], time::parse(&rest[..close])?, &rest[close + 1..]))
    })
}
