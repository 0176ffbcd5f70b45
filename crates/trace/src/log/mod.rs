//! Reads access logs line by line. Each line is judged by itself, so other text and other layouts may be mixed in.

mod balancers;
mod combined;
mod custom;
mod json;
mod names;
mod w3c;

use corewise_model::text::BadInput;
use corewise_model::trace::Skip;

pub use self::custom::LogFormat;
use crate::input::Input;
use crate::source::Source;
use crate::text::BYTE_ORDER_MARK;
use crate::{Notes, Record};

const MOST_LINE_BYTES: usize = 1 << 20;
/// A file with no request in so many lines is no log.
const MOST_LEADING_LINES: u64 = 10_000;

/// What a layout makes of a line: nothing if the line is not of that layout.
type Reading = Option<(&'static str, Result<Record, Skip>)>;

#[derive(Default)]
struct Layouts {
    given: Option<LogFormat>,
    w3c: w3c::Layout,
}

impl Layouts {
    /// None for a line that is meant to hold no request.
    fn read(&mut self, line: &[u8]) -> Option<Reading> {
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
            (line, None) => {
                let layouts = [combined::read, balancers::haproxy, balancers::aws, json::read];
                Some(self.w3c.read(line).or_else(|| layouts.iter().find_map(|read| read(line))))
            }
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
        Self { input, layouts: Layouts { given, ..Layouts::default() }, line_number: 0, strange_lines: Some(0) }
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

/// Whether the first 64 KiB hold a request in a well-known layout.
pub(crate) fn starts_like_one(input: &mut Input) -> bool {
    let mut layouts = Layouts::default();
    let start = input.peek(64 << 10).unwrap_or_default();
    start.split(|&byte| byte == b'\n').any(|line| matches!(layouts.read(line), Some(Some((_, Ok(_))))))
}
