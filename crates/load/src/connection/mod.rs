//! One connection, in any protocol. It takes requests while it has room, and reports the end of each exactly once.

mod http1;
mod http2;
mod outcome;
mod upgrade;
mod websocket;

use std::io;
use std::time::Duration;

use corewise_model::failure::FailureCause;
use corewise_workload::protocol::Replies;
use corewise_workload::request::EncodedRequest;

use self::http1::Http1;
use self::http2::Http2;
pub use self::outcome::{AttemptEnd, InFlight, Response, ResponseSink, failure_cause};
use self::websocket::WebSocket;
use crate::transport::{BULK_READ_BYTES, Fill, Transport};

/// The most reads for one event, so that an endless body cannot starve the other connections.
const MAX_READS_PER_EVENT: usize = 16;

pub struct Connection {
    pub transport: Transport,
    protocol: Protocol,
}

enum Protocol {
    Http1(Http1),
    Http2(Box<Http2>),
    WebSocket(Box<WebSocket>),
}

/// Calls the same method in any protocol.
macro_rules! delegate {
    ($protocol:expr, $http:ident => $call:expr) => {
        match $protocol {
            Protocol::Http1($http) => $call,
            Protocol::Http2($http) => $call,
            Protocol::WebSocket($http) => $call,
        }
    };
}

impl Connection {
    /// With `streams`, it takes that many requests at once: as a WebSocket if it has `replies`, and else in HTTP/2.
    pub fn new(transport: Transport, streams: Option<usize>, replies: Option<&Replies>) -> Self {
        let protocol = match (streams, replies) {
            (None, _) => Protocol::Http1(Http1::default()),
            (Some(streams), None) => Protocol::Http2(Http2::new(transport.is_secure(), streams).into()),
            (Some(streams), Some(replies)) => Protocol::WebSocket(WebSocket::new(replies.clone(), streams).into()),
        };
        Self { protocol, transport }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        delegate!(&self.protocol, http => http.has_room())
    }

    /// Whether it has no request in flight and can take no more.
    #[inline]
    pub fn is_finished(&self) -> bool {
        delegate!(&self.protocol, http => http.is_finished())
    }

    /// Whether the server's last response said that it would close, and its FIN has not come yet.
    pub fn is_server_closing(&self) -> bool {
        matches!(&self.protocol, Protocol::Http1(http) if http.is_server_closing())
    }

    /// Whether its handshakes are over: that of TLS, and HTTP/2's settings or a WebSocket's upgrade.
    pub fn is_ready(&self) -> bool {
        !self.transport.is_handshaking()
            && match &self.protocol {
                Protocol::Http1(_) => true,
                Protocol::Http2(http) => http.allowed_streams().is_some(),
                Protocol::WebSocket(socket) => socket.is_open(),
            }
    }

    /// Has a WebSocket that is opened before its first message upgrade with the next of these requests.
    pub fn upgrade(&mut self, requests: &mut impl Iterator<Item = Vec<u8>>) {
        if let Protocol::WebSocket(socket) = &mut self.protocol {
            requests.next().into_iter().for_each(|request| socket.upgrade(&request));
        }
    }

    /// The server's limit on HTTP/2 streams, once it is known.
    pub fn allowed_streams(&self) -> Option<usize> {
        if let Protocol::Http2(http) = &self.protocol { http.allowed_streams() } else { None }
    }

    /// Continues the handshakes of a connection that is opened before its first request.
    pub fn prepare(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        delegate!(&mut self.protocol, http => http.prepare(&mut self.transport, buffer))
    }

    /// Takes a request, which the next [`Self::send`] writes.
    #[inline]
    pub fn begin(&mut self, in_flight: InFlight, encoded: &EncodedRequest) {
        delegate!(&mut self.protocol, http => http.begin(in_flight, encoded));
    }

    /// Writes as much as the socket accepts. Returns whether the connection may ever have more to write.
    #[inline]
    pub fn send(&mut self, sink: &mut ResponseSink) -> bool {
        let sent = delegate!(&mut self.protocol, http => http.send(&mut self.transport, sink));
        sent.inspect_err(|error| self.fail_to_send(error, sink)).is_ok_and(|more| more || self.transport.is_secure())
    }

    /// Handles a failed write. A server that rejects an upload responds and closes, and that response can still be
    /// read.
    #[cold]
    fn fail_to_send(&mut self, error: &io::Error, sink: &mut ResponseSink) {
        if failure_cause(error) == FailureCause::Reset {
            let buffer = &mut vec![0; BULK_READ_BYTES];
            let mut receive =
                || delegate!(&mut self.protocol, http => http.receive(&mut self.transport, true, buffer, sink));
            if let Some(end) = (0..MAX_READS_PER_EVENT).find_map(|_| receive().err()) {
                return self.fail(&end, sink);
            }
        }
        self.fail(error, sink);
    }

    /// Reads and writes after a readiness event. `closing` is whether the event says that the peer has closed or
    /// failed. Returns whether there is more to read.
    #[inline]
    pub fn on_ready(&mut self, closing: bool, buffer: &mut [u8], sink: &mut ResponseSink) -> bool {
        // Reading comes first: a server may respond and close before it has read all of a body.
        for _ in 0..MAX_READS_PER_EVENT {
            match delegate!(&mut self.protocol, http => http.receive(&mut self.transport, closing, buffer, sink)) {
                // A short read has emptied the socket, so no further read is needed unless a close is pending.
                Ok(Fill::Short) if closing && !self.is_finished() => continue,
                Ok(Fill::Full) if !self.is_finished() => continue,
                Ok(_) => _ = self.send(sink),
                Err(error) => self.fail(&error, sink),
            }
            return false;
        }
        true
    }

    /// Ends the connection and every request on it after an I/O error.
    #[cold]
    pub fn fail(&mut self, error: &io::Error, sink: &mut ResponseSink) {
        if failure_cause(error) == FailureCause::Tls {
            sink.tls_error.get_or_insert_with(|| error.to_string());
        }
        delegate!(&mut self.protocol, http => http.fail(error, &mut sink.ends));
    }

    /// Times out the requests that are overdue, and returns the earliest deadline of the others.
    pub fn expire(&mut self, now: Duration, sink: &mut ResponseSink) -> Option<Duration> {
        delegate!(&mut self.protocol, http => http.expire(now, sink))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        match &mut self.protocol {
            // A reset could spare the server work that a real client's abandoned request would cause.
            Protocol::Http1(http) if !http.is_answered() => return,
            Protocol::WebSocket(socket) => socket.leave(&mut self.transport),
            Protocol::Http1(_) | Protocol::Http2(_) => {}
        }
        // Real clients each have their own ports. Here TIME_WAIT would take half of them at 235 connections a second, and
        // then each connect searches for over a millisecond.
        self.transport.socket.skip_time_wait();
    }
}
