//! Parses the head of a request, and rejects any that two parsers could frame differently (RFC 9112).

use std::mem::MaybeUninit;

pub use httparse::Header;

use crate::body::Body;
use crate::field;

/// The limit on the request line and headers together.
pub const MAX_HEAD_BYTES: usize = 16 * 1024;
const MAX_HEADERS: usize = 128;

/// Uninitialised space for the headers of one request.
pub type HeaderBuffer<'a> = [MaybeUninit<Header<'a>>; MAX_HEADERS];

#[inline]
pub const fn header_buffer<'a>() -> HeaderBuffer<'a> {
    [const { MaybeUninit::uninit() }; MAX_HEADERS]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadRequest {
    #[error("the request is malformed")]
    Malformed,
    #[error("the request line is too long")]
    LineTooLong,
    #[error("the request expects something other than 100-continue")]
    Expectation,
    #[error("the request's head is too large")]
    HeadTooLarge,
    #[error("the request has a transfer coding other than chunked")]
    Coding,
    #[error("the request is not HTTP/1.0 or HTTP/1.1")]
    Version,
}

impl BadRequest {
    pub fn status(self) -> u16 {
        match self {
            Self::Malformed => 400,
            Self::LineTooLong => 414,
            Self::Expectation => 417,
            Self::HeadTooLarge => 431,
            Self::Coding => 501,
            Self::Version => 505,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Http10,
    Http11,
}

impl Version {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Request<'a> {
    pub method: &'a str,
    pub target: &'a str,
    pub version: Version,
    pub headers: &'a [Header<'a>],
    /// The head as received, including its final empty line.
    pub head: &'a [u8],
    pub body: Body,
    pub keep_alive: bool,
    pub expects_continue: bool,
}

impl<'a> Request<'a> {
    /// Parses the request at the start of `input`. Returns `None` while its head is incomplete.
    #[inline]
    pub fn parse(input: &'a [u8], buffer: &'a mut HeaderBuffer<'a>) -> Result<Option<Self>, BadRequest> {
        let input = &input[..input.len().min(MAX_HEAD_BYTES)];
        let mut parsed = httparse::Request::new(&mut []);
        match parsed.parse_with_uninit_headers(input, buffer) {
            Ok(httparse::Status::Complete(length)) => Self::frame(parsed, &input[..length]).map(Some),
            Ok(httparse::Status::Partial) if input.len() < MAX_HEAD_BYTES => Ok(None),
            Ok(httparse::Status::Partial) if parsed.version.is_none() => Err(BadRequest::LineTooLong),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(BadRequest::HeadTooLarge),
            Err(httparse::Error::Version) if names_a_version(input) => Err(BadRequest::Version),
            Err(_) => Err(BadRequest::Malformed),
        }
    }

    /// The value of the first header with this name.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
    }

    fn frame(parsed: httparse::Request<'a, 'a>, head: &'a [u8]) -> Result<Self, BadRequest> {
        let (method, target) = parsed.method.zip(parsed.path).ok_or(BadRequest::Malformed)?;
        let version = if parsed.version == Some(1) { Version::Http11 } else { Version::Http10 };
        let (headers, is_http11) = (&*parsed.headers, version == Version::Http11);
        let (mut length, mut hosts, mut coded, mut expects_continue) = (None, 0, false, false);
        let (mut close, mut keep_alive) = (false, is_http11);
        for &Header { name, value } in headers {
            if name.eq_ignore_ascii_case("host") {
                hosts += 1;
                value.iter().all(is_host_byte).then_some(()).ok_or(BadRequest::Malformed)?;
            } else if name.eq_ignore_ascii_case("connection") {
                close |= field::has_member(value, "close");
                keep_alive |= field::has_member(value, "keep-alive");
            } else if name.eq_ignore_ascii_case("content-length") {
                length = Some(field::content_length(value, length).ok_or(BadRequest::Malformed)?);
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                coded = true;
            } else if name.eq_ignore_ascii_case("expect") && is_http11 {
                value.eq_ignore_ascii_case(b"100-continue").then_some(()).ok_or(BadRequest::Expectation)?;
                expects_continue = true;
            }
        }
        if hosts > 1 || (is_http11 && hosts == 0) || (coded && (length.is_some() || !is_http11)) {
            return Err(BadRequest::Malformed);
        }
        let body = if coded { encoded_body(headers)? } else { Body::Length(length.unwrap_or(0)) };
        Ok(Self { method, target, version, headers, head, body, keep_alive: keep_alive && !close, expects_continue })
    }
}

/// The framing of a body with a Transfer-Encoding. Chunked must be last and appear once, or its end is ambiguous.
fn encoded_body(headers: &[Header]) -> Result<Body, BadRequest> {
    let values = headers.iter().filter(|header| header.name.eq_ignore_ascii_case("transfer-encoding"));
    let codings = values.flat_map(|header| field::members(header.value));
    match codings.map(|coding| coding.eq_ignore_ascii_case(b"chunked")).collect::<Vec<_>>().split_last() {
        Some((true, [])) => Ok(Body::CHUNKED),
        Some((true, earlier)) if !earlier.contains(&true) => Err(BadRequest::Coding),
        _ => Err(BadRequest::Malformed),
    }
}

fn is_host_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b".:-_[]~%!$&'()*+,;=".contains(byte)
}

/// Tells another version of HTTP from a request line that is merely broken, such as one with a space in its target.
fn names_a_version(input: &[u8]) -> bool {
    input.trim_ascii_start().split(|&byte| byte == b' ').nth(2).is_some_and(|word| word.starts_with(b"HTTP/"))
}
