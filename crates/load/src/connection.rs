//! One HTTP/1.1 connection: it sends a request and reads the answer, as far as the socket allows each time.

use std::io::{self, ErrorKind};
use std::time::Duration;

use corewise_http::response::{BadResponse, Head, ResponseReader};
use corewise_model::measurement::Fault;
use corewise_workload::request::Request;
use corewise_workload::source::Order;

use crate::transport::Transport;

/// The scratch space that a loop's connections share. It bounds one discard, and only its start is ever touched.
pub const BUFFER_BYTES: usize = 4 << 20;

/// The most that one read copies. A small answer takes one call; of a large one little more than the head is copied.
const COPIED_BYTES: usize = 4096;

/// Reads before the other connections get their turn, so that an endless body cannot hold up the loop.
const READS_PER_TURN: usize = 16;

/// A request on its way.
#[derive(Clone, Copy, Debug)]
pub struct Flight {
    pub order: Order,
    /// When it times out.
    pub deadline: Duration,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Answered {
        status: u16,
        bytes: u64,
        reusable: bool,
    },
    /// The server closed a kept-alive connection as the request left, which is its right.
    Stale,
    Broken(Fault),
    TimedOut,
}

pub enum Progress {
    Waiting,
    /// There is more to read, but its turn is over.
    Yielded,
    Ended(End),
}

pub struct Connection {
    pub transport: Transport,
    pub flight: Option<Flight>,
    reader: ResponseReader,
    sent: usize,
    received: u64,
    was_used: bool,
}

impl Connection {
    pub fn new(transport: Transport) -> Self {
        Self { transport, flight: None, reader: ResponseReader::default(), sent: 0, received: 0, was_used: false }
    }

    #[inline]
    pub fn begin(&mut self, flight: Flight, request: &Request) -> Progress {
        (self.flight, self.reader) = (Some(flight), ResponseReader::new(request.is_head));
        (self.sent, self.received) = (0, 0);
        self.send(request).map_or_else(|error| Progress::Ended(self.lost(&error)), |()| Progress::Waiting)
    }

    /// Whether the connection may yet have to wait for room to send.
    pub fn will_send(&self, request: &Request) -> bool {
        !request.closes || self.sent < request.bytes.len()
    }

    /// Goes on after an event. `closing` is whether the event says that the peer has closed or failed.
    #[inline]
    pub fn advance(&mut self, request: &Request, closing: bool, buffer: &mut [u8]) -> Progress {
        let sending = self.send(request);
        // A server may answer and close before it has read all of a body, so a failed send is not yet the end.
        match (self.read(request, closing || sending.is_err(), buffer), sending) {
            (Progress::Waiting | Progress::Ended(End::Broken(_)), Err(error)) => Progress::Ended(self.lost(&error)),
            (progress, _) => progress,
        }
    }

    /// Whether an idle connection that had an event is still good: an event may be left over from its last answer.
    pub fn is_quiet(&mut self) -> bool {
        self.transport.receive(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    #[inline]
    fn send(&mut self, request: &Request) -> io::Result<()> {
        while self.sent < request.bytes.len() {
            match self.transport.send(&request.bytes[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    #[inline]
    fn read(&mut self, request: &Request, closing: bool, buffer: &mut [u8]) -> Progress {
        for _ in 0..READS_PER_TURN {
            let content = self.reader.content_ahead().min(buffer.len() as u64) as usize;
            let discards = content >= COPIED_BYTES;
            let space = &mut buffer[..content.max(COPIED_BYTES)];
            let count = match if discards { self.transport.discard(space) } else { self.transport.receive(space) } {
                Ok(0) => return Progress::Ended(self.closed()),
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Progress::Waiting,
                Err(error) => return Progress::Ended(self.lost(&error)),
            };
            self.received += count as u64;
            let used = if discards {
                self.reader.skip(count as u64);
                count
            } else {
                match self.reader.feed(&space[..count], &mut ()) {
                    Ok(used) => used,
                    Err(BadResponse::Malformed) => return Progress::Ended(End::Broken(Fault::Malformed)),
                    Err(BadResponse::HeadTooLarge) => return Progress::Ended(End::Broken(Fault::HeadTooLarge)),
                }
            };
            if let Some(head) = self.reader.whole() {
                let in_step = used == count && self.sent == request.bytes.len();
                return Progress::Ended(self.answered(head, in_step && !closing && !request.closes));
            }
            // A short read has emptied the socket, which saves the call that would say so. A close comes after that.
            if count < space.len() && !closing {
                return Progress::Waiting;
            }
        }
        Progress::Yielded
    }

    #[inline]
    fn answered(&mut self, head: Head, reusable: bool) -> End {
        self.was_used = true;
        End::Answered { status: head.status, bytes: self.received, reusable: reusable && head.keep_alive }
    }

    fn closed(&mut self) -> End {
        match self.reader.whole_at_close() {
            Some(head) => self.answered(head, false),
            None => self.lost(&ErrorKind::UnexpectedEof.into()),
        }
    }

    fn lost(&self, error: &io::Error) -> End {
        match self.received {
            0 if self.was_used => End::Stale,
            0 => End::Broken(fault(error)),
            _ => End::Broken(Fault::Truncated),
        }
    }
}

/// What an error on a connection that has had no answer comes to.
pub fn fault(error: &io::Error) -> Fault {
    match error.kind() {
        ErrorKind::ConnectionRefused => Fault::Refused,
        ErrorKind::UnexpectedEof
        | ErrorKind::ConnectionReset
        | ErrorKind::ConnectionAborted
        | ErrorKind::BrokenPipe => Fault::Reset,
        _ => Fault::Unreachable,
    }
}
