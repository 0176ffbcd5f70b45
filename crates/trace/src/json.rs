//! Finds values in JSON without copying them.
//!
//! Logs and HAR files are often not quite JSON: they hold bytes that are no UTF-8, nginx's `\xHH`, lone surrogates,
//! and values of the wrong type. A strict parser would lose those requests.

use std::borrow::Cow;

use corewise_model::text::BadInput;

use crate::input::Input;
use crate::text::unescape;

/// Large, because a HAR entry holds the whole response body.
const MAX_VALUE_BYTES: usize = 64 << 20;

/// The raw text of one value. A missing value, or one of the wrong type, reads as empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    /// The value that `text` starts with, or none if it does not end within it.
    pub fn first(text: &'a [u8]) -> Option<Self> {
        let (mut depth, mut at) = (0_usize, 0);
        loop {
            match text.get(at)? {
                b'"' => at += string_length(&text[at..])? - 1,
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth > 0 => depth -= 1,
                _ if depth == 0 => {
                    let ends = |byte: &u8| b",:]}\"".contains(byte) || byte.is_ascii_whitespace();
                    return Some(Self(&text[..text.iter().position(ends)?.max(1)]));
                }
                _ => {}
            }
            at += 1;
            if depth == 0 {
                return Some(Self(&text[..at]));
            }
        }
    }

    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    /// The items of an array. For an object, its keys and values alternate.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut rest = if let [b'{' | b'[', inner @ ..] = self.0 { inner } else { &[] };
        std::iter::from_fn(move || {
            rest = &rest[rest.iter().position(|byte| !is_separator(byte))?..];
            let item = Self::first(rest).filter(|item| !matches!(item.0, [b']' | b'}']))?;
            rest = &rest[item.0.len()..];
            Some(item)
        })
    }

    pub fn members(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        let mut items = if self.is_object() { self } else { Self::default() }.items();
        std::iter::from_fn(move || Some((items.next()?.quoted()?, items.next()?)))
    }

    pub fn get(self, key: &str) -> Self {
        self.members().find(|(name, _)| *name == key.as_bytes()).map(|(_, value)| value).unwrap_or_default()
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    /// A string's content, or a number as it is written.
    pub fn text(self) -> Cow<'a, [u8]> {
        match self.0 {
            [b'{' | b'[', ..] | b"null" => Cow::default(),
            bare => self.quoted().map_or(Cow::Borrowed(bare), unescape),
        }
    }

    /// A non-negative integer, even if written as `200.0` or as a string. None for the -1 that means unknown.
    pub fn count(self) -> Option<u64> {
        crate::text::count(&self.text())
    }

    fn quoted(self) -> Option<&'a [u8]> {
        self.0.strip_prefix(b"\"")?.strip_suffix(b"\"")
    }
}

pub(crate) fn skip_separators(input: &mut Input) -> Result<(), BadInput> {
    while input.peek(1)?.first().is_some_and(is_separator) {
        input.consume(1);
    }
    Ok(())
}

/// Buffers the next key, value or closing bracket, and returns its length. None if the input ends first.
pub(crate) fn next_value(input: &mut Input) -> Result<Option<usize>, BadInput> {
    skip_separators(input)?;
    let mut min_bytes = 1;
    loop {
        let held = input.peek(min_bytes)?;
        match Json::first(held) {
            Some(value) => return Ok(Some(value.raw().len())),
            None if held.len() < min_bytes => return Ok(None),
            None if held.len() < MAX_VALUE_BYTES => min_bytes = (held.len() * 2).min(MAX_VALUE_BYTES),
            None => return Err(input.refusal("an entry is over the limit of 64 MiB; export it without content")),
        }
    }
}

pub(crate) fn is_separator(byte: &u8) -> bool {
    matches!(byte, b',' | b':') || byte.is_ascii_whitespace()
}

/// The length of the string that `text` starts with, including both quotes.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}
