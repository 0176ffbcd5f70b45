//! HTTP/2: several requests at a time.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use corewise_http::grpc::UNKNOWN;
use corewise_http::h2::{Client, Listener, StreamEnd};
use corewise_model::failure::FailureCause;
use corewise_workload::request::{EncodedRequest, GrpcCall};
use corewise_workload::source::Source;

use super::outcome::{AttemptEnd, InFlight, Response, ResponseSink, failure_cause};
use crate::transport::{Fill, Transport};

pub struct Http2 {
    client: Client<InFlight>,
    /// The number of requests that it has taken.
    taken: usize,
    was_prepared: bool,
}

impl Listener<InFlight> for ResponseSink {
    fn reads_headers(&self) -> bool {
        self.source.reads_headers() || self.streams.is_some()
    }

    fn header(&mut self, in_flight: &InFlight, name: &str, value: &[u8]) {
        self.on_header(in_flight, name, value);
    }

    fn status(&mut self, in_flight: &InFlight, status: u16) {
        self.on_status(in_flight, status);
    }

    fn content(&mut self, in_flight: &InFlight, bytes: &[u8]) {
        self.on_content(in_flight, bytes);
    }

    fn grpc_error(&mut self, in_flight: &InFlight, status: u16, message: &[u8]) {
        self.on_error_message(in_flight, status, message);
    }

    fn ended(&mut self, in_flight: InFlight, mut end: StreamEnd) {
        // Whatever responds to a gRPC call without a status is no gRPC server.
        if let StreamEnd::Response { grpc_status: status @ None, .. } = &mut end {
            *status = self.source.encoded(&in_flight.request).grpc.map(|_| UNKNOWN);
        }
        self.ends.push_back((in_flight, translate(end, AttemptEnd::Failed(FailureCause::Reset))));
    }
}

fn translate(end: StreamEnd, no_response: AttemptEnd) -> AttemptEnd {
    match end {
        StreamEnd::Response { status, bytes, grpc_status, is_uploaded } => {
            AttemptEnd::Response(Response { status, bytes, grpc_status, is_uploaded })
        }
        StreamEnd::ConnectionError => AttemptEnd::Failed(FailureCause::Http2Error),
        StreamEnd::Unprocessed => AttemptEnd::Unprocessed,
        StreamEnd::NoResponse => no_response,
        StreamEnd::Truncated => AttemptEnd::Failed(FailureCause::Truncated),
    }
}

impl Http2 {
    pub fn new(secure: bool, streams: usize) -> Self {
        Self { client: Client::new(secure, streams), taken: 0, was_prepared: false }
    }

    pub fn has_room(&self) -> bool {
        self.client.has_room()
    }

    pub fn is_finished(&self) -> bool {
        self.client.is_finished()
    }

    pub fn allowed_streams(&self) -> Option<usize> {
        self.client.allowed_streams()
    }

    pub fn prepare(&mut self, transport: &mut Transport, buffer: &mut [u8]) -> io::Result<()> {
        self.was_prepared = true;
        let mut is_valid = true;
        while transport.receive_all(buffer, |bytes| is_valid &= self.client.feed(bytes, &mut ()).is_ok())? == Fill::Full
            && is_valid
        {}
        let sent = transport.send(&self.client.output)?;
        self.client.output.drain(..sent);
        if is_valid { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    pub fn begin(&mut self, in_flight: InFlight, encoded: &EncodedRequest) {
        self.taken += 1;
        self.client.request(in_flight, &encoded.bytes, encoded.closes);
    }

    pub fn send(&mut self, transport: &mut Transport, sink: &mut ResponseSink) -> io::Result<bool> {
        loop {
            self.client.frame_bodies(sink);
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
        sink: &mut ResponseSink,
    ) -> io::Result<Fill> {
        transport.receive_all(buffer, |bytes| {
            if self.client.feed(bytes, sink).is_err() {
                let cause = if self.client.has_settings() { FailureCause::Malformed } else { FailureCause::NoHttp2 };
                sink.ends.extend(self.client.abandon().map(|(in_flight, _)| (in_flight, AttemptEnd::Failed(cause))));
            }
        })
    }

    pub fn fail(&mut self, error: &io::Error, ends: &mut VecDeque<(InFlight, AttemptEnd)>) {
        let was_used = self.client.has_settings() && (self.was_prepared || self.taken > self.client.tags().count());
        let no_response = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::AlertReceived(rustls::AlertDescription::NoApplicationProtocol)) => {
                AttemptEnd::Failed(FailureCause::NoHttp2)
            }
            _ if was_used => AttemptEnd::Stale,
            _ => AttemptEnd::Failed(failure_cause(error)),
        };
        ends.extend(self.client.abandon().map(|(in_flight, end)| (in_flight, translate(end, no_response))));
    }

    pub fn expire(&mut self, now: Duration, sink: &mut ResponseSink) -> Option<Duration> {
        while let Some((in_flight, was_streaming)) = self.client.cancel(|in_flight| sink.deadline(in_flight) <= now) {
            let is_unary = sink.source.encoded(&in_flight.request).grpc == Some(GrpcCall::Unary);
            sink.ends.push_back((in_flight, AttemptEnd::TimedOut { was_streaming: was_streaming && !is_unary }));
        }
        self.client.tags().map(|in_flight| sink.deadline(in_flight)).min()
    }
}
