//! One client's connection as a state machine, which any model can drive a step at a time.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use corewise_http::request::{Request, header_room};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};

use crate::board::Count;
use crate::gateway::Exchange;
use crate::handler::{Client, Handler, Outcome};
use crate::output::Output;
use crate::upload::Upload;

/// How long a dismissed client may go on sending. Closing on unread bytes would reset the connection, and the client
/// might then never read its last answer.
const LINGER: Duration = Duration::from_secs(2);
/// How long a connection may be idle while others find no room.
const CROWDED_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Receive,
    Handle,
    Send,
    Close,
}

/// What has to happen before the next step can get anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Readable,
    Writable,
    /// The back end has something to read or, while `sending`, room to write.
    Backend {
        sending: bool,
    },
    /// No descriptor will tell.
    Tick,
}

enum Phase {
    /// Between requests, or within a head.
    Head,
    Body(Box<Upload>),
    Relay(Box<Exchange>),
    /// Sends what is left and closes.
    Ending,
    /// Sends what is left, then drops what the client still sends.
    Lingering,
    Closed,
}

pub struct Connection {
    client: Client,
    phase: Phase,
    input: Vec<u8>,
    /// Whether `input` holds something that the handler has not seen.
    unhandled: bool,
    output: Output,
    /// When the wait began that a timeout would end.
    since: Instant,
    /// Whether the board counts it as pending.
    pending: bool,
    /// A model's own mark, by which it keeps a connection with the same threads.
    pub lane: usize,
}

impl Connection {
    pub fn new(socket: OwnedFd, handler: &Handler) -> Self {
        [Count::Accepted, Count::Open, Count::Pending].into_iter().for_each(|count| handler.row.add(count, 1));
        let (client, (input, output)) = (Client::new(socket, handler.shared.config, handler.now), Default::default());
        Self { client, phase: Phase::Head, input, unhandled: false, output, since: handler.now, pending: true, lane: 0 }
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.client.socket.as_fd()
    }

