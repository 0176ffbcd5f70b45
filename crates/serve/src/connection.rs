//! One client's connection as a state machine, which any model can drive a step at a time.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use corewise_http::request::{Request, header_buffer};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};

use crate::buffers::SendBuffer;
use crate::client::ClientSocket;
use crate::gateway::FastCgiExchange;
use crate::handler::{Handler, NextAction};
use crate::metrics::MetricId;
use crate::step::{ConnectionStep, Wait};
use crate::upload::Upload;

/// The lingering-close timeout. Closing with unread bytes would reset the connection, and the client might then lose
/// its last response.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);
/// The idle timeout while other clients lack a descriptor or a thread.
const OVERLOAD_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

enum ConnectionPhase {
    /// Between requests, or within a head.
    Head,
    Body(Box<Upload>),
    Relay(Box<FastCgiExchange>),
    /// Sends what is left and closes.
    Ending,
    /// Sends what is left, then drops what the client still sends.
    Lingering,
    Closed,
}

pub struct ClientConnection {
    client: ClientSocket,
    phase: ConnectionPhase,
    input: Vec<u8>,
    /// Whether `input` holds something that the handler has not seen.
    unhandled: bool,
    output: SendBuffer,
    /// When the current timeout started.
    since: Instant,
    /// Whether it is counted in the pending gauge.
    pending: bool,
    /// The staged model's index for it, which keeps it on the same threads.
    pub lane: usize,
}

impl ClientConnection {
    pub fn new(socket: OwnedFd, handler: &Handler) -> Self {
        [MetricId::Accepted, MetricId::Open, MetricId::Pending].into_iter().for_each(|id| handler.row.add(id, 1));
        Self {
            client: ClientSocket::new(socket, handler.shared.config, handler.now),
            phase: ConnectionPhase::Head,
            input: Vec::new(),
            unhandled: false,
            output: SendBuffer::default(),
            since: handler.now,
            pending: true,
            lane: 0,
        }
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.client.socket.as_fd()
    }

