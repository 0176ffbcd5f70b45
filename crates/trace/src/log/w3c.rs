//! The W3C extended layout of IIS and CloudFront, in which a `#Fields:` line names the columns.

use std::borrow::Cow;

use corewise_model::trace::Skip;
use percent_encoding::percent_decode;

use super::{Reading, names};
use crate::entry::{Entry, Field, Slot};
use crate::text::{quoted, word};

#[derive(Default)]
pub struct Layout {
    columns: Vec<Option<Field>>,
    cloudfront: bool,
    /// From `#Date:`, for a log whose lines have only the time of day.
    date: Vec<u8>,
}

impl Layout {
    pub fn direct(&mut self, mut directive: &[u8]) {
        match word(&mut directive) {
            b"Date:" => self.date = word(&mut directive).to_vec(),
            b"Fields:" => {
                let names = directive.split(u8::is_ascii_whitespace).filter(|name| !name.is_empty());
                self.cloudfront = names.clone().any(|name| name == b"x-edge-location");
                self.columns = names.map(names::field).collect();
            }
            _ => {}
        }
    }

    pub fn read(&self, line: &[u8]) -> Reading {
        self.columns.first()?;
        let (mut entry, mut rest, tabs) = (Entry::default(), line, line.contains(&b'\t'));
        let mut cells = line.split(|&byte| byte == b'\t');
        for column in &self.columns {
            let value = match (tabs, rest.is_empty()) {
                (true, _) => cells.next()?,
                (false, false) => quoted(&mut rest).unwrap_or_else(|| word(&mut rest)),
                (false, true) => return None,
            };
            if let Some(field) = column {
                entry.set(field.clone(), self.decoded(field, value));
            }
        }
        entry.set(Field::Ranked(Slot::Date, usize::MAX), &self.date);
        Some(("w3c", entry.finish())).filter(|(_, outcome)| !matches!(outcome, Err(Skip::BadTime)))
    }

    /// CloudFront percent-encodes every value over again, and IIS writes `+` for a space in a header.
    fn decoded<'a>(&self, field: &Field, value: &'a [u8]) -> Cow<'a, [u8]> {
        let is = |header: &str| matches!(field, Field::Header(name) if name.eq_ignore_ascii_case(header.as_bytes()));
        if self.cloudfront {
            let once: Cow<[u8]> = percent_decode(value).into();
            return if is("user-agent") { percent_decode(&once).collect() } else { once };
        }
        // In a cookie's value or a URL a plus is more often meant.
        let is_space = |at: usize| is("user-agent") || (at > 0 && matches!(value[at - 1], b';' | b','));
        if field.slot().is_some() || !value.contains(&b'+') {
            return value.into();
        }
        value.iter().enumerate().map(|(at, &byte)| if byte == b'+' && is_space(at) { b' ' } else { byte }).collect()
    }
}
