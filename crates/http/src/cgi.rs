//! The head of a CGI script's output (RFC 3875, section 6), checked so that it can become the head of a response.

use httparse::Header;

use crate::field;
use crate::response::{BadResponse, MAX_HEAD_BYTES};

const MAX_HEADERS: usize = 256;
/// Headers that are dropped from a script's output, because the server frames the response itself.
const SERVER_HEADERS: [&str; 6] = ["status", "content-length", "transfer-encoding", "connection", "keep-alive", "date"];

#[derive(Debug, PartialEq, Eq)]
pub struct ScriptHead<'a> {
    pub status: u16,
    pub length: Option<u64>,
    /// The headers that are passed on.
    pub headers: Vec<Header<'a>>,
    /// What follows the head.
    pub content: &'a [u8],
}

impl<'a> ScriptHead<'a> {
    /// Parses the head at the start of `output`. Returns `None` while it is incomplete.
    pub fn parse(output: &'a [u8]) -> Result<Option<Self>, BadResponse> {
        let mut buffer = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let (end, all) = match httparse::parse_headers(&output[..output.len().min(MAX_HEAD_BYTES)], &mut buffer) {
            Ok(httparse::Status::Complete(parsed)) => parsed,
            Ok(httparse::Status::Partial) if output.len() < MAX_HEAD_BYTES => return Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                return Err(BadResponse::HeadTooLarge);
            }
            Err(_) => return Err(BadResponse::Malformed),
        };
        let values = |name: &'static str| {
            all.iter().filter(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
        };
        let status = match values("status").next() {
            Some(value) => value.split(|&byte| byte == b' ').next().and_then(field::decimal),
            None if values("location").next().is_some() => Some(302),
            None => Some(200),
        };
        let status = status.filter(|status| (200..600).contains(status)).ok_or(BadResponse::Malformed)? as u16;
        let length =
            values("content-length").try_fold(None, |earlier, value| field::content_length(value, earlier).map(Some));
        let is_passed = |header: &Header| !SERVER_HEADERS.iter().any(|name| header.name.eq_ignore_ascii_case(name));
        let headers = all.iter().copied().filter(is_passed).collect();
        Ok(Some(Self { status, length: length.ok_or(BadResponse::Malformed)?, headers, content: &output[end..] }))
    }
}
