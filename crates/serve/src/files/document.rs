//! A static file, with conditional and range requests (RFC 9110, sections 13 and 14).

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use corewise_http::field;
use corewise_http::range::{self, ByteRange};
use corewise_http::request::Request;

use crate::reply::ResponseWriter;

/// Up to this size, copying the content behind its head is cheaper than a second system call.
const MAX_BYTES_IN_MEMORY: u64 = 16 * 1024;

pub enum FileContent {
    Memory(Vec<u8>),
    File(Arc<File>),
}

pub struct StaticFile {
    pub source: FileContent,
    length: u64,
    etag: String,
    /// In whole seconds, the resolution of HTTP dates.
    modified: SystemTime,
    /// The ETag and Last-Modified header lines.
    validators: String,
    content_type: &'static str,
}

impl StaticFile {
    pub fn new(file: File, metadata: &Metadata, name: &Path) -> io::Result<Self> {
        let (source, length) = if metadata.len() <= MAX_BYTES_IN_MEMORY {
            let mut content = Vec::with_capacity(metadata.len() as usize);
            let length = file.take(metadata.len()).read_to_end(&mut content)?;
            (FileContent::Memory(content), length as u64)
        } else {
            (FileContent::File(Arc::new(file)), metadata.len())
        };
        // A date may not lie in the future, and cannot be written before 1970.
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let modified = UNIX_EPOCH + Duration::from_secs(metadata.mtime().max(0).cast_unsigned().min(now));
        let etag = format!("\"{:x}.{:x}-{length:x}\"", metadata.mtime(), metadata.mtime_nsec());
        let validators = format!("ETag: {etag}\r\nLast-Modified: {}\r\n", httpdate::fmt_http_date(modified));
        let content_type = mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream");
        Ok(Self { source, length, etag, modified, validators, content_type })
    }

    pub fn respond(&self, request: &Request, reply: &mut ResponseWriter) {
        if !self.meets_preconditions(request) {
            return reply.plain(412, &[]);
        }
        if self.is_not_modified(request) {
            reply.begin(304).raw(self.validators.as_bytes()).end_head();
            return;
        }
        match self.requested_range(request) {
            ByteRange::Whole => self.send(0..self.length, reply.begin(200).raw(b"Accept-Ranges: bytes\r\n")),
            ByteRange::Part(part) => {
                reply.begin(206).raw(b"Content-Range: bytes ").number(part.start).raw(b"-").number(part.end - 1);
                self.send(part, reply.raw(b"/").number(self.length).raw(b"\r\n"));
            }
            ByteRange::Unsatisfiable => {
                reply.plain(416, &[("Content-Range", format!("bytes */{}", self.length).as_bytes())])
            }
        }
    }

    fn send(&self, part: Range<u64>, reply: &mut ResponseWriter) {
        reply.raw(self.validators.as_bytes()).header("Content-Type", self.content_type.as_bytes());
        reply.length(part.end - part.start).end_head();
        match &self.source {
            FileContent::Memory(content) => reply.content(&content[part.start as usize..part.end as usize]),
            FileContent::File(file) => reply.file(file, part),
        }
    }

    fn meets_preconditions(&self, request: &Request) -> bool {
        match request.header("if-match") {
            Some(tags) => field::members(tags).any(|etag| etag == b"*" || etag == self.etag.as_bytes()),
            None => request.header("if-unmodified-since").and_then(date).is_none_or(|since| self.modified <= since),
        }
    }

    fn is_not_modified(&self, request: &Request) -> bool {
        match request.header("if-none-match") {
            Some(tags) => field::members(tags)
                .any(|etag| etag == b"*" || etag.strip_prefix(b"W/").unwrap_or(etag) == self.etag.as_bytes()),
            None => request.header("if-modified-since").and_then(date).is_some_and(|since| self.modified <= since),
        }
    }

    fn requested_range(&self, request: &Request) -> ByteRange {
        let is_current = |validator: &[u8]| validator == self.etag.as_bytes() || date(validator) == Some(self.modified);
        match request.header("range") {
            Some(value) if request.method == "GET" && request.header("if-range").is_none_or(is_current) => {
                range::parse(value, self.length)
            }
            _ => ByteRange::Whole,
        }
    }
}

fn date(value: &[u8]) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(value).ok()?).ok()
}
