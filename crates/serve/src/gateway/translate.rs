//! Turns a script's output into an HTTP response as it comes.

use std::io::Write;

use corewise_http::cgi::ScriptHead;
use corewise_http::request::Version;
use corewise_http::response::BadResponse;

use crate::reply::Reply;

/// How the client will find the end of the body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    /// This many bytes are still due. What a script sends beyond them is dropped, or it would pass for the next answer.
    Length(u64),
    Chunks,
    Close,
}

#[derive(Default)]
pub struct Translation {
    /// Output that has not been passed on yet.
    pub held: Vec<u8>,
    /// Known once the head has been passed on.
    framing: Option<Framing>,
    /// Whether the head said that the connection ends.
    closes: bool,
    pub status: Option<u16>,
    pub body_bytes: u64,
}

impl Translation {
    /// Passes on what is held. The script's output is `whole` if nothing more will come.
    pub fn pass_on(&mut self, whole: bool, reply: &mut Reply) -> Result<(), BadResponse> {
        let mut held = std::mem::take(&mut self.held);
        if self.framing.is_some() {
            self.content(&held, reply);
        } else if let Some(head) = ScriptHead::parse(&held)? {
            self.head(&head, whole, reply);
            self.content(head.content, reply);
        } else {
            self.held = held;
            return if whole { Err(BadResponse::Malformed) } else { Ok(()) };
        }
        held.clear();
        self.held = held;
        match self.framing {
            Some(Framing::Chunks) if whole => drop(reply.raw(b"0\r\n\r\n")),
            Some(Framing::Length(1..)) if whole => return Err(BadResponse::Malformed),
            _ => {}
        }
        Ok(())
    }

    /// Tells the client of a failure: by this status if no head has gone out, and otherwise by cutting the body short.
    pub fn fail(&mut self, status: u16, reply: &mut Reply) {
        if self.framing.is_none() {
            reply.plain(status, &[]);
            (self.status, self.body_bytes) = (Some(status), reply.body_bytes);
        }
        self.closes |= self.framing.is_some() || !reply.keep_alive;
    }

    pub fn keeps_alive(&self) -> bool {
        !self.closes
    }

    fn head(&mut self, head: &ScriptHead, whole: bool, reply: &mut Reply) {
        reply.begin(head.status);
        for header in &head.headers {
            reply.header(header.name, header.value);
        }
        let framing = match head.length.or((whole && reply.wants_body).then_some(head.content.len() as u64)) {
            _ if matches!(head.status, 204 | 304) => Framing::Length(0),
            Some(length) => {
                reply.length(length);
                Framing::Length(if reply.wants_body { length } else { 0 })
            }
            None if !reply.wants_body => Framing::Length(0),
            None if reply.version == Version::Http11 => {
                reply.header("Transfer-Encoding", b"chunked");
                Framing::Chunks
            }
            None => Framing::Close,
        };
        reply.keep_alive &= framing != Framing::Close;
        reply.end_head();
        (self.framing, self.status, self.closes) = (Some(framing), Some(head.status), !reply.keep_alive);
    }

    fn content(&mut self, mut content: &[u8], reply: &mut Reply) {
        match &mut self.framing {
            Some(Framing::Length(due)) => {
                content = &content[..(*due).min(content.len() as u64) as usize];
                *due -= content.len() as u64;
                reply.raw(content);
            }
            Some(Framing::Chunks) if !content.is_empty() => {
                // Writing to a vector cannot fail.
                let _ = write!(reply.output.bytes, "{:x}\r\n", content.len());
                reply.raw(content).raw(b"\r\n");
            }
            _ => drop(reply.raw(content)),
        }
        self.body_bytes += content.len() as u64;
    }
}
