//! HTTP/1.1: one request at a time.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::Duration;

use corewise_http::response::{BadResponse, Head, Observer, ResponseReader};
use corewise_model::measurement::Fault;
use corewise_workload::request::Request;
use corewise_workload::source::{Order, Source};

use super::{Desk, End, Flight, Response, fault};
use crate::transport::{Fill, Part, Transport};

#[derive(Default)]
pub struct Http1 {
    flight: Option<Flight>,
    reader: ResponseReader,
    reads_content: bool,
    /// What is still to be sent of the request.
    unsent: usize,
    received: u64,
    was_used: bool,
    /// No request follows the one in flight.
    is_last: bool,
}

struct Watcher<'a, S>(&'a mut S, &'a Order);

impl<S: Source> Observer for Watcher<'_, S> {
    #[inline]
    fn header(&mut self, name: &str, value: &[u8]) {
        self.0.header(self.1, name, value);
    }

    #[inline]
    fn content(&mut self, bytes: &[u8]) {
        self.0.content(self.1, bytes);
    }
}

impl Http1 {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.flight.is_none() && !self.is_last
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.flight.is_none() && self.is_last
    }

    pub fn prepare(&mut self, transport: &mut Transport, buffer: &mut [u8]) -> io::Result<()> {
        // From here on it is idle, and the server may close it just as a request leaves.
        self.was_used = true;
        while transport.receive_all(buffer, |bytes| self.is_last |= !bytes.is_empty())? == Fill::Full && !self.is_last {
        }
        transport.send(&[]).map(drop)
    }

    #[inline]
    pub fn begin(&mut self, flight: Flight, request: &Request) {
        *self = Self {
            flight: Some(flight),
            reader: ResponseReader::new(request.is_head),
            reads_content: request.reads_content,
            unsent: request.bytes.len(),
            received: 0,
            was_used: self.was_used,
            is_last: request.closes,
        };
    }

    #[inline]
    pub fn send(&mut self, transport: &mut Transport, desk: &mut Desk<impl Source>) -> io::Result<bool> {
        if let Some(flight) = &self.flight {
            let bytes = &desk.source.request(&flight.order).bytes;
            self.unsent -= transport.send(&bytes[bytes.len() - self.unsent..])?;
            if let (0, Some(head)) = (self.unsent, self.reader.whole()) {
                self.end(self.answered(head), head.keep_alive, &mut desk.ends);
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
        desk: &mut Desk<impl Source>,
    ) -> io::Result<Fill> {
        let unwanted = if self.reads_content { 0 } else { self.reader.content_ahead() };
        let fill = transport.receive(buffer, unwanted, |part| self.take(part, desk))?;
        self.is_last |= closing;
        // With the answer whole, a read that filled its space need not be followed by another.
        Ok(if self.flight.is_none() { Fill::Empty } else { fill })
    }

    #[inline]
    fn take(&mut self, part: Part, desk: &mut Desk<impl Source>) {
        let Some(flight) = &self.flight else {
            // Bytes that answer nothing.
            self.is_last = true;
            return;
        };
        let (count, used) = match part {
            Part::Discarded(count) => {
                self.reader.skip(count as u64);
                desk.source.discarded(&flight.order, count);
                (count, Ok(count))
            }
            Part::Bytes(bytes) => (bytes.len(), self.reader.feed(bytes, &mut Watcher(&mut desk.source, &flight.order))),
        };
        self.received += count as u64;
        match (used, self.reader.whole()) {
            (Err(BadResponse::Malformed), _) => self.end(End::Broken(Fault::Malformed), false, &mut desk.ends),
            (Err(BadResponse::HeadTooLarge), _) => self.end(End::Broken(Fault::HeadTooLarge), false, &mut desk.ends),
            (Ok(used), Some(head)) => {
                self.is_last |= used < count;
                // An early success holds only if the server goes on to take the rest of the body.
                if self.unsent == 0 || !(200..300).contains(&head.status) {
                    self.end(self.answered(head), head.keep_alive && self.unsent == 0, &mut desk.ends);
                }
            }
            (Ok(_), None) => {}
        }
    }

    #[inline]
    fn answered(&self, Head { status, grpc_status, .. }: Head) -> End {
        End::Answered(Response { status, bytes: self.received, grpc_status, is_uploaded: self.unsent == 0 })
    }

    pub fn lose(&mut self, error: &io::Error, ends: &mut VecDeque<(Flight, End)>) {
        // A server that closes with a body unread resets the connection, which then ends its response.
        let has_closed = error.kind() == ErrorKind::UnexpectedEof || self.unsent > 0;
        let end = match (self.reader.whole_at_close(), self.received) {
            (Some(head), _) if has_closed => self.answered(head),
            (_, 0) if self.was_used => End::Stale,
            (_, 0) => End::Broken(fault(error)),
            _ => End::Broken(Fault::Truncated),
        };
        self.end(end, false, ends);
    }

    pub fn expire(&mut self, now: Duration, ends: &mut VecDeque<(Flight, End)>) -> Option<Duration> {
        if self.flight?.deadline <= now {
            self.end(End::TimedOut, false, ends);
        }
        Some(self.flight?.deadline)
    }

    #[inline]
    fn end(&mut self, end: End, reusable: bool, ends: &mut VecDeque<(Flight, End)>) {
        (self.was_used, self.is_last) = (true, self.is_last || !reusable);
        if let Some(flight) = self.flight.take() {
            ends.push_back((flight, end));
        }
    }
}
