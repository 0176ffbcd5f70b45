//! Parses the requests on one connection. A request with any byte missing is skipped.

use std::mem::{MaybeUninit, take};
use std::net::IpAddr;

use corewise_http::body::Body;
use corewise_http::field;
use corewise_model::skip::SkipReason;

use super::responses::ResponseParser;
use super::sink::CaptureSink;
use super::stream::{SegmentInfo, StreamEvent};
use crate::record::MAX_HEAD_BYTES;
use crate::{Record, RecordParts};

const MAX_HEADERS: usize = 256;

enum RequestState {
    /// The start of a head, or nothing between two requests.
    Head(Vec<u8>, Option<SegmentInfo>),
    /// A skipped request has no record, but its body is still consumed so that it is not parsed as a request.
    Body(Option<Box<Record>>, Body),
    /// Out of sync, until a segment starts like a request.
    OutOfSync,
}

const IDLE: RequestState = RequestState::Head(Vec::new(), None);

pub struct RequestParser {
    client: String,
    connection: u64,
    state: RequestState,
    /// Whether a head has been read, which shows that this is HTTP.
    pub is_confirmed_http: bool,
}

/// Whether bytes look like the start of a request line.
pub fn starts_request(bytes: &[u8]) -> bool {
    let method = bytes.iter().take(20).take_while(|byte| byte.is_ascii_uppercase() || **byte == b'-').count();
    let target = bytes[method..].strip_prefix(b" ");
    let known = |target: &[u8]| matches!(target, [] | [b'/' | b'*', ..]) || target.starts_with(b"http");
    method >= 3 && target.is_some_and(|target| known(target) || bytes.starts_with(b"CONNECT"))
}

impl RequestParser {
    pub fn new(client: IpAddr, connection: u64) -> Self {
        Self { client: client.to_string(), connection, state: IDLE, is_confirmed_http: false }
    }

    pub fn take(&mut self, event: StreamEvent, responses: &mut ResponseParser, sink: &mut CaptureSink) {
        match event {
            StreamEvent::Bytes(mut bytes, info) => {
                if matches!(self.state, RequestState::OutOfSync) && starts_request(bytes) {
                    self.state = IDLE;
                }
                while !bytes.is_empty() {
                    match self.feed(bytes, info, responses, sink) {
                        Ok(used) => bytes = &bytes[used..],
                        Err(reason) => return self.lose_sync(reason, bytes, responses, sink),
                    }
                }
            }
            StreamEvent::Hole(length, reason) => match &mut self.state {
                RequestState::Body(record, body) if body.content_ahead() >= length => {
                    body.skip(length);
                    skip_request(record, reason, sink);
                    self.finish_if_complete(responses, sink);
                }
                _ => self.lose_sync(reason, b"(not captured)", responses, sink),
            },
        }
    }

    pub fn close(&mut self, responses: &mut ResponseParser, sink: &mut CaptureSink) {
        if !self.is_idle() {
            self.lose_sync(SkipReason::Incomplete, b"", responses, sink);
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.state, RequestState::Head(_, None) | RequestState::OutOfSync)
    }

    pub fn memory_bytes(&self) -> usize {
        match &self.state {
            RequestState::Head(head, _) => head.capacity(),
            RequestState::Body(Some(record), _) => record.memory_bytes(),
            RequestState::Body(None, _) | RequestState::OutOfSync => 0,
        }
    }

