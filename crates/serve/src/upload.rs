//! Collects a request's body before the request is answered.
//!
//! FastCGI needs the length first, a broken chunk must be refused before any answer, and a slow sender should hold a
//! buffer rather than a PHP process.

use std::io::{self, Seek, Write};

use corewise_http::body::Body;
use corewise_http::request::{Request, header_room};
use tempfile::SpooledTempFile;

use crate::{App, Config};

/// A longer body goes to a temporary file.
const MOST_BYTES_IN_MEMORY: usize = 64 * 1024;

/// The head of a request that outlives the buffer that it came in.
pub struct KeptHead(Vec<u8>);

impl KeptHead {
    pub fn new(request: &Request) -> Self {
        Self(request.head.to_vec())
    }

    /// Parsing it again is cheaper than owning its parts. It was a request once, so it always is.
    pub fn with<T>(&self, act: impl FnOnce(&Request) -> T) -> Option<T> {
        Request::parse(&self.0, &mut header_room()).ok().flatten().as_ref().map(act)
    }
}

pub struct Content {
    /// Read from its start.
    pub bytes: SpooledTempFile,
    pub length: u64,
}

pub struct Upload {
    pub head: KeptHead,
    body: Body,
    /// How many more bytes may come, framing included, so that endless chunk extensions meet it too.
    allowance: u64,
    /// Only PHP reads a body; for anything else it is dropped.
    pub content: Option<Content>,
}

impl Upload {
    /// An error is the status of the refusal.
    pub fn new(request: &Request, config: &Config) -> Result<Self, u16> {
        if request.body.content_ahead() > config.most_body_bytes {
            return Err(413);
        }
        let content = matches!(config.app, App::Php(_))
            .then(|| Content { bytes: SpooledTempFile::new(MOST_BYTES_IN_MEMORY), length: 0 });
        Ok(Self { head: KeptHead::new(request), body: request.body, allowance: config.most_body_bytes, content })
    }

    /// Returns how much of `input` belongs to the body.
    pub fn feed(&mut self, input: &[u8]) -> Result<usize, u16> {
        let mut stored = io::Result::Ok(());
        let store = |piece: &[u8]| {
            if let (Some(content), Ok(())) = (&mut self.content, &stored) {
                content.length += piece.len() as u64;
                stored = content.bytes.write_all(piece);
            }
        };
        let allowed = &input[..self.allowance.min(input.len() as u64) as usize];
        let used = self.body.feed(allowed, store).or(Err(400u16))?;
        self.allowance -= used as u64;
        if self.allowance == 0 && !self.body.is_done() {
            return Err(413);
        }
        if let (Some(content), true) = (&mut self.content, self.body.is_done()) {
            stored = stored.and_then(|()| content.bytes.rewind());
        }
        stored.map(|()| used).or(Err(503))
    }

    pub fn is_whole(&self) -> bool {
        self.body.is_done()
    }
}
