//! The requests on a connection, and how their ends are reported.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::Duration;

use corewise_model::failure::FailureCause;
use corewise_workload::source::{ScheduledRequest, Source};
use corewise_workload::source_factory::AnySource;

use crate::examples::ErrorBodies;
use crate::streams::{StreamId, StreamTracker};

/// A request that has been admitted and has not ended.
#[derive(Clone, Copy, Debug)]
pub struct InFlight {
    pub request: ScheduledRequest,
    /// When it times out.
    pub deadline: Duration,
    /// The index of the target's address that it goes to.
    pub address: usize,
    pub retries: u8,
    pub stream: StreamId,
}

/// How one attempt at a request ended on its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptEnd {
    Response(Response),
    /// The server closed a kept-alive connection just as the request was sent, which HTTP allows.
    Stale,
    /// An HTTP/2 server says that it has not processed the request.
    Unprocessed,
    Failed(FailureCause),
    /// The server closed the WebSocket, with this code if it gave one.
    WebSocketClosed(Option<u16>),
    /// `was_streaming` is whether a successful response of unknown length had begun.
    TimedOut {
        was_streaming: bool,
    },
}

/// A complete response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    pub bytes: u64,
    pub grpc_status: Option<u16>,
    /// Whether the server took all of the request's body.
    pub is_uploaded: bool,
}

/// Where connections report: headers and content go to the request source, and ends are queued for the event loop.
pub struct ResponseSink {
    pub source: AnySource,
    pub error_bodies: ErrorBodies,
    /// Present if times within responses are measured.
    pub streams: Option<Box<StreamTracker>>,
    pub ends: VecDeque<(InFlight, AttemptEnd)>,
    /// The first TLS error, as rustls words it.
    pub tls_error: Option<String>,
    /// See [`Measurement::unmatched_messages`](corewise_model::measurement::Measurement).
    pub unmatched_messages: u64,
}

impl ResponseSink {
    pub fn new(source: AnySource, streams: Option<Box<StreamTracker>>) -> Self {
        let (error_bodies, ends, tls_error, unmatched_messages) = Default::default();
        Self { source, error_bodies, streams, ends, tls_error, unmatched_messages }
    }

    /// Notes a request that will be counted.
    #[inline]
    pub fn begin(&mut self, request: &ScheduledRequest) -> StreamId {
        self.streams.as_mut().map(|streams| streams.begin(request, self.source.encoded(request))).unwrap_or_default()
    }

    /// Whether content is wanted even where the request source does not read it.
    #[inline]
    pub fn reads_content(&self) -> bool {
        self.error_bodies.is_reading() || self.streams.as_ref().is_some_and(|streams| streams.reads_content())
    }

    /// When a request is ended by the generator: at its timeout, or at the end of its hold.
    #[inline]
    pub fn deadline(&self, in_flight: &InFlight) -> Duration {
        self.streams.as_ref().and_then(|streams| streams.held_until(in_flight.stream)).unwrap_or(in_flight.deadline)
    }

    #[inline]
    pub fn on_status(&mut self, InFlight { request, stream, .. }: &InFlight, status: u16) {
        self.error_bodies.begin(request, status);
        self.streams.iter_mut().for_each(|streams| streams.status(*stream, status));
    }

    #[inline]
    pub fn on_header(&mut self, InFlight { request, stream, .. }: &InFlight, name: &str, value: &[u8]) {
        self.source.header(request, name, value);
        self.error_bodies.of(request).into_iter().for_each(|kept| kept.add_header(name, value));
        self.streams.iter_mut().for_each(|streams| streams.header(*stream, name, value));
    }

    #[inline]
    pub fn on_content(&mut self, InFlight { request, stream, .. }: &InFlight, bytes: &[u8]) {
        self.source.content(request, bytes);
        self.error_bodies.of(request).into_iter().for_each(|kept| kept.add_content(bytes));
        self.streams.iter_mut().for_each(|streams| streams.content(*stream, bytes));
    }

    /// Notes the end of an event in a protocol whose own frames mark that.
    pub fn on_event(&mut self, in_flight: &InFlight) {
        self.streams.iter_mut().for_each(|streams| streams.event(in_flight.stream));
    }

    /// Keeps what the server has said of a failure, where that is not the response's content.
    #[cold]
    pub fn on_error_message(&mut self, InFlight { request, .. }: &InFlight, status: u16, message: &[u8]) {
        if self.error_bodies.of(request).is_none() {
            self.error_bodies.begin(request, status);
            self.error_bodies.of(request).into_iter().for_each(|kept| kept.add_content(message));
        }
    }
}

/// The cause to report for an I/O error before any response.
pub fn failure_cause(error: &io::Error) -> FailureCause {
    use ErrorKind::*;
    match error.kind() {
        ConnectionRefused => FailureCause::Refused,
        UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe => FailureCause::Reset,
        InvalidData => FailureCause::Tls,
        _ => FailureCause::Unreachable,
    }
}
