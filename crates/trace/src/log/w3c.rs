//! The W3C extended layout of IIS, CloudFront, Akamai and others, in which a `#Fields:` line names the columns.

use std::borrow::Cow;

use corewise_model::skip::SkipReason;
use percent_encoding::percent_decode;

use super::names;
use crate::entry::{EntryField, EntrySlot, ParsedLine, RequestEntry};
use crate::text::{count, field, standard_method, word};

#[derive(Default)]
pub struct W3cLayout {
    columns: Vec<Option<EntryField>>,
    cloudfront: bool,
    /// From `#Date:`, for a log whose lines have only the time of day.
    date: Vec<u8>,
}

impl W3cLayout {
    /// Applies a `#` directive.
    pub fn apply_directive(&mut self, directive: &[u8]) {
        let directive = directive.trim_ascii_start();
        let (name, mut value) =
            directive.split_at(directive.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        match (&name.to_ascii_lowercase()[..], value.split_off_first()) {
            (b"date", Some(b':')) => self.date = word(&mut value).to_vec(),
            (b"fields", Some(b':' | b'\t')) => self.name_columns(value),
            // Azure App Service leaves the directive's name out.
            (b"date", Some(b' ')) if value.starts_with(b"time ") => self.name_columns(directive),
            _ => {}
        }
    }

    fn name_columns(&mut self, names: &[u8]) {
        let names = names.split(u8::is_ascii_whitespace).filter(|name| !name.is_empty());
        self.cloudfront = names.clone().any(|name| name == b"x-edge-location");
        self.columns = names.map(names::field).collect();
    }

    pub fn read(&self, line: &[u8]) -> Option<ParsedLine> {
        self.columns.first()?;
        let (mut entry, mut rest, tabs) = (RequestEntry::default(), line, line.contains(&b'\t'));
        let mut cells = line.split(|&byte| byte == b'\t');
        for column in &self.columns {
            let value = match (tabs, rest.is_empty()) {
                (true, _) => cells.next().map(|cell| if let [b'"', inner @ .., b'"'] = cell { inner } else { cell })?,
                (false, false) => field(&mut rest),
                (false, true) => return None,
            };
            match column {
                Some(field) => entry.set(field.clone(), self.decoded(field, value)),
                None if standard_method(value) == Some(value) => {
                    entry.set(EntryField::fallback(EntrySlot::Method), value)
                }
                None => {}
            }
        }
        // A space within a value moves the later ones into the wrong columns.
        if !(tabs || rest.is_empty()) || entry.get(EntrySlot::Status).is_some_and(|status| count(status).is_none()) {
            return None;
        }
        entry.set(EntryField::fallback(EntrySlot::Date), &self.date);
        Some(ParsedLine::new("w3c", entry.finish()))
            .filter(|parsed| !matches!(parsed.outcome, Err(SkipReason::BadTime)))
    }

    /// CloudFront percent-encodes every value a second time, and IIS writes `+` for a space in a header.
    fn decoded<'a>(&self, field: &EntryField, value: &'a [u8]) -> Cow<'a, [u8]> {
        let is =
            |header: &str| matches!(field, EntryField::Header(name) if name.eq_ignore_ascii_case(header.as_bytes()));
        if self.cloudfront {
            let once: Cow<[u8]> = percent_decode(value).into();
            return if is("user-agent") { percent_decode(&once).collect() } else { once };
        }
        // In a cookie's value or a URL, a plus is usually literal.
        let is_space = |at: usize| is("user-agent") || (at > 0 && matches!(value[at - 1], b';' | b','));
        if field.slot().is_some() || !value.contains(&b'+') {
            return value.into();
        }
        value.iter().enumerate().map(|(at, &byte)| if byte == b'+' && is_space(at) { b' ' } else { byte }).collect()
    }
}
