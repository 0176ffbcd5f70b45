//! The pieces that log lines are made of: words, quoted strings, escapes and request lines.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memrchr};

/// Takes the next word, and the spaces before it.
pub fn word<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let text = rest.trim_ascii_start();
    let (word, after) = text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()));
    *rest = after;
    word
}

/// Takes the next string in double quotes, still escaped. One that the line's end cuts short counts as it stands.
pub fn quoted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let text = rest.trim_ascii_start().strip_prefix(b"\"")?;
    let closes = |&at: &usize| text.get(at + 1).is_none_or(u8::is_ascii_whitespace) && !is_escaped(text, at);
    let end = memchr_iter(b'"', text).find(closes).unwrap_or(text.len());
    *rest = text.get(end + 1..).unwrap_or_default();
    Some(&text[..end])
}

pub fn is_escaped(text: &[u8], at: usize) -> bool {
    text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// Logs write `-` for a value that is missing.
pub fn stated(value: &[u8]) -> Option<&[u8]> {
    Some(value).filter(|value| !matches!(value, [] | [b'-']))
}

/// Undoes the backslashes of nginx and Apache.
pub fn unescape(text: &[u8]) -> Cow<'_, [u8]> {
    if memchr(b'\\', text).is_none() {
        return Cow::Borrowed(text);
    }
    let hex = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits.get(..2)?).ok()?, 16).ok();
    let (mut plain, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some(&first) = rest.first() {
        let (byte, length) = match rest {
            [b'\\', b'x', digits @ ..] => hex(digits).map_or((first, 1), |byte| (byte, 4)),
            [b'\\', b'u', b'0', b'0', digits @ ..] => hex(digits).map_or((first, 1), |byte| (byte, 6)),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (*byte, 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            _ => (first, 1),
        };
        plain.push(byte);
        rest = &rest[length..];
    }
    Cow::Owned(plain)
}

/// The method and target of a request line, which may lack its protocol or have spaces in its target.
pub fn method_and_target(mut line: &[u8]) -> (&[u8], &[u8]) {
    let method = word(&mut line);
    let line = line.trim_ascii_end();
    let protocol = memrchr(b' ', line).filter(|&at| line[at + 1..].starts_with(b"HTTP/"));
    let target = line[..protocol.unwrap_or(line.len())].trim_ascii();
    // Without a protocol, only a path tells a request from what a scanner sent.
    (method, if protocol.is_some() || target.starts_with(b"/") { target } else { b"" })
}

pub fn status(text: &[u8]) -> Option<u16> {
    corewise_http::field::decimal(text).and_then(|number| number.try_into().ok())
}
