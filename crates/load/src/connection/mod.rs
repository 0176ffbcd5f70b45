//! One connection, in either version of HTTP. It takes requests while it has room, and reports each one's end once.

mod http1;
mod http2;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::Duration;

use corewise_model::measurement::Fault;
use corewise_workload::request::Request;
use corewise_workload::source::{Order, Source};

use self::http1::Http1;
use self::http2::Http2;
use crate::transport::{BULK_BYTES, Fill, Transport};

/// Reads before the other connections get their turn, so that an endless body cannot hold up the loop.
const READS_PER_TURN: usize = 16;

/// A request on its way.
#[derive(Clone, Copy, Debug)]
pub struct Flight {
    pub order: Order,
    /// When it times out.
    pub deadline: Duration,
    /// Which of the target's addresses it goes to.
    pub address: usize,
    pub retries: u8,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Answered(Response),
    /// The server closed a kept-alive connection as the request left, which is its right.
    Stale,
    /// The server says that it has not acted on the request.
    Unprocessed,
    Broken(Fault),
    TimedOut,
}

/// A whole response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    pub bytes: u64,
    pub grpc_status: Option<u16>,
    /// Whether the server took all of the request's body.
    pub is_uploaded: bool,
}

/// Where connections report: the parts of an answer to the source, and its end to the loop.
pub struct Desk<S> {
    pub source: S,
    pub ends: VecDeque<(Flight, End)>,
    /// The first one, in the library's words.
    pub tls_error: Option<String>,
}

pub struct Connection {
    pub transport: Transport,
    version: Version,
}

enum Version {
    One(Http1),
    Two(Box<Http2>),
}

/// Calls the same method on either version.
macro_rules! either {
    ($version:expr, $http:ident => $call:expr) => {
        match $version {
            Version::One($http) => $call,
            Version::Two($http) => $call,
        }
    };
}

impl Connection {
    /// HTTP/2 with so many `streams` at most, or else HTTP/1.1.
    pub fn new(transport: Transport, streams: Option<usize>) -> Self {
        let two = |streams| Version::Two(Box::new(Http2::new(transport.is_secure(), streams)));
        Self { version: streams.map_or(Version::One(Http1::default()), two), transport }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        either!(&self.version, http => http.has_room())
    }

    /// Whether it carries nothing, and can take nothing more.
    #[inline]
    pub fn is_spent(&self) -> bool {
        either!(&self.version, http => http.is_spent())
    }

    /// Whether the TLS handshake is over, and with HTTP/2 the server's settings have come.
    pub fn is_ready(&self) -> bool {
        let is_http2 = matches!(self.version, Version::Two(_));
        !self.transport.is_handshaking() && (!is_http2 || self.allowed_streams().is_some())
    }

    /// The server's limit on HTTP/2 streams, once it is known.
    pub fn allowed_streams(&self) -> Option<usize> {
        if let Version::Two(http) = &self.version { http.allowed_streams() } else { None }
    }

    /// Goes on with the handshakes of a connection that is opened ahead of its first request.
    pub fn prepare(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        either!(&mut self.version, http => http.prepare(&mut self.transport, buffer))
    }

    /// Takes a request, which leaves with the next [`Self::send`].
    #[inline]
    pub fn begin(&mut self, flight: Flight, request: &Request) {
        either!(&mut self.version, http => http.begin(flight, request));
    }

    /// Sends what the socket takes. Returns whether it may ever have more to send.
    #[inline]
    pub fn send(&mut self, desk: &mut Desk<impl Source>) -> bool {
        let sent = either!(&mut self.version, http => http.send(&mut self.transport, desk));
        sent.inspect_err(|error| self.fail_to_send(error, desk)).is_ok_and(|more| more || self.transport.is_secure())
    }

    /// A server that refuses an upload answers and closes, and its response can still be read after a send has failed.
    #[cold]
    fn fail_to_send(&mut self, error: &io::Error, desk: &mut Desk<impl Source>) {
        if fault(error) == Fault::Reset {
            let buffer = &mut vec![0; BULK_BYTES];
            let mut receive =
                || either!(&mut self.version, http => http.receive(&mut self.transport, true, buffer, desk));
            if let Some(end) = (0..READS_PER_TURN).find_map(|_| receive().err()) {
                return self.lose(&end, desk);
            }
        }
        self.lose(error, desk);
    }

    /// Goes on after an event. `closing` is whether the event says that the peer has closed or failed. Returns whether
    /// its turn ended with more to read.
    #[inline]
    pub fn advance(&mut self, closing: bool, buffer: &mut [u8], desk: &mut Desk<impl Source>) -> bool {
        // Reading comes first: a server may answer and close before it has read all of a body.
        for _ in 0..READS_PER_TURN {
            match either!(&mut self.version, http => http.receive(&mut self.transport, closing, buffer, desk)) {
                // A short read has emptied the socket, which saves the call that would say so. A close comes after it.
                Ok(Fill::Short) if closing && !self.is_spent() => continue,
                Ok(Fill::Full) if !self.is_spent() => continue,
                Ok(_) => _ = self.send(desk),
                Err(error) => self.lose(&error, desk),
            }
            return false;
        }
        true
    }

    /// Ends the connection and whatever it carries.
    #[cold]
    pub fn lose(&mut self, error: &io::Error, desk: &mut Desk<impl Source>) {
        if fault(error) == Fault::Tls {
            desk.tls_error.get_or_insert_with(|| error.to_string());
        }
        either!(&mut self.version, http => http.lose(error, &mut desk.ends));
    }

    /// Times out the requests that are overdue, and returns the earliest deadline of the others.
    pub fn expire(&mut self, now: Duration, desk: &mut Desk<impl Source>) -> Option<Duration> {
        either!(&mut self.version, http => http.expire(now, &mut desk.ends))
    }
}

/// What an error on a connection that has had no answer comes to.
pub fn fault(error: &io::Error) -> Fault {
    use ErrorKind::*;
    match error.kind() {
        ConnectionRefused => Fault::Refused,
        UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe => Fault::Reset,
        InvalidData => Fault::Tls,
        _ => Fault::Unreachable,
    }
}
