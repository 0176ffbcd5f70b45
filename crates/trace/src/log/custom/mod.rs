//! Reads lines by the format string that their server wrote them with.

mod syntax;

use std::fmt;

use corewise_model::stored_as_text;
use jiff::fmt::strtime;
use memchr::memmem;

use crate::entry::{EntryField, EntrySlot, ParsedLine, RequestEntry};
use crate::record::is_address;
use crate::text::{is_escaped, unescape};
use crate::time;

/// The most separators that a time can contain.
const MAX_TIME_PARTS: usize = 8;

/// An nginx `log_format` or Apache `LogFormat` string.
#[derive(Clone, Debug, PartialEq)]
pub struct LogFormat {
    original: String,
    prefix: String,
    variables: Vec<FormatVariable>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct FormatVariable {
    /// None for a value that is ignored.
    field: Option<EntryField>,
    /// The strftime pattern, if the value is a time that has one.
    pattern: Option<String>,
    /// The literal text after the value. It is empty after the last one, and between a host and its path.
    suffix: String,
}

impl LogFormat {
    pub(super) fn read(&self, line: &[u8]) -> Option<ParsedLine> {
        let (mut entry, mut rest) = (RequestEntry::default(), line.strip_prefix(self.prefix.as_bytes())?);
        // A time may be written in several parts, as Apache's manual has it with the zone after the fraction.
        let (mut patterns, mut parts) = (String::new(), Vec::new());
        for (index, variable) in self.variables.iter().enumerate() {
            let length = variable.length(rest, index + 1 == self.variables.len())?;
            let value = &rest[..length];
            match &variable.field {
                Some(_) if let Some(pattern) = &variable.pattern => {
                    patterns.extend([pattern, "|"]);
                    parts.extend(value.iter().chain(b"|"));
                }
                // Apache writes `-` for an empty body.
                Some(size @ EntryField::Ranked(EntrySlot::Size, _)) if value == b"-" => {
                    entry.set(size.clone(), &b"0"[..])
                }
                Some(field) => entry.set(field.clone(), unescape(value)),
                None => {}
            }
            rest = &rest[length + variable.suffix.len()..];
        }
        if !patterns.is_empty() {
            entry.time = time::by_pattern(&patterns, &parts);
        }
        Some(ParsedLine::new("custom", entry.finish()))
    }
}

impl FormatVariable {
    fn slot(&self) -> Option<EntrySlot> {
        self.field.as_ref().and_then(EntryField::slot)
    }

    /// The length of the value: up to the first occurrence of `suffix` that cannot be part of it.
    fn length(&self, text: &[u8], is_last: bool) -> Option<usize> {
        if self.suffix.is_empty() {
            return if is_last { Some(text.len()) } else { memchr::memchr(b'/', text) };
        }
        let mut ends = memmem::find_iter(text, &self.suffix);
        match (self.slot(), self.suffix.as_bytes()[0]) {
            (Some(EntrySlot::Time), _) => ends.take(MAX_TIME_PARTS).filter(|&end| self.is_time(&text[..end])).last(),
            // An IPv6 address has colons of its own, eight with the one before its port.
            (Some(EntrySlot::Client), b':') => {
                let address = ends.take(8).filter(|&end| is_address(&text[..end])).last();
                address.or_else(|| memmem::find(text, self.suffix.as_bytes()))
            }
            (_, b'"') => ends.find(|&end| !is_escaped(text, end)),
            (Some(EntrySlot::RequestLine), b' ') if self.suffix == " " => ends.nth(2),
            // Forwarded addresses and the times of several upstreams are lists.
            (_, b' ') => ends.find(|&end| !text[..end].ends_with(b",")),
            _ => ends.next(),
        }
    }

    fn is_time(&self, text: &[u8]) -> bool {
        match &self.pattern {
            Some(pattern) => strtime::parse(pattern, text).is_ok(),
            None => time::parse(text).is_some(),
        }
    }
}

impl fmt::Display for LogFormat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.original)
    }
}

stored_as_text!(LogFormat);
