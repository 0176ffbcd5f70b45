//! HTTP/1.1: one request at a time.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::Duration;

use corewise_http::response::{BadResponse, Head, Observer, ResponseReader};
use corewise_model::failure::FailureCause;
use corewise_workload::request::EncodedRequest;
use corewise_workload::source::Source;

use super::outcome::{AttemptEnd, InFlight, Response, ResponseSink, failure_cause};
use crate::transport::{Fill, Received, Transport};

#[derive(Default)]
pub struct Http1 {
    in_flight: Option<InFlight>,
    reader: ResponseReader,
    reads_content: bool,
    /// The bytes of the request that are still to be written.
    unsent: usize,
    received: u64,
    was_used: bool,
    /// Whether no request may follow the one in flight.
    is_last: bool,
    has_server_closed: bool,
}

struct SinkObserver<'a>(&'a mut ResponseSink, &'a InFlight);

impl Observer for SinkObserver<'_> {
    #[inline]
    fn status(&mut self, status: u16) {
        self.0.on_status(self.1, status);
    }

    #[inline]
    fn header(&mut self, name: &str, value: &[u8]) {
        self.0.on_header(self.1, name, value);
    }

    #[inline]
    fn content(&mut self, bytes: &[u8]) {
        self.0.on_content(self.1, bytes);
    }
}

impl Http1 {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.in_flight.is_none() && !self.is_last
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.in_flight.is_none() && self.is_last
    }

    /// Whether the whole response to its last request has come.
    pub fn is_answered(&self) -> bool {
        self.reader.complete().is_some()
    }

    pub fn is_server_closing(&self) -> bool {
        !self.has_server_closed && self.unsent == 0 && self.reader.complete().is_some_and(|head| !head.keep_alive)
    }

    pub fn prepare(&mut self, transport: &mut Transport, buffer: &mut [u8]) -> io::Result<()> {
        // From now on it is idle, so the server may close it just as a request is sent.
        self.was_used = true;
        while transport.receive_all(buffer, |bytes| self.is_last |= !bytes.is_empty())? == Fill::Full && !self.is_last {
        }
        transport.send(&[]).map(drop)
    }

    #[inline]
    pub fn begin(&mut self, in_flight: InFlight, encoded: &EncodedRequest) {
        *self = Self {
            in_flight: Some(in_flight),
            reader: ResponseReader::new(encoded.is_head),
            reads_content: encoded.reads_content,
            unsent: encoded.bytes.len(),
            received: 0,
            was_used: self.was_used,
            is_last: encoded.closes,
            has_server_closed: false,
        };
    }

    #[inline]
    pub fn send(&mut self, transport: &mut Transport, sink: &mut ResponseSink) -> io::Result<bool> {
        if let Some(in_flight) = &self.in_flight {
            let bytes = &sink.source.encoded(&in_flight.request).bytes;
            self.unsent -= transport.send(&bytes[bytes.len() - self.unsent..])?;
            if let (0, Some(head)) = (self.unsent, self.reader.complete()) {
                self.end(self.response(head), head.keep_alive, &mut sink.ends);
            }
        }
        Ok(self.unsent > 0 || !self.is_last)
    }

    #[inline]
    pub fn receive(
        &mut self,
        transport: &mut Transport,
        closing: bool,
        buffer: &mut [u8],
        sink: &mut ResponseSink,
    ) -> io::Result<Fill> {
        let unwanted = if self.reads_content || sink.reads_content() { 0 } else { self.reader.content_ahead() };
        let fill = transport.receive(buffer, unwanted, |received| self.take(received, sink))?;
        self.is_last |= closing;
        self.has_server_closed |= closing;
        // With the response complete, even a read that filled the buffer need not be followed by another.
        Ok(if self.in_flight.is_none() { Fill::Empty } else { fill })
    }

    #[inline]
    fn take(&mut self, received: Received, sink: &mut ResponseSink) {
        let Some(in_flight) = &self.in_flight else {
            // The server sent bytes that belong to no request.
            self.is_last = true;
            return;
        };
        let (count, used) = match received {
            Received::Discarded(count) => {
                self.reader.skip(count as u64);
                sink.source.discarded(&in_flight.request, count);
                (count, Ok(count))
            }
            Received::Bytes(bytes) => (bytes.len(), self.reader.feed(bytes, &mut SinkObserver(sink, in_flight))),
        };
        self.received += count as u64;
        match (used, self.reader.complete()) {
            (Err(BadResponse::Malformed), _) => {
                self.end(AttemptEnd::Failed(FailureCause::Malformed), false, &mut sink.ends)
            }
            (Err(BadResponse::HeadTooLarge), _) => {
                self.end(AttemptEnd::Failed(FailureCause::HeadTooLarge), false, &mut sink.ends)
            }
            (Ok(used), Some(head)) => {
                self.is_last |= used < count;
                // An early success counts only if the server goes on to read the rest of the request body.
                if self.unsent == 0 || !(200..300).contains(&head.status) {
                    self.end(self.response(head), head.keep_alive && self.unsent == 0, &mut sink.ends);
                }
            }
            (Ok(_), None) => {}
        }
    }

    #[inline]
    fn response(&self, Head { status, grpc_status, .. }: Head) -> AttemptEnd {
        AttemptEnd::Response(Response { status, bytes: self.received, grpc_status, is_uploaded: self.unsent == 0 })
    }

    pub fn fail(&mut self, error: &io::Error, ends: &mut VecDeque<(InFlight, AttemptEnd)>) {
        // A server that closes with a body unread resets the connection, which then ends its response.
        self.has_server_closed = true;
        let has_closed = error.kind() == ErrorKind::UnexpectedEof || self.unsent > 0;
        let end = match (self.reader.complete_at_close(), self.received) {
            (Some(head), _) if has_closed => self.response(head),
            (_, 0) if self.was_used => AttemptEnd::Stale,
            (_, 0) => AttemptEnd::Failed(failure_cause(error)),
            _ => AttemptEnd::Failed(FailureCause::Truncated),
        };
        self.end(end, false, ends);
    }

    pub fn expire(&mut self, now: Duration, sink: &mut ResponseSink) -> Option<Duration> {
        let deadline = sink.deadline(self.in_flight.as_ref()?);
        if deadline <= now {
            self.end(AttemptEnd::TimedOut { was_streaming: self.reader.is_streaming() }, false, &mut sink.ends);
        }
        (deadline > now).then_some(deadline)
    }

    #[inline]
    fn end(&mut self, end: AttemptEnd, reusable: bool, ends: &mut VecDeque<(InFlight, AttemptEnd)>) {
        (self.was_used, self.is_last) = (true, self.is_last || !reusable);
        if let Some(in_flight) = self.in_flight.take() {
            ends.push_back((in_flight, end));
        }
    }
}
