//! Reads access logs line by line. Each line is parsed on its own, so layouts and other text may be mixed.

mod aws;
mod combined;
mod custom;
mod envoy;
mod haproxy;
mod heroku;
mod json;
mod line_start;
pub(crate) mod list;
mod names;
mod text_line;
mod w3c;

use std::fmt::Display;

use corewise_model::skip::SkipReason;
use corewise_model::text::BadInput;

pub use self::custom::LogFormat;
use crate::entry::ParsedLine;
use crate::input::Input;
use crate::source::RecordSource;
use crate::{ReadNotes, Record};

const MAX_LINE_BYTES: usize = 1 << 20;
/// A file with no request in this many lines is not a log.
const MAX_LEADING_LINES: u64 = 10_000;
/// Concatenated files can have a byte-order mark on any line.
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Default)]
struct LineParser {
    custom: Option<LogFormat>,
    w3c: w3c::W3cLayout,
}

impl LineParser {
    /// None for a blank line or a comment, and `Some(None)` for a line of no known layout.
    fn read(&mut self, line: &[u8]) -> Option<Option<ParsedLine>> {
        // A log that was truncated while its server wrote to it starts with NULs.
        let line = &line[line.iter().take_while(|&&byte| byte == 0).count()..];
        match (line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii(), &self.custom) {
            ([], _) => None,
            ([b'#', directive @ ..], _) => {
                self.w3c.apply_directive(directive);
                None
            }
            (line, Some(custom)) => Some(custom.read(line)),
            (line @ [b'{', ..], None) => Some(json::read(line)),
            (line, None) => Some(self.w3c.read(line).or_else(|| text_line::read(line)).or_else(|| json::read(line))),
        }
    }
}

/// Notes what became of each line or entry of one file.
#[derive(Default)]
struct LineCounter {
    has_layout: bool,
    /// The number of lines before the first one of a known layout.
    unknown: u64,
}

impl LineCounter {
    #[inline]
    fn note(
        &mut self,
        parsed: Option<ParsedLine>,
        place: impl Display,
        text: &[u8],
        file: &str,
        notes: &mut ReadNotes,
    ) -> Result<Option<Record>, BadInput> {
        match &parsed {
            _ if self.has_layout => {}
            Some(parsed) => {
                self.has_layout = true;
                notes.note_format(parsed.layout);
            }
            None => self.unknown += 1,
        }
        let record =
            notes.note_entry(parsed.map_or(Err(SkipReason::NotARequest), |parsed| parsed.outcome), place, text);
        if self.unknown == MAX_LEADING_LINES {
            return Err(notes.no_request_error(&format!("the first 10,000 lines of {file}")));
        }
        Ok(record)
    }
}

pub(crate) struct LogReader {
    input: Input,
    parser: LineParser,
    counter: LineCounter,
    line_number: u64,
}

impl LogReader {
    pub fn new(input: Input, custom: Option<LogFormat>) -> Self {
        let parser = LineParser { custom, ..LineParser::default() };
        Self { input, parser, counter: LineCounter::default(), line_number: 0 }
    }

    /// The length of the next line, including its newline, which the last line may lack.
    fn next_line(&mut self) -> Result<Option<usize>, BadInput> {
        let mut searched = 0;
        self.line_number += 1;
        loop {
            let held = self.input.peek(searched + 1)?;
            let end = memchr::memchr(b'\n', &held[searched..]).map(|at| searched + at + 1);
            let is_unterminated = end.is_none() && (held.len() == searched || held.len() > MAX_LINE_BYTES);
            // A lone CR does not end a line, or one in a logged header could inject a request.
            if is_unterminated && self.line_number == 1 && held.trim_ascii().contains(&b'\r') {
                return Err(self.input.refusal("its lines end in CR alone; convert them with tr '\\r' '\\n'"));
            } else if end.unwrap_or(held.len()) > MAX_LINE_BYTES {
                let number = self.line_number;
                return Err(self.input.refusal(format!("line {number} is longer than 1 MiB, the limit for a log")));
            } else if end.is_some() {
                return Ok(end);
            } else if held.len() == searched {
                return Ok(Some(searched).filter(|&length| length > 0 && !self.input.is_truncated));
            }
            searched = held.len();
        }
    }
}

impl RecordSource for LogReader {
    fn next(&mut self, notes: &mut ReadNotes) -> Result<Option<Record>, BadInput> {
        while let Some(length) = self.next_line()? {
            let line = &self.input.buffered()[..length];
            let place = format_args!("{}:{}", self.input.name, self.line_number);
            let record = match self.parser.read(line) {
                Some(parsed) => self.counter.note(parsed, place, line, &self.input.name, notes)?,
                None => None,
            };
            self.input.consume(length);
            if record.is_some() {
                return Ok(record);
            }
        }
        if self.input.is_truncated {
            notes.note_truncated(&self.input.name);
        }
        Ok(None)
    }
}

/// Whether the first 64 KiB have a request in a well-known layout.
pub(crate) fn detect(input: &mut Input) -> bool {
    let mut parser = LineParser::default();
    let start = input.peek(64 << 10).unwrap_or_default();
    start
        .split(|&byte| byte == b'\n')
        .any(|line| matches!(parser.read(line), Some(Some(ParsedLine { outcome: Ok(_), .. }))))
}