    /// Returns how many of the bytes it used.
    fn feed(
        &mut self,
        bytes: &[u8],
        info: SegmentInfo,
        responses: &mut ResponseParser,
        sink: &mut CaptureSink,
    ) -> Result<usize, SkipReason> {
        let used = match &mut self.state {
            RequestState::OutOfSync => bytes.len(),
            RequestState::Head(_, None) if matches!(bytes[0], b'\r' | b'\n') => 1,
            RequestState::Head(head, first) => {
                let (mut head, first) = (take(head), *first.get_or_insert(info));
                let held = head.len();
                if held > 0 {
                    head.extend_from_slice(bytes);
                }
                let text = if held > 0 { &head } else { bytes };
                // Only a newline can complete a head, and reparsing it for every byte would take quadratic time.
                let parsed = if held == 0 || bytes.contains(&b'\n') { self.parse(text, first) } else { Ok(None) };
                let Ok(Some((length, record, body))) = parsed else {
                    let too_large = text.len() > MAX_HEAD_BYTES;
                    self.state = RequestState::Head(if held > 0 { head } else { bytes.to_vec() }, Some(first));
                    return parsed.and(if too_large { Err(SkipReason::HeadTooLarge) } else { Ok(bytes.len()) });
                };
                responses.expect(first.acknowledged, text.starts_with(b"HEAD "));
                let record = record.inspect_err(|&reason| sink.skip(reason, first_line(text))).ok();
                (self.state, self.is_confirmed_http) = (RequestState::Body(record.map(Box::new), body), true);
                length - held
            }
            RequestState::Body(record, body) => {
                let keep = |content: &[u8]| {
                    if let Some(Err(reason)) = record.as_mut().map(|record| record.push_body(content)) {
                        skip_request(record, reason, sink);
                    }
                };
                body.feed(bytes, keep).or(Err(SkipReason::BadRequest))?
            }
        };
        self.finish_if_complete(responses, sink);
        Ok(used)
    }

    /// The head's length, its record, and its body's framing. None while the head is incomplete.
    fn parse(&self, text: &[u8], info: SegmentInfo) -> Result<Option<ParsedHead>, SkipReason> {
        let mut header_buffer = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut []);
        let length = match request.parse_with_uninit_headers(text, &mut header_buffer) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) => return Ok(None),
            Err(httparse::Error::TooManyHeaders) => return Err(SkipReason::HeadTooLarge),
            Err(_) if self.is_confirmed_http || starts_request(text) => return Err(SkipReason::BadRequest),
            Err(_) => return Err(SkipReason::NotHttp),
        };
        let headers: Vec<_> = request.headers.iter().map(|header| (header.name.as_bytes(), header.value)).collect();
        let values = |header: &'static str| {
            headers
                .iter()
                .filter(move |(name, _)| name.eq_ignore_ascii_case(header.as_bytes()))
                .map(|(_, value)| *value)
        };
        let mut codings = values("transfer-encoding").flat_map(field::members);
        let body = match codings.next() {
            // A body under a further coding could not be sent as it was, since the header is not kept.
            Some(coding) => {
                (coding.eq_ignore_ascii_case(b"chunked") && codings.next().is_none()).then_some(Body::CHUNKED)
            }
            None => values("content-length")
                .try_fold(None, |earlier, value| field::content_length(value, earlier).map(Some))
                .map(|length| Body::Length(length.unwrap_or(0))),
        };
        let parts = RecordParts {
            time: info.time,
            client: self.client.as_bytes(),
            connection: Some(self.connection),
            method: request.method.unwrap_or_default().as_bytes(),
            host: values("host").next().unwrap_or_default(),
            target: request.path.unwrap_or_default().as_bytes(),
            headers: &headers,
            ..RecordParts::default()
        };
        Ok(Some((length, Record::new(parts.with_real_client()), body.ok_or(SkipReason::BadRequest)?)))
    }

    fn finish_if_complete(&mut self, responses: &mut ResponseParser, sink: &mut CaptureSink) {
        if let RequestState::Body(record, Body::DONE) = &mut self.state {
            record.take().into_iter().for_each(|record| responses.await_response(*record, sink));
            self.state = IDLE;
        }
    }

    fn lose_sync(&mut self, reason: SkipReason, seen: &[u8], responses: &mut ResponseParser, sink: &mut CaptureSink) {
        match &mut self.state {
            RequestState::Head(head, _) => sink.skip(reason, first_line(if head.is_empty() { seen } else { head })),
            RequestState::Body(record, _) => skip_request(record, reason, sink),
            RequestState::OutOfSync => {}
        }
        self.state = RequestState::OutOfSync;
        responses.miss_requests();
    }
}

type ParsedHead = (usize, Result<Record, SkipReason>, Body);

fn skip_request(record: &mut Option<Box<Record>>, reason: SkipReason, sink: &mut CaptureSink) {
    if let Some(record) = record.take() {
        sink.skip(reason, format!("{} {}", record.method(), record.target()).as_bytes());
    }
}

fn first_line(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr2(b'\r', b'\n', text).unwrap_or(text.len())]
}
