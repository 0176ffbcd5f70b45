//! Reads access logs line by line. Each line is judged by itself, so other text and other layouts may be mixed in.

mod aws;
mod combined;
mod custom;
mod envoy;
mod haproxy;
mod heroku;
mod json;
pub(crate) mod list;
mod names;
mod opening;
mod w3c;

use std::fmt::Display;

use corewise_http::field::decimal;
use corewise_model::text::BadInput;
use corewise_model::trace::Skip;

pub use self::custom::LogFormat;
use self::opening::Opening;
use crate::client::Address;
use crate::entry::{Entry, Gathered, Slot};
use crate::input::Input;
use crate::source::Source;
use crate::{Notes, Record};

const MOST_LINE_BYTES: usize = 1 << 20;
/// A file with no request in so many lines is no log.
const MOST_LEADING_LINES: u64 = 10_000;
/// Files that were joined have one before each of their first lines.
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const ESCAPE: u8 = 0x1b;

/// What a layout makes of a line whose fields make sense in it.
struct Reading {
    layout: &'static str,
    outcome: Result<Gathered, Skip>,
}

impl Reading {
    fn new(layout: &'static str, outcome: Result<Gathered, Skip>) -> Self {
        Self { layout, outcome }
    }
}

/// A line in any of the text layouts that need no header.
#[inline]
fn text_line(line: &[u8]) -> Option<Reading> {
    let has_escapes = memchr::memchr2(ESCAPE, b'\\', line).is_some();
    let uncoloured = has_escapes.then(|| without_colours(line));
    let line = uncoloured.as_deref().unwrap_or(line);
    let opened =
        Opening::of(line).and_then(|opening| envoy::read(&opening).or_else(|| combined::read(&opening, has_escapes)));
    opened.or_else(|| {
        [haproxy::read, aws::balancer, aws::s3, heroku::read, ambiguous_date].iter().find_map(|read| read(line))
    })
}

/// A line with `[03/04/2026 10:00:01] "request"`, whose date could have the day or the month first.
fn ambiguous_date(line: &[u8]) -> Option<Reading> {
    let before = &line[..memchr::memmem::find(line, b"] \"")?];
    let time = &before[memchr::memrchr(b'[', before)? + 1..];
    (crate::time::read(time) == Err(Skip::AmbiguousDate)).then(|| Reading::new("other", Err(Skip::AmbiguousDate)))
}

/// Development servers and `docker compose logs` colour their lines, even in a file.
fn without_colours(line: &[u8]) -> Vec<u8> {
    let mut pieces = line.split(|&byte| byte == ESCAPE);
    let mut plain = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let code = piece.iter().take_while(|byte| matches!(byte, b'[' | b';' | b'0'..=b'9')).count();
        match piece[code..].strip_prefix(b"m") {
            Some(text) => plain.extend_from_slice(text),
            None => plain.extend([ESCAPE].iter().chain(piece)),
        }
    }
    plain
}

/// An entry with the client and connection of `address:port`. Load balancers write IPv6 there with no brackets.
fn with_peer(peer: &[u8]) -> Option<Entry<'_>> {
    let colon = memchr::memrchr(b':', peer).filter(|&colon| decimal(&peer[colon + 1..]).is_some())?;
    let mut entry = Entry::default();
    entry.set(Slot::Client, Address::parse(&peer[..colon]).map_or(&peer[..colon], |address| address.text));
    entry.set(Slot::Connection, &peer[colon + 1..]);
    Some(entry)
}

#[derive(Default)]
struct Layouts {
    given: Option<LogFormat>,
    w3c: w3c::Layout,
}

