//! Turns a script's output into an HTTP response as it comes.

use std::io::Write;

use corewise_http::cgi::ScriptHead;
use corewise_http::request::Version;
use corewise_http::response::BadResponse;

use crate::reply::ResponseWriter;

/// How the client will find the end of the body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BodyFraming {
    /// The number of bytes still expected. Any excess from the script is dropped, or the client would take it for the
    /// next response.
    Length(u64),
    Chunks,
    Close,
}

#[derive(Default)]
pub struct ResponseTranslator {
    /// Output that has not been passed on yet.
    pub buffered: Vec<u8>,
    /// Known once the head has been passed on.
    framing: Option<BodyFraming>,
    /// Whether the head said that the connection ends.
    closes: bool,
    pub status: Option<u16>,
    pub body_bytes: u64,
}

impl ResponseTranslator {
    /// Forwards the buffered output. `is_complete` means that the script has ended.
    pub fn forward(&mut self, is_complete: bool, reply: &mut ResponseWriter) -> Result<(), BadResponse> {
        let mut buffered = std::mem::take(&mut self.buffered);
        if self.framing.is_some() {
            self.content(&buffered, reply);
        } else if let Some(head) = ScriptHead::parse(&buffered)? {
            self.head(&head, is_complete, reply);
            self.content(head.content, reply);
        } else {
            self.buffered = buffered;
            return if is_complete { Err(BadResponse::Malformed) } else { Ok(()) };
        }
        buffered.clear();
        self.buffered = buffered;
        match self.framing {
            Some(BodyFraming::Chunks) if is_complete => drop(reply.raw(b"0\r\n\r\n")),
            Some(BodyFraming::Length(1..)) if is_complete => return Err(BadResponse::Malformed),
            _ => {}
        }
        Ok(())
    }

    /// Reports a failure: with this status if the head has not been sent, and otherwise by truncating the body.
    pub fn fail(&mut self, status: u16, reply: &mut ResponseWriter) {
        if self.framing.is_none() {
            reply.plain(status, &[]);
            (self.status, self.body_bytes) = (Some(status), reply.body_bytes);
        }
        self.closes |= self.framing.is_some() || !reply.keep_alive;
    }

    pub fn keeps_alive(&self) -> bool {
        !self.closes
    }

    fn head(&mut self, head: &ScriptHead, is_complete: bool, reply: &mut ResponseWriter) {
        reply.begin(head.status);
        for header in &head.headers {
            reply.header(header.name, header.value);
        }
        let framing = match head.length.or((is_complete && reply.wants_body).then_some(head.content.len() as u64)) {
            _ if matches!(head.status, 204 | 304) => BodyFraming::Length(0),
            Some(length) => {
                reply.length(length);
                BodyFraming::Length(if reply.wants_body { length } else { 0 })
            }
            None if !reply.wants_body => BodyFraming::Length(0),
            None if reply.version == Version::Http11 => {
                reply.header("Transfer-Encoding", b"chunked");
                BodyFraming::Chunks
            }
            None => BodyFraming::Close,
        };
        reply.keep_alive &= framing != BodyFraming::Close;
        reply.end_head();
        (self.framing, self.status, self.closes) = (Some(framing), Some(head.status), !reply.keep_alive);
    }

    fn content(&mut self, mut content: &[u8], reply: &mut ResponseWriter) {
        match &mut self.framing {
            Some(BodyFraming::Length(remaining)) => {
                content = &content[..(*remaining).min(content.len() as u64) as usize];
                *remaining -= content.len() as u64;
                reply.raw(content);
            }
            Some(BodyFraming::Chunks) if !content.is_empty() => {
                // Writing to a vector cannot fail.
                let _ = write!(reply.output.bytes, "{:x}\r\n", content.len());
                reply.raw(content).raw(b"\r\n");
            }
            _ => drop(reply.raw(content)),
        }
        self.body_bytes += content.len() as u64;
    }
}