    pub fn backend(&self) -> Option<BorrowedFd<'_>> {
        if let ConnectionPhase::Relay(exchange) = &self.phase { exchange.backend() } else { None }
    }

    pub fn next(&self) -> ConnectionStep {
        match self.phase {
            ConnectionPhase::Closed => ConnectionStep::Close,
            _ if !self.output.is_empty() => ConnectionStep::Send,
            ConnectionPhase::Ending => ConnectionStep::Close,
            ConnectionPhase::Relay(_) => ConnectionStep::Handle,
            _ if self.unhandled => ConnectionStep::Handle,
            _ => ConnectionStep::Receive,
        }
    }

    /// Takes the step that [`Self::next`] names.
    pub fn step(&mut self, handler: &mut Handler) -> Option<Wait> {
        match (self.next(), &self.phase) {
            (ConnectionStep::Receive, _) => self.receive(handler),
            (ConnectionStep::Handle, ConnectionPhase::Relay(_)) => self.relay(handler),
            (ConnectionStep::Handle, _) => self.handle(handler),
            (ConnectionStep::Send, _) => self.send(handler),
            (ConnectionStep::Close, _) => None,
        }
    }

    /// Checks the timeouts, and returns whether the connection now has a step to take.
    pub fn tick(&mut self, handler: &mut Handler) -> bool {
        let shared = handler.shared;
        let timeout = match self.phase {
            ConnectionPhase::Lingering if self.output.is_empty() => LINGER_TIMEOUT,
            _ if !self.is_idle() => shared.config.timeout,
            _ if shared.stop.is_requested() => Duration::ZERO,
            _ if shared.overload.is_active(handler.now) => OVERLOAD_IDLE_TIMEOUT.min(shared.config.idle_timeout),
            _ => shared.config.idle_timeout,
        };
        if handler.now.duration_since(self.since) < timeout {
            return matches!(self.phase, ConnectionPhase::Relay(_)) && self.backend().is_none();
        }
        match (self.next(), self.is_idle(), &mut self.phase) {
            // A socket is reported writable only once much of its buffer is free, which a slow reader may not reach in
            // time.
            (ConnectionStep::Send, ..) => {
                self.send(handler);
                if self.since < handler.now {
                    self.abort(handler);
                }
            }
            (_, false, ConnectionPhase::Head | ConnectionPhase::Body(_)) => self.refuse(408, handler),
            (_, _, ConnectionPhase::Relay(exchange)) => exchange.time_out(),
            _ => self.abort(handler),
        }
        true
    }

    pub fn close(mut self, handler: &mut Handler) {
        self.abort(handler);
        self.count_as_pending(false, handler);
        handler.row.add(MetricId::Open, -1);
        handler.buffers.take_back(&mut self.input);
        handler.buffers.take_back(&mut self.output.bytes);
    }

    fn is_idle(&self) -> bool {
        matches!(self.phase, ConnectionPhase::Head) && self.input.is_empty() && self.output.is_empty()
    }

    fn receive(&mut self, handler: &mut Handler) -> Option<Wait> {
        // Later parts of a head do not restart the timeout, or a client could send one slowly for ever (Slowloris).
        let restarts_clock = self.is_idle() || matches!(self.phase, ConnectionPhase::Body(_));
        handler.buffers.lend(&mut self.input);
        match recv(&self.client.socket, spare_capacity(&mut self.input), RecvFlags::empty()) {
            Err(Errno::AGAIN | Errno::INTR) => {
                self.release_input(handler);
                return Some(Wait::Readable);
            }
            Ok((0, _)) | Err(_) => self.abort(handler),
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
                ConnectionPhase::Head => self.take_head(rest, handler),
                ConnectionPhase::Body(_) => self.take_body(rest, handler),
                ConnectionPhase::Relay(_) => break,
                ConnectionPhase::Ending | ConnectionPhase::Lingering | ConnectionPhase::Closed => {
                    self.phase = ConnectionPhase::Lingering;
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

    /// Returns how much of `input` it consumed, or an error status.
    fn take_head(&mut self, input: &[u8], handler: &mut Handler) -> Result<usize, u16> {
        let mut headers = header_buffer();
        let Some(request) = Request::parse(input, &mut headers).map_err(|bad| bad.status())? else { return Ok(0) };
        if request.body.is_done() {
            let action = handler.respond(&request, None, &self.client, &mut self.output);
            self.apply_action(action, request.head.len() < input.len(), handler);
        } else {
            self.phase = ConnectionPhase::Body(Box::new(Upload::new(&request, handler.shared.config)?));
            if request.expects_continue {
                self.output.bytes.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
            }
        }
        Ok(request.head.len())
    }

    fn take_body(&mut self, input: &[u8], handler: &mut Handler) -> Result<usize, u16> {
        let ConnectionPhase::Body(upload) = &mut self.phase else { return Ok(0) };
        let used = upload.feed(input)?;
        if upload.is_complete() {
            let body = upload.content.take();
            let action = upload.head.with(|request| handler.respond(request, body, &self.client, &mut self.output));
            self.apply_action(action.ok_or(500u16)?, used < input.len(), handler);
        }
        Ok(used)
    }

    fn relay(&mut self, handler: &mut Handler) -> Option<Wait> {
        let ConnectionPhase::Relay(exchange) = &mut self.phase else { return None };
        handler.buffers.lend(&mut self.output.bytes);
        let progress = handler.relay(exchange, &self.client, &mut self.output);
        if progress.moved {
            self.since = handler.now;
        }
        if let Some(action) = progress.action {
            self.apply_action(action, self.unhandled, handler);
            self.after_send(handler);
        }
        progress.wait
    }

    fn apply_action(&mut self, action: NextAction, more_input: bool, handler: &Handler) {
        self.since = handler.now;
        self.phase = match action {
            NextAction::KeepAlive => ConnectionPhase::Head,
            NextAction::Relay(exchange) => ConnectionPhase::Relay(exchange),
            NextAction::Close if !more_input => ConnectionPhase::Ending,
            NextAction::Close | NextAction::LingeringClose => ConnectionPhase::Lingering,
        };
    }

    fn refuse(&mut self, status: u16, handler: &mut Handler) {
        handler.refuse(status, &self.client, &mut self.output);
        self.apply_action(NextAction::LingeringClose, true, handler);
    }

    fn send(&mut self, handler: &mut Handler) -> Option<Wait> {
        let (sendfile, ends) = (handler.shared.config.sendfile, matches!(self.phase, ConnectionPhase::Ending));
        match self.output.send(self.client.socket.as_fd(), sendfile, ends) {
            Ok(()) => self.since = handler.now,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => {
                self.abort(handler);
                return None;
            }
        }
        self.after_send(handler);
        (!self.output.is_empty()).then_some(Wait::Writable)
    }

    /// Once everything has been sent, releases the buffer and starts any lingering close.
    fn after_send(&mut self, handler: &mut Handler) {
        if !self.output.is_empty() {
            return;
        }
        handler.buffers.take_back(&mut self.output.bytes);
        if self.is_idle() {
            self.count_as_pending(false, handler);
        } else if matches!(self.phase, ConnectionPhase::Lingering) {
            // A client that is gone shows in the next read.
            let _ = shutdown(&self.client.socket, Shutdown::Write);
        }
    }

    fn abort(&mut self, handler: &mut Handler) {
        if let ConnectionPhase::Relay(exchange) = mem::replace(&mut self.phase, ConnectionPhase::Closed) {
            handler.record_exchange(&exchange, &self.client);
        }
    }

    fn count_as_pending(&mut self, pending: bool, handler: &Handler) {
        if mem::replace(&mut self.pending, pending) != pending {
            handler.row.add(MetricId::Pending, if pending { 1 } else { -1 });
        }
    }

    fn release_input(&mut self, handler: &mut Handler) {
        if self.input.is_empty() {
            handler.buffers.take_back(&mut self.input);
        }
    }
}