impl Layouts {
    /// None for a line that is meant to hold no request.
    fn read(&mut self, line: &[u8]) -> Option<Option<Reading>> {
        // A log that was emptied while its server wrote to it starts with NULs.
        let line = &line[line.iter().take_while(|&&byte| byte == 0).count()..];
        match (line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii(), &self.given) {
            ([], _) => None,
            ([b'#', directive @ ..], _) => {
                self.w3c.direct(directive);
                None
            }
            (line, Some(given)) => Some(given.read(line)),
            (line @ [b'{', ..], None) => Some(json::read(line)),
            (line, None) => Some(self.w3c.read(line).or_else(|| text_line(line)).or_else(|| json::read(line))),
        }
    }
}

/// Notes what became of each line or entry of one file.
#[derive(Default)]
struct Tally {
    has_layout: bool,
    /// Those before the first of a known layout.
    unknown: u64,
}

impl Tally {
    #[inline]
    fn note(
        &mut self,
        reading: Option<Reading>,
        place: impl Display,
        text: &[u8],
        file: &str,
        notes: &mut Notes,
    ) -> Result<Option<Record>, BadInput> {
        match &reading {
            _ if self.has_layout => {}
            Some(reading) => {
                self.has_layout = true;
                notes.found(reading.layout);
            }
            None => self.unknown += 1,
        }
        let record = notes.take(reading.map_or(Err(Skip::NotARequest), |reading| reading.outcome), place, text);
        if self.unknown == MOST_LEADING_LINES {
            return Err(notes.why_empty(&format!("the first 10,000 lines of {file}")));
        }
        Ok(record)
    }
}

pub(crate) struct Reader {
    input: Input,
    layouts: Layouts,
    tally: Tally,
    line_number: u64,
}

impl Reader {
    pub fn new(input: Input, given: Option<LogFormat>) -> Self {
        Self { input, layouts: Layouts { given, ..Layouts::default() }, tally: Tally::default(), line_number: 0 }
    }

    /// The length of the next line with its end, which the last one may lack.
    fn next_line(&mut self) -> Result<Option<usize>, BadInput> {
        let mut searched = 0;
        self.line_number += 1;
        loop {
            let held = self.input.peek(searched + 1)?;
            let end = memchr::memchr(b'\n', &held[searched..]).map(|at| searched + at + 1);
            let unended = end.is_none() && (held.len() == searched || held.len() > MOST_LINE_BYTES);
            // A carriage return is not taken for a line's end, or one in a logged header could add a request.
            if unended && self.line_number == 1 && held.trim_ascii().contains(&b'\r') {
                return Err(self.input.refusal("its lines end in CR alone; convert them with tr '\\r' '\\n'"));
            } else if end.unwrap_or(held.len()) > MOST_LINE_BYTES {
                let number = self.line_number;
                return Err(self.input.refusal(format!("line {number} is longer than 1 MiB, the limit for a log")));
            } else if end.is_some() {
                return Ok(end);
            } else if held.len() == searched {
                return Ok(Some(searched).filter(|&length| length > 0 && !self.input.cut));
            }
            searched = held.len();
        }
    }
}

impl Source for Reader {
    fn next(&mut self, notes: &mut Notes) -> Result<Option<Record>, BadInput> {
        while let Some(length) = self.next_line()? {
            let line = &self.input.held()[..length];
            let place = format_args!("{}:{}", self.input.name, self.line_number);
            let record = match self.layouts.read(line) {
                Some(reading) => self.tally.note(reading, place, line, &self.input.name, notes)?,
                None => None,
            };
            self.input.consume(length);
            if record.is_some() {
                return Ok(record);
            }
        }
        if self.input.cut {
            notes.cut(&self.input.name);
        }
        Ok(None)
    }
}

/// Whether the first 64 KiB hold a request in a well-known layout.
pub(crate) fn starts_like_one(input: &mut Input) -> bool {
    let mut layouts = Layouts::default();
    let start = input.peek(64 << 10).unwrap_or_default();
    start
        .split(|&byte| byte == b'\n')
        .any(|line| matches!(layouts.read(line), Some(Some(Reading { outcome: Ok(_), .. }))))
}
