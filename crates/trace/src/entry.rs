//! Builds a record field by field, for the formats that name their fields.

use std::borrow::Cow;

use corewise_http::field::decimal;
use corewise_model::skip::{MissingData, SkipReason};

use crate::client::Address;
use crate::record::split_url;
use crate::text::{count, method_and_target, present, standard_method, status, word};
use crate::time::{self, ParsedTime};
use crate::{Record, RecordParts, placeholder};

const MAX_HEADERS: usize = 1000;

/// A part of a request that a log field can supply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EntrySlot {
    Time,
    /// The date, where `Time` has only the time of day.
    Date,
    /// The digits after the second's decimal point.
    Fraction,
    /// The client's address, with or without a port.
    Client,
    Connection,
    Method,
    Host,
    RequestLine,
    /// The request target as the client sent it.
    Target,
    /// Used as the target unless it contradicts `Path`, since some logs put the referring page here.
    Url,
    /// Used as the target, with the query, if there is no better field.
    Path,
    /// A route template such as `/users/:id`. It shows that the entry is a request, but is never sent.
    Route,
    Query,
    /// The query as nginx has it after rewrites. It completes a path, but not a target that was logged as it was sent.
    RewrittenQuery,
    Status,
    Size,
    /// A `content_length` that does not say whether it is the request's. It only serves to detect a truncated body.
    BodyLength,
    Body,
}

impl EntrySlot {
    /// Whether a value is plausible for the slot. Names such as `status` and `time` have other uses too.
    fn is_plausible(self, value: &[u8]) -> bool {
        match self {
            Self::Time => time::parse(value).is_some(),
            Self::Client => Address::first(value).is_some(),
            Self::Method => standard_method(value).is_some(),
            Self::Target | Self::Url | Self::Path => is_target(value),
            Self::Status => status(value).is_some_and(|status| (100..600).contains(&status)),
            Self::Connection | Self::Size | Self::BodyLength => count(value).is_some(),
            Self::Date | Self::Fraction | Self::Host | Self::RequestLine | Self::Body => true,
            Self::Route | Self::Query | Self::RewrittenQuery => true,
        }
    }
}

fn is_target(text: &[u8]) -> bool {
    text.starts_with(b"/") || split_url(text).0.is_some()
}

/// What a named value in a log means.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum EntryField {
    /// A slot and a rank. Of two values for one slot, a plausible one wins, and then the lower rank.
    Ranked(EntrySlot, usize),
    Header(Cow<'static, [u8]>),
}

impl EntryField {
    pub fn header(name: &[u8]) -> Self {
        let is_host = name.eq_ignore_ascii_case(b"host") || name == b":authority";
        if is_host { EntrySlot::Host.into() } else { Self::Header(name.to_vec().into()) }
    }

    /// The lowest priority: the value is used only if the slot gets no other.
    pub fn fallback(slot: EntrySlot) -> Self {
        Self::Ranked(slot, usize::MAX)
    }

    pub fn slot(&self) -> Option<EntrySlot> {
        if let Self::Ranked(slot, _) = self { Some(*slot) } else { None }
    }
}

impl From<EntrySlot> for EntryField {
    fn from(slot: EntrySlot) -> Self {
        Self::Ranked(slot, 0)
    }
}

type Text<'a> = Cow<'a, [u8]>;

/// A request, and the data that its recording lacked.
pub(crate) type ParsedRecord = (Record, [Option<MissingData>; 2]);

/// A log line that matched a layout: its record, or why it is skipped.
pub(crate) struct ParsedLine {
    pub layout: &'static str,
    pub outcome: Result<ParsedRecord, SkipReason>,
}

impl ParsedLine {
    pub fn new(layout: &'static str, outcome: Result<ParsedRecord, SkipReason>) -> Self {
        Self { layout, outcome }
    }
}

