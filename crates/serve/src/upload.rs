//! Buffers a request's body before the request is handled.
//!
//! FastCGI needs the length first, a malformed chunk must be rejected before any response, and a slow sender should
//! occupy a buffer rather than a PHP process.

use std::io::{self, Seek, Write};

use corewise_http::body::Body;
use corewise_http::request::{Request, header_buffer};
use tempfile::SpooledTempFile;

use crate::{Config, PhpHandler};

/// A longer body goes to a temporary file.
const MAX_BYTES_IN_MEMORY: usize = 64 * 1024;

/// A copy of a request's head, which outlives the receive buffer.
pub struct OwnedHead(Vec<u8>);

impl OwnedHead {
    pub fn new(request: &Request) -> Self {
        Self(request.head.to_vec())
    }

    /// Parses the head again, which is cheaper than owning its parts. It has parsed before, so the result is never
    /// None.
    pub fn with<T>(&self, act: impl FnOnce(&Request) -> T) -> Option<T> {
        Request::parse(&self.0, &mut header_buffer()).ok().flatten().as_ref().map(act)
    }
}

pub struct RequestBody {
    /// Positioned at the start once the body is complete.
    pub bytes: SpooledTempFile,
    pub length: u64,
}

pub struct Upload {
    pub head: OwnedHead,
    body: Body,
    /// How many more bytes are allowed. Framing counts too, so that endless chunk extensions hit the limit.
    allowance: u64,
    /// Only PHP reads a body; for anything else it is dropped.
    pub content: Option<RequestBody>,
}

impl Upload {
    /// An error is the status to respond with.
    pub fn new(request: &Request, config: &Config) -> Result<Self, u16> {
        if request.body.content_ahead() > config.max_body_bytes {
            return Err(413);
        }
        let content = matches!(config.app, PhpHandler::Php(_))
            .then(|| RequestBody { bytes: SpooledTempFile::new(MAX_BYTES_IN_MEMORY), length: 0 });
        Ok(Self { head: OwnedHead::new(request), body: request.body, allowance: config.max_body_bytes, content })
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

    pub fn is_complete(&self) -> bool {
        self.body.is_done()
    }
}
