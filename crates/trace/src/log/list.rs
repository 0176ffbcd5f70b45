//! Reads a JSON log that is not one object a line: an array, or objects that each take several lines.

use corewise_model::text::BadInput;

use super::{LineCounter, json, text_line};
use crate::input::Input;
use crate::json::{Json, next_value, skip_separators};
use crate::source::RecordSource;
use crate::{ReadNotes, Record};

/// The keys under which log services export their array of entries.
const EXPORT_KEYS: [&str; 9] =
    ["events", "records", "logs", "entries", "items", "result", "results", "data", "requests"];

/// The first bytes that are not white space, in lower case.
fn significant_start(start: &[u8]) -> Vec<u8> {
    start.iter().filter(|byte| !byte.is_ascii_whitespace()).take(24).map(u8::to_ascii_lowercase).collect()
}

fn starts_export(start: &[u8]) -> bool {
    let start = significant_start(start);
    EXPORT_KEYS.iter().any(|key| start.starts_with(format!("{{\"{key}\":[{{").as_bytes()))
}

pub(crate) fn detect(start: &[u8]) -> bool {
    let start = start.trim_ascii_start();
    let first_line = memchr::memchr(b'\n', start).map(|end| start[..end].trim_ascii());
    let spans_lines = matches!(first_line, Some([b'{'] | [b'{', .., b',' | b'{' | b'[']));
    let is_array = matches!(significant_start(start)[..], [b'[', b'{', b'"', ..] | [b'[', b'"', ..]);
    is_array || spans_lines || starts_export(start)
}

pub(crate) struct JsonListReader {
    input: Input,
    counter: LineCounter,
    entries: u64,
    in_array: bool,
    in_export: bool,
}

impl JsonListReader {
    pub fn new(input: Input) -> Self {
        Self { input, counter: LineCounter::default(), entries: 0, in_array: false, in_export: false }
    }

    /// Buffers the next entry, and returns its length.
    fn next_entry(&mut self) -> Result<Option<usize>, BadInput> {
        loop {
            skip_separators(&mut self.input)?;
            let start = self.input.peek(256)?;
            match (start.first(), self.in_array) {
                (Some(b'['), false) => self.in_array = true,
                (Some(b']'), true) => self.in_array = false,
                (Some(b'{'), false) if !self.in_export && starts_export(start) => self.in_export = true,
                (Some(b'}'), false) if self.in_export => self.in_export = false,
                _ => match next_value(&mut self.input)? {
                    Some(length) if self.in_export && !self.in_array => self.input.consume(length - 1),
                    entry => return Ok(entry),
                },
            }
            self.input.consume(1);
        }
    }
}

impl RecordSource for JsonListReader {
    fn next(&mut self, notes: &mut ReadNotes) -> Result<Option<Record>, BadInput> {
        while let Some(length) = self.next_entry()? {
            self.entries += 1;
            let entry = Json::first(self.input.buffered()).unwrap_or_default();
            let parsed = if entry.is_object() { json::read_object(entry) } else { text_line::read(&entry.text()) };
            let place = format_args!("{}, entry {}", self.input.name, self.entries);
            let record = self.counter.note(parsed, place, entry.raw(), &self.input.name, notes)?;
            self.input.consume(length);
            if record.is_some() {
                return Ok(record);
            }
        }
        if self.in_array || self.input.is_truncated || !self.input.buffered().is_empty() {
            notes.note_truncated(&self.input.name);
        }
        Ok(None)
    }
}
