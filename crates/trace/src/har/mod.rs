//! Reads the HTTP Archives that browsers and proxies export, one entry at a time.

mod body;

use corewise_model::skip::SkipReason;
use corewise_model::text::BadInput;

use crate::entry::{EntryField, EntrySlot, ParsedRecord, RequestEntry};
use crate::input::Input;
use crate::json::{Json, next_value};
use crate::record::BROWSER;
use crate::source::RecordSource;
use crate::{ReadNotes, Record};

pub(crate) fn detect(start: &[u8]) -> bool {
    let start: Vec<u8> = start.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(32).collect();
    let keys = ["version", "creator", "browser", "pages", "entries", "comment", "_"];
    start.strip_prefix(br#"{"log":{""#).is_some_and(|rest| keys.iter().any(|key| rest.starts_with(key.as_bytes())))
}

pub(crate) struct HarReader {
    input: Input,
    /// How many entries have been read; None until their list is found.
    entries: Option<u64>,
}

impl HarReader {
    pub fn new(input: Input) -> Self {
        Self { input, entries: None }
    }

    /// Consumes the input up to and including the next `delimiter`.
    fn skip_past(&mut self, delimiter: u8) -> Result<(), BadInput> {
        while let Some(&byte) = self.input.peek(1)?.first() {
            self.input.consume(1);
            if byte == delimiter {
                break;
            }
        }
        Ok(())
    }

    fn find_entries(&mut self) -> Result<(), BadInput> {
        self.skip_past(b'{')?;
        self.skip_past(b'{')?;
        while let Some(length) = next_value(&mut self.input)? {
            let key = self.input.buffered()[..length].to_vec();
            self.input.consume(length);
            match &key[..] {
                b"\"entries\"" => return self.skip_past(b'['),
                b"}" => return Err(self.input.refusal("this HAR file has no list of entries")),
                _ => {}
            }
        }
        Ok(())
    }
}

impl RecordSource for HarReader {
    fn next(&mut self, notes: &mut ReadNotes) -> Result<Option<Record>, BadInput> {
        if self.entries.is_none() {
            notes.note_format("har");
            self.find_entries()?;
        }
        let mut number = self.entries.unwrap_or(0);
        while let Some(length) = next_value(&mut self.input)? {
            let Some(entry) = Json::first(self.input.buffered()).filter(|entry| entry.raw() != b"]") else {
                return Ok(None);
            };
            number += 1;
            let place = format_args!("{}, entry {number}", self.input.name);
            let record = notes.note_entry(read(entry), place, &entry.get("request").get("url").text());
            self.input.consume(length);
            self.entries = Some(number);
            if record.is_some() {
                return Ok(record);
            }
        }
        notes.note_truncated(&self.input.name);
        Ok(None)
    }
}

fn read(json: Json) -> Result<ParsedRecord, SkipReason> {
    let (request, response) = (json.get("request"), json.get("response"));
    let url = request.get("url").text();
    let url = url.split(|&byte| byte == b'#').next().unwrap_or_default();
    let scheme = url.split(|&byte| byte == b':').next().unwrap_or_default().to_ascii_lowercase();
    if !matches!(&scheme[..], b"http" | b"https") {
        return Err(if url.is_empty() { SkipReason::BadRequest } else { SkipReason::NotHttp });
    }
    let mut entry = RequestEntry::default();
    entry.set(EntrySlot::Time, json.get("startedDateTime").text());
    entry.known_client = Some(BROWSER);
    entry.set(EntrySlot::Connection, json.get("connection").text());
    entry.set(EntrySlot::Method, request.get("method").text());
    entry.set(EntrySlot::Target, url);
    for header in request.get("headers").items() {
        entry.set(EntryField::header(&header.get("name").text()), header.get("value").text());
    }
    entry.set(EntrySlot::Status, response.get("status").text());
    let body = body::reconstruct(request, &entry)?;
    if !body.is_empty() && entry.header("content-type").is_none() {
        entry.set(EntryField::header(b"Content-Type"), request.get("postData").get("mimeType").text());
    }
    entry.checked_body = Some(body.into());
    let (mut record, missing) = entry.finish()?;
    // Prefer the transferred size, which is 0 if the browser used its cache.
    let (sent, content) = (response.get("bodySize").count(), response.get("content").get("size").count());
    record.size = match record.status {
        None => None,
        Some(204 | 304) => Some(0),
        Some(_) => sent.filter(|&size| size > 0).or(content).or(sent),
    };
    Ok((record, missing))
}
