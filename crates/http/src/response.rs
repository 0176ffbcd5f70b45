//! Parses one HTTP/1.1 response incrementally. It copies only a head that arrives in several pieces.

use std::mem::MaybeUninit;

use crate::body::Body;
use crate::field;
use crate::grpc::{self, StatusScanner, Trailers};

/// The limit on the status line and headers together.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadResponse {
    #[error("the response is not HTTP/1.1")]
    Malformed,
    #[error("the response's head is too large")]
    HeadTooLarge,
}

/// What the generator needs from the head of the final (not 1xx) response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub status: u16,
    /// Whether the connection can carry another request.
    pub keep_alive: bool,
    /// The status of a gRPC call, from the head or the trailers.
    pub grpc_status: Option<u16>,
}

/// Receives the status, headers and content of the final response. `()` ignores them at no cost.
pub trait Observer {
    fn status(&mut self, _status: u16) {}
    fn header(&mut self, _name: &str, _value: &[u8]) {}
    fn content(&mut self, _bytes: &[u8]) {}
}

impl Observer for () {}

/// Collects the content.
impl Observer for Vec<u8> {
    fn content(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

#[derive(Debug, Default)]
pub struct ResponseReader {
    is_head_request: bool,
    partial_head: Vec<u8>,
    message: Option<(Head, Body)>,
    /// Present while the status of a gRPC call is still to come.
    grpc: Option<StatusScanner>,
}

impl ResponseReader {
    /// The response to a HEAD request has no body, whatever its headers say.
    pub fn new(is_head_request: bool) -> Self {
        Self { is_head_request, ..Self::default() }
    }

    /// Returns how much of `input` belongs to this response: all of it, unless the response ended within it.
    #[inline]
    pub fn feed(&mut self, input: &[u8], observer: &mut impl Observer) -> Result<usize, BadResponse> {
        let mut used = 0;
        while self.message.is_none() && used < input.len() {
            used += self.feed_head(&input[used..], observer)?;
        }
        if let Some((head, body)) = &mut self.message {
            let rest = &input[used..];
            let content = |bytes: &[u8]| {
                if let Some(grpc) = &mut self.grpc {
                    grpc.feed(Trailers::Content, bytes);
                }
                observer.content(bytes);
            };
            let length = body.feed(rest, content).or(Err(BadResponse::Malformed))?;
            if let Some(grpc) = &mut self.grpc {
                grpc.feed(Trailers::Http, &rest[..length]);
                head.grpc_status = Some(grpc.status());
            }
            used += length;
        }
        Ok(used)
    }

    fn feed_head(&mut self, input: &[u8], observer: &mut impl Observer) -> Result<usize, BadResponse> {
        let held = self.partial_head.len();
        let input = &input[..input.len().min(MAX_HEAD_BYTES - held)];
        if held > 0 {
            self.partial_head.extend_from_slice(input);
        }
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut []);
        let text = if held > 0 { &self.partial_head } else { input };
        let parsed = httparse::ParserConfig::default()
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response_with_uninit_headers(&mut response, text, &mut headers);
        match parsed {
            Ok(httparse::Status::Complete(length)) => {
                self.message = framing(&response, self.is_head_request, &mut self.grpc, observer)?;
                self.partial_head = Vec::new();
                Ok(length - held)
            }
            Ok(httparse::Status::Partial) if held + input.len() < MAX_HEAD_BYTES => {
                if held == 0 {
                    self.partial_head.extend_from_slice(input);
                }
                Ok(input.len())
            }
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(BadResponse::HeadTooLarge),
            Err(_) => Err(BadResponse::Malformed),
        }
    }

    /// See [`Body::content_ahead`].
    #[inline]
    pub fn content_ahead(&self) -> u64 {
        self.message.filter(|_| self.grpc.is_none()).map_or(0, |(_, body)| body.content_ahead())
    }

    #[inline]
    pub fn skip(&mut self, bytes: u64) {
        if let Some((_, body)) = &mut self.message {
            body.skip(bytes);
        }
    }

    /// The head, once the response is complete.
    #[inline]
    pub fn complete(&self) -> Option<Head> {
        self.message.filter(|(_, body)| body.is_done()).map(|(head, _)| head)
    }

    /// Whether a successful response has begun, and has not said how long it is.
    pub fn is_streaming(&self) -> bool {
        matches!(self.message, Some((Head { status: 200..300, .. }, Body::Chunked(_) | Body::UntilClose)))
    }

    /// The head, if the response would be complete were the connection to close now.
    pub fn complete_at_close(&self) -> Option<Head> {
        self.message.filter(|(_, body)| matches!(*body, Body::UntilClose | Body::DONE)).map(|(head, _)| head)
    }
}

/// Determines how the body is framed (RFC 9112, section 6.3). An interim response gives `None`.
fn framing(
    response: &httparse::Response,
    is_head_request: bool,
    grpc: &mut Option<StatusScanner>,
    observer: &mut impl Observer,
) -> Result<Option<(Head, Body)>, BadResponse> {
    let status = response.code.filter(|&status| status >= 100).ok_or(BadResponse::Malformed)?;
    if status < 200 && status != 101 {
        return Ok(None);
    }
    let (mut length, mut coded, mut close, mut keep_alive) = (None, None, status == 101, response.version == Some(1));
    let (mut grpc_status, mut trailers) = (None, None);
    observer.status(status);
    for &httparse::Header { name, value } in response.headers.iter() {
        observer.header(name, value);
        if name.eq_ignore_ascii_case("content-length") {
            length = Some(field::content_length(value, length).ok_or(BadResponse::Malformed)?);
        } else if name.eq_ignore_ascii_case("connection") {
            close |= field::has_member(value, "close");
            keep_alive |= field::has_member(value, "keep-alive");
        } else if name.eq_ignore_ascii_case("transfer-encoding") {
            let chunked = field::members(value).next_back().is_some_and(|last| last.eq_ignore_ascii_case(b"chunked"));
            coded = Some(if chunked { Body::CHUNKED } else { Body::UntilClose });
        } else if name.eq_ignore_ascii_case("grpc-status") {
            grpc_status = Some(grpc::status(value));
        } else if name.eq_ignore_ascii_case("content-type") {
            trailers = Trailers::of(value);
        }
    }
    *grpc = trailers.filter(|_| grpc_status.is_none()).map(StatusScanner::new);
    let body = if is_head_request || matches!(status, 101 | 204 | 304) {
        Body::DONE
    } else {
        coded.or(length.map(Body::Length)).unwrap_or(Body::UntilClose)
    };
    Ok(Some((Head { status, keep_alive: keep_alive && !close && body != Body::UntilClose, grpc_status }, body)))
}
