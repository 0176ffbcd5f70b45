//! HTTP/1.1: one request at a time.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::Duration;

use corewise_http::response::{BadResponse, Observer, ResponseReader};
use corewise_model::measurement::Fault;
use corewise_workload::request::Request;
use corewise_workload::source::{Order, Source};

use super::{Desk, End, Flight, fault};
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
    pub fn send(&mut self, transport: &mut Transport, source: &impl Source) -> io::Result<bool> {
        if let Some(flight) = &self.flight {
            let bytes = &source.request(&flight.order).bytes;
            self.unsent -= transport.send(&bytes[bytes.len() - self.unsent..])?;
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
                let reusable = head.keep_alive && used == count && self.unsent == 0;
                self.end(End::Answered { status: head.status, bytes: self.received }, reusable, &mut desk.ends);
            }
            (Ok(_), None) => {}
        }
    }

    pub fn lose(&mut self, error: &io::Error, ends: &mut VecDeque<(Flight, End)>) {
        let end = match (self.reader.whole_at_close(), self.received) {
            (Some(head), bytes) if error.kind() == ErrorKind::UnexpectedEof => {
                End::Answered { status: head.status, bytes }
            }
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
