//! Reads access logs line by line. Each line is judged by itself, so other text and other layouts may be mixed in.

mod combined;
mod text;

use corewise_model::text::BadInput;
use corewise_model::trace::Skip;

use crate::input::Input;
use crate::source::Source;
use crate::{Notes, Record};

const MOST_LINE_BYTES: usize = 1 << 20;
/// A file with no request in so many lines is no log.
const MOST_LEADING_LINES: u64 = 10_000;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// What a layout makes of a line: nothing if the line is not of that layout.
type Reading = Option<(&'static str, Result<Record, Skip>)>;

/// An nginx `log_format` or Apache `LogFormat` string.
#[derive(Clone, Debug, PartialEq)]
pub struct LogFormat(String);

impl std::str::FromStr for LogFormat {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        Ok(Self(text.to_owned()))
    }
}

impl std::fmt::Display for LogFormat {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

corewise_model::stored_as_text!(LogFormat);

#[derive(Default)]
struct Layouts {
    given: Option<LogFormat>,
}

impl Layouts {
    /// None for a line that is meant to hold no request.
    fn read(&mut self, line: &[u8]) -> Option<Reading> {
        // A log that was emptied while its server wrote to it starts with NULs.
        let line = &line[line.iter().take_while(|&&byte| byte == 0).count()..];
        match line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii() {
            [] | [b'#', ..] => None,
            _ if self.given.is_some() => Some(None),
            line => Some(combined::read(line)),
        }
    }
}

pub(crate) struct Reader {
    input: Input,
    layouts: Layouts,
    line_number: u64,
    /// Lines of no known layout, as long as there has been no other.
    strange_lines: Option<u64>,
}

impl Reader {
    pub fn new(input: Input, given: Option<LogFormat>) -> Self {
        Self { input, layouts: Layouts { given }, line_number: 0, strange_lines: Some(0) }
    }

    /// The length of the next line with its end, which the last one may lack.
    fn next_line(&mut self) -> Result<Option<usize>, BadInput> {
        let mut searched = 0;
        self.line_number += 1;
        loop {
            let held = self.input.peek(searched + 1)?;
            let end = memchr::memchr(b'\n', &held[searched..]).map(|at| searched + at + 1);
            if end.unwrap_or(held.len()) > MOST_LINE_BYTES {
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
            let outcome = match self.layouts.read(line) {
                None => None,
                Some(None) => {
                    self.strange_lines = self.strange_lines.map(|lines| lines + 1);
                    Some(Err(Skip::NotARequest))
                }
                Some(Some((layout, outcome))) => {
                    if self.strange_lines.take().is_some() {
                        notes.found(layout);
                    }
                    Some(outcome)
                }
            };
            if let Some(Err(reason)) = outcome {
                notes.skip(reason, format_args!("{}:{}", self.input.name, self.line_number), line.trim_ascii());
                if self.strange_lines == Some(MOST_LEADING_LINES) {
                    return Err(notes.why_empty(&format!("the first 10,000 lines of {}", self.input.name)));
                }
            }
            self.input.consume(length);
            if let Some(Ok(record)) = outcome {
                return Ok(Some(record));
            }
        }
        if self.input.cut {
            notes.cut(&self.input.name);
        }
        Ok(None)
    }
}

/// Whether the first 64 KiB hold a line of a well-known layout.
pub(crate) fn starts_like_one(input: &mut Input) -> bool {
    let mut layouts = Layouts::default();
    let start = input.peek(64 << 10).unwrap_or_default();
    start.split(|&byte| byte == b'\n').any(|line| matches!(layouts.read(line), Some(Some(_))))
}
