//! Reads the requests that a client sent on one connection. One with any byte missing is skipped whole.

use std::mem::{MaybeUninit, take};
use std::net::IpAddr;

use corewise_http::body::Body;
use corewise_http::field;
use corewise_model::trace::Skip;

use super::Sink;
use super::responses::Responses;
use super::stream::{Origin, Piece};
use crate::record::MOST_HEAD_BYTES;
use crate::{Parts, Record};

const MOST_HEADERS: usize = 256;

enum State {
    /// The start of a head, or nothing between two requests.
    Head(Vec<u8>, Option<Origin>),
    /// A spoiled request has no record, but is followed to its end so that its body is not taken for another.
    Body(Option<Box<Record>>, Body),
    /// Until a segment starts as a request does.
    Lost,
}

const BETWEEN: State = State::Head(Vec::new(), None);

pub struct Requests {
    client: String,
    connection: u64,
    state: State,
    /// Whether a head has been read, which shows that this is HTTP.
    pub proven: bool,
}

/// Whether bytes look like the start of a request line.
pub fn opens_request(bytes: &[u8]) -> bool {
    let method = bytes.iter().take(20).take_while(|byte| byte.is_ascii_uppercase() || **byte == b'-').count();
    let target = bytes[method..].strip_prefix(b" ");
    let known = |target: &[u8]| matches!(target, [] | [b'/' | b'*', ..]) || target.starts_with(b"http");
    method >= 3 && target.is_some_and(|target| known(target) || bytes.starts_with(b"CONNECT"))
}

impl Requests {
    pub fn new(client: IpAddr, connection: u64) -> Self {
        Self { client: client.to_string(), connection, state: BETWEEN, proven: false }
    }

    pub fn take(&mut self, piece: Piece, responses: &mut Responses, sink: &mut Sink) {
        match piece {
            Piece::Bytes(mut bytes, origin) => {
                if matches!(self.state, State::Lost) && opens_request(bytes) {
                    self.state = BETWEEN;
                }
                while !bytes.is_empty() {
                    match self.feed(bytes, origin, responses, sink) {
                        Ok(used) => bytes = &bytes[used..],
                        Err(reason) => return self.lose(reason, bytes, responses, sink),
                    }
                }
            }
            Piece::Hole(length, reason) => match &mut self.state {
                State::Body(record, body) if body.content_ahead() >= length => {
                    body.skip(length);
                    spoil(record, reason, sink);
                    self.finish_if_whole(responses, sink);
                }
                _ => self.lose(reason, b"(not captured)", responses, sink),
            },
        }
    }

    pub fn close(&mut self, responses: &mut Responses, sink: &mut Sink) {
        if !self.is_idle() {
            self.lose(Skip::Incomplete, b"", responses, sink);
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.state, State::Head(_, None) | State::Lost)
    }

    pub fn weight(&self) -> usize {
        match &self.state {
            State::Head(head, _) => head.capacity(),
            State::Body(Some(record), _) => record.weight(),
            State::Body(None, _) | State::Lost => 0,
        }
    }

    /// Returns how many of the bytes it used.
    fn feed(
        &mut self,
        bytes: &[u8],
        origin: Origin,
        responses: &mut Responses,
        sink: &mut Sink,
    ) -> Result<usize, Skip> {
        let used = match &mut self.state {
            State::Lost => bytes.len(),
            State::Head(_, None) if matches!(bytes[0], b'\r' | b'\n') => 1,
            State::Head(head, first) => {
                let (mut head, first) = (take(head), *first.get_or_insert(origin));
                let held = head.len();
                if held > 0 {
                    head.extend_from_slice(bytes);
                }
                let text = if held > 0 { &head } else { bytes };
                // A head ends with a line, and parsing it again for every byte would take for ever.
                let parsed = if held == 0 || bytes.contains(&b'\n') { self.parse(text, first) } else { Ok(None) };
                let Ok(Some((length, record, body))) = parsed else {
                    let too_large = text.len() > MOST_HEAD_BYTES;
                    self.state = State::Head(if held > 0 { head } else { bytes.to_vec() }, Some(first));
                    return parsed.and(if too_large { Err(Skip::HeadTooLarge) } else { Ok(bytes.len()) });
                };
                responses.expect(first.acknowledged, text.starts_with(b"HEAD "));
                let record = record.inspect_err(|&reason| sink.skip(reason, first_line(text))).ok();
                (self.state, self.proven) = (State::Body(record.map(Box::new), body), true);
                length - held
            }
            State::Body(record, body) => {
                let keep = |content: &[u8]| {
                    if let Some(Err(reason)) = record.as_mut().map(|record| record.push_body(content)) {
                        spoil(record, reason, sink);
                    }
                };
                body.feed(bytes, keep).or(Err(Skip::BadRequest))?
            }
        };
        self.finish_if_whole(responses, sink);
        Ok(used)
    }

    /// The head's length, its record, and the body to come; none while the head is not whole.
    fn parse(&self, text: &[u8], origin: Origin) -> Result<Option<Parsed>, Skip> {
        let mut room = [const { MaybeUninit::uninit() }; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut []);
        let length = match request.parse_with_uninit_headers(text, &mut room) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) => return Ok(None),
            Err(httparse::Error::TooManyHeaders) => return Err(Skip::HeadTooLarge),
            Err(_) if self.proven || opens_request(text) => return Err(Skip::BadRequest),
            Err(_) => return Err(Skip::NotHttp),
        };
        let headers: Vec<_> = request.headers.iter().map(|header| (header.name.as_bytes(), header.value)).collect();
        let values = |wanted: &'static str| {
            headers
                .iter()
                .filter(move |(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))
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
        let parts = Parts {
            time: origin.time,
            client: self.client.as_bytes(),
            connection: Some(self.connection),
            method: request.method.unwrap_or_default().as_bytes(),
            host: values("host").next().unwrap_or_default(),
            target: request.path.unwrap_or_default().as_bytes(),
            headers: &headers,
            ..Parts::default()
        };
        Ok(Some((length, Record::new(parts.with_real_client()), body.ok_or(Skip::BadRequest)?)))
    }

    fn finish_if_whole(&mut self, responses: &mut Responses, sink: &mut Sink) {
        if let State::Body(record, Body::DONE) = &mut self.state {
            record.take().into_iter().for_each(|record| responses.await_answer(*record, sink));
            self.state = BETWEEN;
        }
    }

    fn lose(&mut self, reason: Skip, seen: &[u8], responses: &mut Responses, sink: &mut Sink) {
        match &mut self.state {
            State::Head(head, _) => sink.skip(reason, first_line(if head.is_empty() { seen } else { head })),
            State::Body(record, _) => spoil(record, reason, sink),
            State::Lost => {}
        }
        self.state = State::Lost;
        responses.miss_requests();
    }
}

type Parsed = (usize, Result<Record, Skip>, Body);

fn spoil(record: &mut Option<Box<Record>>, reason: Skip, sink: &mut Sink) {
    if let Some(record) = record.take() {
        sink.skip(reason, format!("{} {}", record.method(), record.target()).as_bytes());
    }
}

fn first_line(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr2(b'\r', b'\n', text).unwrap_or(text.len())]
}
