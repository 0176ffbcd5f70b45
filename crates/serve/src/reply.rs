//! Writes a response into a connection's output.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use corewise_http::request::{Request, Version};

use crate::buffers::SendBuffer;

pub struct ResponseWriter<'a> {
    pub output: &'a mut SendBuffer,
    /// The headers that every response has.
    common: &'a [u8],
    pub version: Version,
    pub keep_alive: bool,
    /// False for HEAD, whose response has the headers of a body but no body.
    pub wants_body: bool,
    pub status: u16,
    pub body_bytes: u64,
}

impl<'a> ResponseWriter<'a> {
    /// Without a request, the response is to input that could not be parsed, and closes the connection.
    pub fn new(request: Option<&Request>, common: &'a [u8], output: &'a mut SendBuffer) -> Self {
        Self {
            output,
            common,
            version: request.map_or(Version::Http11, |request| request.version),
            keep_alive: request.is_some_and(|request| request.keep_alive),
            wants_body: request.is_none_or(|request| request.method != "HEAD"),
            status: 0,
            body_bytes: 0,
        }
    }

    pub fn begin(&mut self, status: u16) -> &mut Self {
        self.status = status;
        self.raw(b"HTTP/1.1 ").number(status.into()).raw(b" ").raw(reason(status).as_bytes()).raw(b"\r\n");
        self.raw(self.common)
    }

    pub fn header(&mut self, name: &str, value: &[u8]) -> &mut Self {
        self.raw(name.as_bytes()).raw(b": ").raw(value).raw(b"\r\n")
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.output.bytes.extend_from_slice(bytes);
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number).as_bytes())
    }

    pub fn length(&mut self, bytes: u64) -> &mut Self {
        self.raw(b"Content-Length: ").number(bytes).raw(b"\r\n")
    }

    pub fn end_head(&mut self) -> &mut Self {
        self.raw(match (self.keep_alive, self.version) {
            (true, Version::Http11) => b"\r\n",
            (true, Version::Http10) => b"Connection: keep-alive\r\n\r\n",
            (false, _) => b"Connection: close\r\n\r\n",
        })
    }

    /// Ends the head, and adds a whole body.
    pub fn body(&mut self, content_type: &str, content: &[u8]) {
        self.header("Content-Type", content_type.as_bytes()).length(content.len() as u64).end_head();
        self.content(content);
    }

    pub fn content(&mut self, content: &[u8]) {
        if self.wants_body {
            self.body_bytes += content.len() as u64;
            self.raw(content);
        }
    }

    pub fn file(&mut self, file: &Arc<File>, part: Range<u64>) {
        if self.wants_body {
            self.body_bytes += part.end - part.start;
            self.output.file = Some((Arc::clone(file), part));
        }
    }

    /// A response whose body is just its reason phrase.
    pub fn plain(&mut self, status: u16, headers: &[(&str, &[u8])]) {
        self.begin(status);
        for (name, value) in headers {
            self.header(name, value);
        }
        self.body("text/plain", reason(status).as_bytes());
    }
}

/// The reason phrase. Clients ignore it, so it is empty for statuses that only scripts send.
fn reason(status: u16) -> &'static str {
    match status {
        200 => "OK",
        206 => "Partial Content",
        301 => "Moved Permanently",
        302 => "Found",
        304 => "Not Modified",
        400 => "Bad Request",
        403 => "Forbidden",
        404 => "Not Found",
        405 => "Method Not Allowed",
        408 => "Request Timeout",
        412 => "Precondition Failed",
        413 => "Content Too Large",
        414 => "URI Too Long",
        416 => "Range Not Satisfiable",
        417 => "Expectation Failed",
        431 => "Request Header Fields Too Large",
        500 => "Internal Server Error",
        501 => "Not Implemented",
        502 => "Bad Gateway",
        503 => "Service Unavailable",
        504 => "Gateway Timeout",
        505 => "HTTP Version Not Supported",
        _ => "",
    }
}
