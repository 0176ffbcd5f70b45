//! Reads the HTTP Archives that browsers and proxies export, one entry at a time.

use corewise_model::text::BadInput;
use corewise_model::trace::Skip;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::entry::{Entry, Field, Slot};
use crate::input::Input;
use crate::json::{Json, is_separator};
use crate::source::Source;
use crate::text::BYTE_ORDER_MARK;
use crate::{Notes, Record};

/// An entry holds its response's whole content.
const MOST_ENTRY_BYTES: usize = 64 << 20;

pub(crate) fn starts_like_one(start: &[u8]) -> bool {
    let start = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start);
    let start: Vec<u8> = start.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(32).collect();
    let keys = ["version", "creator", "browser", "pages", "entries", "comment", "_"];
    start.strip_prefix(br#"{"log":{""#).is_some_and(|rest| keys.iter().any(|key| rest.starts_with(key.as_bytes())))
}

pub(crate) struct Reader {
    input: Input,
    /// How many have been read; none before the list.
    entries: Option<u64>,
}

impl Reader {
    pub fn new(input: Input) -> Self {
        Self { input, entries: None }
    }

    /// Consumes up to and with the next such byte.
    fn pass(&mut self, wanted: u8) -> Result<(), BadInput> {
        while let Some(&byte) = self.input.peek(1)?.first() {
            self.input.consume(1);
            if byte == wanted {
                break;
            }
        }
        Ok(())
    }

    /// The length of the next key, value or closing bracket, all of which the input then holds.
    fn next_value(&mut self) -> Result<Option<usize>, BadInput> {
        while self.input.peek(1)?.first().is_some_and(is_separator) {
            self.input.consume(1);
        }
        let mut wanted = 1;
        loop {
            let held = self.input.peek(wanted)?;
            match Json::first(held) {
                Some(value) => return Ok(Some(value.raw().len())),
                None if held.len() < wanted => return Ok(None),
                None if held.len() < MOST_ENTRY_BYTES => wanted = (held.len() * 2).min(MOST_ENTRY_BYTES),
                None => {
                    return Err(self.input.refusal("an entry is over the limit of 64 MiB; export it without content"));
                }
            }
        }
    }

    fn find_entries(&mut self) -> Result<(), BadInput> {
        self.pass(b'{')?;
        self.pass(b'{')?;
        while let Some(length) = self.next_value()? {
            let key = self.input.held()[..length].to_vec();
            self.input.consume(length);
            match &key[..] {
                b"\"entries\"" => return self.pass(b'['),
                b"}" => return Err(self.input.refusal("this HAR file has no list of entries")),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Source for Reader {
    fn next(&mut self, notes: &mut Notes) -> Result<Option<Record>, BadInput> {
        if self.entries.is_none() {
            notes.found("har");
            self.find_entries()?;
        }
        let mut number = self.entries.unwrap_or(0);
        while let Some(length) = self.next_value()? {
            let Some(entry) = Json::first(self.input.held()).filter(|entry| entry.raw() != b"]") else {
                return Ok(None);
            };
            number += 1;
            let record = read(entry).inspect_err(|&reason| {
                let place = format_args!("{}, entry {number}", self.input.name);
                notes.skip(reason, place, &entry.get("request").get("url").text());
            });
            self.input.consume(length);
            self.entries = Some(number);
            if let Ok(record) = record {
                return Ok(Some(record));
            }
        }
        notes.cut(&self.input.name);
        Ok(None)
    }
}

fn read(json: Json) -> Result<Record, Skip> {
    let (request, response) = (json.get("request"), json.get("response"));
    let url = request.get("url").text();
    let url = url.split(|&byte| byte == b'#').next().unwrap_or_default();
    let scheme = url.split(|&byte| byte == b':').next().unwrap_or_default().to_ascii_lowercase();
    if !matches!(&scheme[..], b"http" | b"https") {
        return Err(if url.is_empty() { Skip::BadRequest } else { Skip::NotHttp });
    }
    let mut entry = Entry::default();
    entry.set(Slot::Time, json.get("startedDateTime").text());
    entry.set(Slot::Client, &b"browser"[..]);
    entry.set(Slot::Connection, json.get("connection").text());
    entry.set(Slot::Method, request.get("method").text());
    entry.set(Slot::Target, url);
    for header in request.get("headers").items() {
        entry.set(Field::header(&header.get("name").text()), header.get("value").text());
    }
    entry.set(Slot::Status, response.get("status").text());
    add_body(request.get("postData"), &mut entry)?;
    let mut record = entry.finish()?;
    if record.body().is_empty() && request.get("bodySize").count().is_some_and(|size| size > 0) {
        return Err(Skip::Incomplete);
    }
    // The size as it was sent, if the browser did not take the content from its cache.
    let (sent, content) = (response.get("bodySize").count(), response.get("content").get("size").count());
    record.size = match record.status {
        None => None,
        Some(204 | 304) => Some(0),
        Some(_) => sent.filter(|&size| size > 0).or(content).or(sent),
    };
    Ok(record)
}

fn add_body<'a>(posted: Json<'a>, entry: &mut Entry<'a>) -> Result<(), Skip> {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'*');
    let (mut body, media_type) = (posted.get("text").text(), posted.get("mimeType").text());
    if body.is_empty() {
        let encoded = |param: Json, key| percent_encode(&param.get(key).text(), ENCODED).to_string();
        let pair = |param| format!("{}={}", encoded(param, "name"), encoded(param, "value"));
        body = posted.get("params").items().map(pair).collect::<Vec<_>>().join("&").into_bytes().into();
        if !body.is_empty() && media_type.starts_with(b"multipart/") {
            return Err(Skip::Incomplete);
        }
    }
    if !body.is_empty() && !entry.has_header("content-type") {
        entry.set(Field::header(b"Content-Type"), media_type);
    }
    entry.set(Slot::Body, body);
    Ok(())
}