    pub fn backend(&self) -> Option<BorrowedFd<'_>> {
        if let Phase::Relay(exchange) = &self.phase { exchange.backend() } else { None }
    }

    pub fn next(&self) -> Step {
        match self.phase {
            Phase::Closed => Step::Close,
            _ if !self.output.is_empty() => Step::Send,
            Phase::Ending => Step::Close,
            Phase::Relay(_) => Step::Handle,
            _ if self.unhandled => Step::Handle,
            _ => Step::Receive,
        }
    }

    /// Takes the step that [`Self::next`] names.
    pub fn step(&mut self, handler: &mut Handler) -> Option<Wait> {
        match (self.next(), &self.phase) {
            (Step::Receive, _) => self.receive(handler),
            (Step::Handle, Phase::Relay(_)) => self.relay(handler),
            (Step::Handle, _) => self.handle(handler),
            (Step::Send, _) => self.send(handler),
            (Step::Close, _) => None,
        }
    }

    /// Acts on the passing of time, and says whether that gave the connection a step to take.
    pub fn tick(&mut self, handler: &mut Handler) -> bool {
        let shared = handler.shared;
        let patience = match self.phase {
            Phase::Lingering if self.output.is_empty() => LINGER,
            _ if !self.is_idle() => shared.config.timeout,
            _ if shared.stop.is_requested() => Duration::ZERO,
            _ if shared.crowding.holds(handler.now) => CROWDED_IDLE_TIMEOUT.min(shared.config.idle_timeout),
            _ => shared.config.idle_timeout,
        };
        if handler.now.duration_since(self.since) < patience {
            return matches!(self.phase, Phase::Relay(_)) && self.backend().is_none();
        }
        match (self.next(), self.is_idle(), &mut self.phase) {
            // A socket is called writable only when much of its buffer is free, which a slow reader may not reach in time.
            (Step::Send, ..) => {
                self.send(handler);
                if self.since < handler.now {
                    self.abandon(handler);
                }
            }
            (_, false, Phase::Head | Phase::Body(_)) => self.refuse(408, handler),
            (_, _, Phase::Relay(exchange)) => exchange.time_out(),
            _ => self.abandon(handler),
        }
        true
    }

    pub fn close(mut self, handler: &mut Handler) {
        self.abandon(handler);
        self.count_as_pending(false, handler);
        handler.row.add(Count::Open, -1);
        handler.buffers.take_back(&mut self.input);
        handler.buffers.take_back(&mut self.output.bytes);
    }

    fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Head) && self.input.is_empty() && self.output.is_empty()
    }

    fn receive(&mut self, handler: &mut Handler) -> Option<Wait> {
        // Later pieces of a head do not restart its clock, or a client could drip one out for ever.
        let restarts_clock = self.is_idle() || matches!(self.phase, Phase::Body(_));
        handler.buffers.lend(&mut self.input);
        match recv(&self.client.socket, spare_capacity(&mut self.input), RecvFlags::empty()) {
            Err(Errno::AGAIN | Errno::INTR) => {
                self.release_input(handler);
                return Some(Wait::Readable);
            }
            Ok((0, _)) | Err(_) => self.abandon(handler),
            Ok(_) => {
                self.unhandled = true;
                self.count_as_pending(true, handler);
            }
        }
        if restarts_clock {
            self.since = handler.now;
        }
        None
    }

    fn handle(&mut self, handler: &mut Handler) -> Option<Wait> {
        let (mut input, mut used) = (mem::take(&mut self.input), 0);
        handler.buffers.lend(&mut self.output.bytes);
        while self.unhandled && self.output.has_room() {
            let rest = &input[used..];
            let taken = match self.phase {
                Phase::Head => self.take_head(rest, handler),
                Phase::Body(_) => self.take_body(rest, handler),
                Phase::Relay(_) => break,
                Phase::Ending | Phase::Lingering | Phase::Closed => {
                    self.phase = Phase::Lingering;
                    Ok(rest.len())
                }
            };
            let taken = taken.unwrap_or_else(|status| {
                self.refuse(status, handler);
                rest.len()
            });
            used += taken;
            self.unhandled = taken > 0 && used < input.len();
        }
        input.drain(..used);
        self.input = input;
        self.release_input(handler);
        None
    }

    /// Returns how much of `input` it used, or the status of a refusal.
    fn take_head(&mut self, input: &[u8], handler: &mut Handler) -> Result<usize, u16> {
        let mut room = header_room();
        let Some(request) = Request::parse(input, &mut room).map_err(|bad| bad.status())? else { return Ok(0) };
        if request.body.is_done() {
            let outcome = handler.answer(&request, None, &self.client, &mut self.output);
            self.go_on(outcome, request.head.len() < input.len(), handler);
        } else {
            self.phase = Phase::Body(Box::new(Upload::new(&request, handler.shared.config)?));
            if request.expects_continue {
                self.output.bytes.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
            }
        }
        Ok(request.head.len())
    }

    fn take_body(&mut self, input: &[u8], handler: &mut Handler) -> Result<usize, u16> {
        let Phase::Body(upload) = &mut self.phase else { return Ok(0) };
        let used = upload.feed(input)?;
        if upload.is_whole() {
            let content = upload.content.take();
            let outcome = upload.head.with(|request| handler.answer(request, content, &self.client, &mut self.output));
            self.go_on(outcome.ok_or(500u16)?, used < input.len(), handler);
        }
        Ok(used)
    }

    fn relay(&mut self, handler: &mut Handler) -> Option<Wait> {
        let Phase::Relay(exchange) = &mut self.phase else { return None };
        handler.buffers.lend(&mut self.output.bytes);
        let progress = handler.relay(exchange, &self.client, &mut self.output);
        if progress.moved {
            self.since = handler.now;
        }
        if let Some(outcome) = progress.outcome {
            self.go_on(outcome, self.unhandled, handler);
            self.settle(handler);
        }
        progress.wait
    }

    fn go_on(&mut self, outcome: Outcome, more_input: bool, handler: &Handler) {
        self.since = handler.now;
        self.phase = match outcome {
            Outcome::KeepAlive => Phase::Head,
            Outcome::Relay(exchange) => Phase::Relay(exchange),
            Outcome::Close if !more_input => Phase::Ending,
            Outcome::Close | Outcome::Dismiss => Phase::Lingering,
        };
    }

    fn refuse(&mut self, status: u16, handler: &mut Handler) {
        handler.refuse(status, &self.client, &mut self.output);
        self.go_on(Outcome::Dismiss, true, handler);
    }

    fn send(&mut self, handler: &mut Handler) -> Option<Wait> {
        let (sendfile, ends) = (handler.shared.config.sendfile, matches!(self.phase, Phase::Ending));
        match self.output.send(self.client.socket.as_fd(), sendfile, ends) {
            Ok(()) => self.since = handler.now,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => {
                self.abandon(handler);
                return None;
            }
        }
        self.settle(handler);
        (!self.output.is_empty()).then_some(Wait::Writable)
    }

    /// Does what is due once everything has been sent.
    fn settle(&mut self, handler: &mut Handler) {
        if !self.output.is_empty() {
            return;
        }
        handler.buffers.take_back(&mut self.output.bytes);
        if self.is_idle() {
            self.count_as_pending(false, handler);
        } else if matches!(self.phase, Phase::Lingering) {
            // A client that is gone shows in the next read.
            let _ = shutdown(&self.client.socket, Shutdown::Write);
        }
    }

    fn abandon(&mut self, handler: &mut Handler) {
        if let Phase::Relay(exchange) = mem::replace(&mut self.phase, Phase::Closed) {
            handler.record_exchange(&exchange, &self.client);
        }
    }

    fn count_as_pending(&mut self, pending: bool, handler: &Handler) {
        if mem::replace(&mut self.pending, pending) != pending {
            handler.row.add(Count::Pending, if pending { 1 } else { -1 });
        }
    }

    fn release_input(&mut self, handler: &mut Handler) {
        if self.input.is_empty() {
            handler.buffers.take_back(&mut self.input);
        }
    }
}
