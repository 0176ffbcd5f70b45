//! HTTP/2: several requests at a time.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use corewise_http::h2::{Client, Listener, StreamEnd};
use corewise_model::measurement::Fault;
use corewise_workload::request::Request;
use corewise_workload::source::Source;

use super::{Desk, End, Flight, Response, fault};
use crate::transport::{Fill, Transport};

pub struct Http2 {
    client: Client<Flight>,
    /// Requests that it has taken.
    taken: usize,
    was_prepared: bool,
}

impl<S: Source> Listener<Flight> for Desk<S> {
    fn reads_headers(&self) -> bool {
        self.source.reads_headers()
    }

    fn header(&mut self, flight: &Flight, name: &str, value: &[u8]) {
        self.source.header(&flight.order, name, value);
    }

    fn content(&mut self, flight: &Flight, bytes: &[u8]) {
        self.source.content(&flight.order, bytes);
    }

    fn ended(&mut self, flight: Flight, end: StreamEnd) {
        self.ends.push_back((flight, translate(end, End::Broken(Fault::Reset))));
    }
}

fn translate(end: StreamEnd, unanswered: End) -> End {
    match end {
        StreamEnd::Answered { status, bytes, grpc_status, is_uploaded } => {
            End::Answered(Response { status, bytes, grpc_status, is_uploaded })
        }
        StreamEnd::ConnectionError => End::Broken(Fault::Http2Error),
        StreamEnd::Unprocessed => End::Unprocessed,
        StreamEnd::Unanswered => unanswered,
        StreamEnd::Truncated => End::Broken(Fault::Truncated),
    }
}

impl Http2 {
    pub fn new(secure: bool, streams: usize) -> Self {
        Self { client: Client::new(secure, streams), taken: 0, was_prepared: false }
    }

    pub fn has_room(&self) -> bool {
        self.client.has_room()
    }

    pub fn is_spent(&self) -> bool {
        self.client.is_spent()
    }

    pub fn allowed_streams(&self) -> Option<usize> {
        self.client.allowed_streams()
    }

    pub fn prepare(&mut self, transport: &mut Transport, buffer: &mut [u8]) -> io::Result<()> {
        self.was_prepared = true;
        let mut is_sound = true;
        while transport.receive_all(buffer, |bytes| is_sound &= self.client.feed(bytes, &mut ()).is_ok())? == Fill::Full
            && is_sound
        {}
        let sent = transport.send(&self.client.output)?;
        self.client.output.drain(..sent);
        if is_sound { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    pub fn begin(&mut self, flight: Flight, request: &Request) {
        self.taken += 1;
        self.client.request(flight, &request.bytes, request.closes);
    }

    pub fn send(&mut self, transport: &mut Transport, desk: &mut Desk<impl Source>) -> io::Result<bool> {
        loop {
            self.client.frame_bodies(desk);
            let sent = transport.send(&self.client.output)?;
            self.client.output.drain(..sent);
            if sent == 0 || !self.client.output.is_empty() {
                return Ok(true);
            }
        }
    }

    pub fn receive(
        &mut self,
        transport: &mut Transport,
        _closing: bool,
        buffer: &mut [u8],
        desk: &mut Desk<impl Source>,
    ) -> io::Result<Fill> {
        transport.receive_all(buffer, |bytes| {
            if self.client.feed(bytes, desk).is_err() {
                let fault = if self.client.is_greeted() { Fault::Malformed } else { Fault::NoHttp2 };
                desk.ends.extend(self.client.abandon().map(|(flight, _)| (flight, End::Broken(fault))));
            }
        })
    }

    pub fn lose(&mut self, error: &io::Error, ends: &mut VecDeque<(Flight, End)>) {
        let was_used = self.client.is_greeted() && (self.was_prepared || self.taken > self.client.tags().count());
        let unanswered = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::AlertReceived(rustls::AlertDescription::NoApplicationProtocol)) => {
                End::Broken(Fault::NoHttp2)
            }
            _ if was_used => End::Stale,
            _ => End::Broken(fault(error)),
        };
        ends.extend(self.client.abandon().map(|(flight, end)| (flight, translate(end, unanswered))));
    }

    pub fn expire(&mut self, now: Duration, ends: &mut VecDeque<(Flight, End)>) -> Option<Duration> {
        while let Some(flight) = self.client.cancel(|flight| flight.deadline <= now) {
            ends.push_back((flight, End::TimedOut));
        }
        self.client.tags().map(|flight| flight.deadline).min()
    }
}