#[derive(Default)]
pub(crate) struct RequestEntry<'a> {
    /// The time, if the reader has parsed it itself.
    pub time: Option<ParsedTime>,
    /// The body, if the reader has verified that it is complete.
    pub checked_body: Option<Text<'a>>,
    /// The client, if the reader knows it. Forwarding headers are then ignored.
    pub known_client: Option<&'a [u8]>,
    slots: [Option<(usize, Text<'a>)>; EntrySlot::Body as usize + 1],
    headers: Vec<(Text<'a>, Text<'a>)>,
    had_placeholder: bool,
}

impl<'a> RequestEntry<'a> {
    /// An entry whose client and connection come from `address:port`. Load balancers write IPv6 without brackets.
    pub fn with_peer(peer: &'a [u8]) -> Option<Self> {
        let colon = memchr::memrchr(b':', peer).filter(|&colon| decimal(&peer[colon + 1..]).is_some())?;
        let mut entry = Self::default();
        entry.set(EntrySlot::Client, Address::parse(&peer[..colon]).map_or(&peer[..colon], |address| address.text));
        entry.set(EntrySlot::Connection, &peer[colon + 1..]);
        Some(entry)
    }

    /// An empty value or `-` sets nothing.
    pub fn set(&mut self, field: impl Into<EntryField>, value: impl Into<Text<'a>>) {
        let value = value.into();
        match field.into() {
            _ if present(&value).is_none() => {}
            EntryField::Ranked(slot, rank) => {
                let current = &mut self.slots[slot as usize];
                if current
                    .as_ref()
                    .is_none_or(|(best, old)| (!slot.is_plausible(&value), rank) < (!slot.is_plausible(old), *best))
                {
                    *current = Some((rank, value));
                }
            }
            EntryField::Header(name) => {
                let real = placeholder::strip_from_header(&name, &value);
                self.had_placeholder |= real.is_some();
                self.add_header(name, real.map_or(value, Cow::Owned));
            }
        }
    }

    /// Joins cookies, which HTTP/2 sends separately and HTTP/1.1 needs in one header. Drops a header that the log
    /// repeats under another key.
    fn add_header(&mut self, name: Text<'a>, value: Text<'a>) {
        if value.is_empty() || self.headers.len() > MAX_HEADERS {
            return;
        }
        match self.headers.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(&name)) {
            Some((_, known)) if *known == value => {}
            Some((_, cookies)) if name.eq_ignore_ascii_case(b"cookie") => {
                cookies.to_mut().extend(b"; ".iter().chain(value.trim_ascii()));
            }
            _ => self.headers.push((name, value)),
        }
    }

    pub fn get(&self, slot: EntrySlot) -> Option<&[u8]> {
        self.slots[slot as usize].as_ref().map(|(_, value)| &**value)
    }

    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().find(|(found, _)| found.eq_ignore_ascii_case(name.as_bytes())).map(|(_, value)| &**value)
    }

    /// Builds the record. A request with no logged method is a GET.
    pub fn finish(&self) -> Result<ParsedRecord, SkipReason> {
        let (time, precision) = self.stamp()?;
        if self.headers.len() > MAX_HEADERS {
            return Err(SkipReason::HeadTooLarge);
        }
        let (method, target) = self.method_and_target();
        let real_target = placeholder::strip_from_target(&target);
        let has_placeholder = self.had_placeholder || real_target.is_some();
        let missing =
            [method.is_none().then_some(MissingData::Method), has_placeholder.then_some(MissingData::Placeholder)];
        // The last field of a format string includes any trailing text of the line.
        let first_word = |slot| self.get(slot).map(|mut value| word(&mut value));
        let headers: Vec<_> = self.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let parts = RecordParts {
            time,
            client: self.get(EntrySlot::Client).unwrap_or_default(),
            connection: first_word(EntrySlot::Connection).and_then(count),
            method: method.unwrap_or(b"GET"),
            host: self.get(EntrySlot::Host).unwrap_or_default(),
            target: real_target.as_deref().unwrap_or(&target),
            headers: &headers,
            body: self.body(method)?,
            status: first_word(EntrySlot::Status).and_then(status),
            size: first_word(EntrySlot::Size).and_then(count),
        };
        let parts =
            self.known_client.map_or_else(|| parts.with_real_client(), |client| RecordParts { client, ..parts });
        Ok((Record::new(parts)?.with_precision(precision), missing))
    }

    /// The body, if it is complete. Loggers truncate long bodies, mask parts of them, and write `{}` for a GET.
    fn body(&self, method: Option<&[u8]>) -> Result<&[u8], SkipReason> {
        let Some(body) = self.get(EntrySlot::Body) else { return Ok(self.checked_body.as_deref().unwrap_or_default()) };
        let is_complete = match self.header("content-length").and_then(count) {
            Some(length) => length == body.len() as u64,
            None if matches!(method, Some(b"GET" | b"HEAD")) => return Ok(b""),
            None if let Some(length) = self.get(EntrySlot::BodyLength).and_then(count) => length == body.len() as u64,
            None => !placeholder::is_in_body(body),
        };
        is_complete.then_some(body).ok_or(SkipReason::Incomplete)
    }

    pub fn stamp(&self) -> Result<ParsedTime, SkipReason> {
        let (clock, date) = (self.get(EntrySlot::Time), self.get(EntrySlot::Date));
        let stamp = match (self.time.map_or_else(|| time::read(clock.unwrap_or_default()), Ok), date) {
            (Err(SkipReason::BadTime), Some(date)) => {
                time::read(&clock.map_or(date.to_vec(), |clock| [date, clock].join(&b' ')))?
            }
            (stamp, _) => stamp?,
        };
        self.get(EntrySlot::Fraction)
            .map_or(Some(stamp), |digits| time::with_fraction(stamp.0, digits))
            .ok_or(SkipReason::BadTime)
    }

    fn method_and_target(&self) -> (Option<&[u8]>, Text<'_>) {
        let line = self.get(EntrySlot::RequestLine);
        let split = line.filter(|line| line.contains(&b' ') && !is_target(line)).map(method_and_target);
        if let Some((method, target)) = split.filter(|(_, target)| !target.is_empty()) {
            return (Some(method), target.into());
        }
        let method = self.get(EntrySlot::Method).map(|method| standard_method(method).unwrap_or(method.trim_ascii()));
        let path = self.get(EntrySlot::Path);
        let url = self.get(EntrySlot::Url).filter(|url| path.is_none_or(|path| split_url(url).1.starts_with(path)));
        // Some logs have only the target in their `request` field.
        let target = self.get(EntrySlot::Target).or(line.filter(|line| is_target(line)));
        let query = self.get(EntrySlot::Query).or(self.get(EntrySlot::RewrittenQuery).filter(|_| target.is_none()));
        let target = match (target.or(url).or(path).unwrap_or_default(), query) {
            (path, Some(query)) if !path.is_empty() && !path.contains(&b'?') => {
                [path, query.strip_prefix(b"?").unwrap_or(query)].join(&b'?').into()
            }
            (target, _) => target.into(),
        };
        (method, target)
    }
}
