//! A request's method, path and headers, validated so that none can inject syntax.

use std::fmt::{self, Display};
use std::str::FromStr;

use corewise_model::text::BadInput;
use corewise_model::{refuse, stored_as_text};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

pub(crate) const NOT_IN_TARGET: &AsciiSet = &CONTROLS.add(b' ');

/// The server that requests are written for.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    /// The Host, unless a header says otherwise.
    pub authority: &'a str,
    pub is_tls: bool,
}

/// A request in HTTP/1.1 form, ready to send.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EncodedRequest {
    pub bytes: Vec<u8>,
    pub is_head: bool,
    /// Whether it is safe to send twice.
    pub is_idempotent: bool,
    /// Whether it asks the server to close the connection.
    pub closes: bool,
    /// Whether the source wants to see the response body, which is otherwise discarded unread.
    pub reads_content: bool,
    /// Whether its JSON body has `"stream": true`.
    pub sets_stream: bool,
    /// Present if it is a gRPC call.
    pub grpc: Option<GrpcCall>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GrpcCall {
    Unary,
    ServerStreaming,
}

#[inline]
pub(crate) fn is_idempotent(method: &[u8]) -> bool {
    matches!(method, b"GET" | b"HEAD" | b"OPTIONS" | b"TRACE" | b"PUT" | b"DELETE")
}

/// Whether a request states its length even without a body.
#[inline]
pub(crate) fn takes_body(method: &[u8]) -> bool {
    matches!(method, b"POST" | b"PUT" | b"PATCH")
}

/// Whether a response with this status is ok, unless a workload says otherwise.
#[inline]
pub fn is_success(status: u16) -> bool {
    matches!(status, 200..300 | 304)
}

/// Ends the head in `out`, and adds the body.
#[inline]
pub(crate) fn end_with_body(out: &mut Vec<u8>, body: &[u8], has_content_length: bool) {
    if has_content_length {
        let mut digits = itoa::Buffer::new();
        ["Content-Length: ", digits.format(body.len()), "\r\n"].iter().for_each(|part| out.extend(part.bytes()));
    }
    out.extend_from_slice(b"\r\n");
    out.extend_from_slice(body);
}

/// The request line, the header lines and the body of a request that corewise wrote.
pub fn split_request(bytes: &[u8]) -> (&[u8], impl Iterator<Item = &[u8]> + Clone, &[u8]) {
    let end = memchr::memmem::find(bytes, b"\r\n\r\n").unwrap_or(bytes.len());
    let mut lines = bytes[..end].split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    (lines.next().unwrap_or_default(), lines, bytes.get(end + 4..).unwrap_or_default())
}

/// What the user sets for all requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedRequestOptions {
    /// Headers that replace a step's own of the same name.
    pub headers: Vec<Header>,
    pub new_connection: bool,
}

/// What follows the host of a URL, or else all of it.
pub(crate) fn without_host(url: &[u8]) -> &[u8] {
    let after = |scheme: &str| {
        url.split_at_checked(scheme.len()).filter(|(start, _)| start.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    let Some((_, rest)) = after("http://").or(after("https://")) else { return url };
    &rest[rest.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(rest.len())..]
}

pub(crate) fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Method(String);

impl Method {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Method {
    fn default() -> Self {
        Self("GET".to_owned())
    }
}

impl FromStr for Method {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        match text.trim().to_uppercase() {
            method if is_token(&method) => Ok(Self(method)),
            _ => refuse!("{text:?} is not a method such as GET or POST"),
        }
    }
}

impl Display for Method {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    name: String,
    value: String,
}

impl Header {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn value(&self) -> &str {
        &self.value
    }

    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

impl FromStr for Header {
    type Err = BadInput;

    /// Parses `Name: value`. Errors never quote the value, which may be a credential.
    fn from_str(text: &str) -> Result<Self, BadInput> {
        let Some((name, value)) = text.split_once(':').filter(|(name, _)| is_token(name.trim())) else {
            return refuse!("write a header as 'Name: value'");
        };
        let header = Self { name: name.trim().to_owned(), value: value.trim().to_owned() };
        if header.value.contains(|c: char| c.is_ascii_control() && c != '\t') {
            refuse!("the value of {} holds a line break or another control character", header.name)
        } else if header.is("content-length") || header.is("transfer-encoding") {
            refuse!("leave {} out: the body's length is set from the body", header.name)
        } else {
            Ok(header)
        }
    }
}

impl Display for Header {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.name, self.value)
    }
}

/// The placeholder for a part of a path that a report hides.
pub(crate) const HIDDEN_VALUE: &str = "{value}";

/// The start of a request's first line, up to its query or its path parameters.
pub(crate) fn method_and_path(request: &[u8]) -> String {
    let words: Vec<_> = request.split(|byte| b" ?;".contains(byte)).take(2).map(String::from_utf8_lossy).collect();
    words.join(" ")
}

/// A path with its query, in printable ASCII.
#[derive(Clone, Debug, PartialEq)]
pub struct Path(String);

impl Path {
    /// Adds a missing first slash, drops a fragment, and percent-encodes what cannot stand in a request line.
    pub fn new(text: &str) -> Self {
        let text = text.trim().split('#').next().unwrap_or_default();
        let slash = if text.starts_with('/') { "" } else { "/" };
        Self(format!("{slash}{}", utf8_percent_encode(text, NOT_IN_TARGET)))
    }
}

impl FromStr for Path {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        if text.starts_with("http://") || text.starts_with("https://") {
            return refuse!("'{text}' is a URL; give only its path, such as /index.html");
        }
        Ok(Self::new(text))
    }
}

impl Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

stored_as_text!(Method, Header, Path);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_breaks_out_of_its_place() {
        assert_eq!(Path::new("a b\r\nX: é#top").to_string(), "/a%20b%0D%0AX:%20%C3%A9");
        for header in ["A: b\r\nC: d", "A B: c", "A", "Content-Length: 3"] {
            assert!(header.parse::<Header>().is_err(), "{header}");
        }
        assert!("GET / HTTP/1.1".parse::<Method>().is_err());
    }
}
