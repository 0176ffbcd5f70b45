//! One client's connection as a state machine, which any model can drive a step at a time.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use corewise_http::body::Body;
use corewise_http::request::{Request, header_room};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};

use crate::handler::Handler;
use crate::output::Output;

/// How long a refused client may go on sending. Closing on unread bytes would reset the connection, and the client
/// might then never read why it was refused.
const LINGER: Duration = Duration::from_secs(2);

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
}

enum Phase {
    /// Between requests, or within a head.
    Head,
    /// Sends what is left and closes.
    Ending,
    /// Sends what is left, then drops what the client still sends.
    Lingering,
    Closed,
}

pub struct Connection {
    socket: OwnedFd,
    phase: Phase,
    input: Vec<u8>,
    /// Whether `input` holds something that the handler has not seen.
    unhandled: bool,
    output: Output,
    deadline: Instant,
}

impl Connection {
    pub fn new(socket: OwnedFd, handler: &Handler) -> Self {
        let deadline = handler.now + handler.config.idle_timeout;
        Self { socket, phase: Phase::Head, input: Vec::new(), unhandled: false, output: Output::default(), deadline }
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub fn next(&self) -> Step {
        match self.phase {
            Phase::Closed => Step::Close,
            _ if !self.output.is_empty() => Step::Send,
            Phase::Ending => Step::Close,
            _ if self.unhandled => Step::Handle,
            _ => Step::Receive,
        }
    }

    /// Takes the step that [`Self::next`] names.
    pub fn step(&mut self, handler: &mut Handler) -> Option<Wait> {
        match self.next() {
            Step::Receive => self.receive(handler),
            Step::Handle => self.handle(handler),
            Step::Send => self.send(handler),
            Step::Close => None,
        }
    }

    /// Gives up on a client that is past its deadline, or idle when the server stops, and says whether it did.
    pub fn expire(&mut self, handler: &mut Handler) -> bool {
        let overdue = handler.now >= self.deadline || (self.is_idle() && handler.stop.is_requested());
        match self.phase {
            _ if !overdue => {}
            Phase::Head if self.output.is_empty() && !self.is_idle() => self.refuse(408, handler),
            _ => self.phase = Phase::Closed,
        }
        overdue
    }

    fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Head) && self.input.is_empty() && self.output.is_empty()
    }

    fn receive(&mut self, handler: &mut Handler) -> Option<Wait> {
        let was_idle = self.is_idle();
        handler.buffers.lend(&mut self.input);
        match recv(&self.socket, spare_capacity(&mut self.input), RecvFlags::empty()) {
            Err(Errno::AGAIN | Errno::INTR) => {
                self.release_input(handler);
                return Some(Wait::Readable);
            }
            Ok((0, _)) | Err(_) => self.phase = Phase::Closed,
            Ok(_) => self.unhandled = true,
        }
        // Later pieces of a head do not move its deadline, or a client could drip one out for ever.
        if was_idle {
            self.deadline = handler.now + handler.config.timeout;
        }
        None
    }

    fn handle(&mut self, handler: &mut Handler) -> Option<Wait> {
        let (mut input, mut used) = (std::mem::take(&mut self.input), 0);
        while self.unhandled && self.output.has_room() {
            let taken = match self.phase {
                Phase::Head => self.take_head(&input[used..], handler),
                _ => input.len() - used,
            };
            used += taken;
            self.unhandled = taken > 0 && used < input.len();
            if self.unhandled && matches!(self.phase, Phase::Ending) {
                self.phase = Phase::Lingering;
            }
        }
        input.drain(..used);
        self.input = input;
        self.release_input(handler);
        None
    }

    fn take_head(&mut self, input: &[u8], handler: &mut Handler) -> usize {
        match Request::parse(input, &mut header_room()) {
            Ok(None) => return 0,
            Ok(Some(request)) if request.body == Body::DONE => {
                if !handler.answer(&request, &mut self.output) {
                    self.phase = Phase::Ending;
                }
                return request.head.len();
            }
            Ok(Some(_)) => self.refuse(413, handler),
            Err(bad) => self.refuse(bad.status(), handler),
        }
        input.len()
    }

    fn refuse(&mut self, status: u16, handler: &mut Handler) {
        handler.refuse(status, &mut self.output);
        (self.phase, self.deadline) = (Phase::Lingering, handler.now + LINGER);
    }

    fn send(&mut self, handler: &mut Handler) -> Option<Wait> {
        match self.output.send(self.socket.as_fd(), matches!(self.phase, Phase::Ending)) {
            Ok(()) => self.deadline = handler.now + handler.config.timeout,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => {
                self.phase = Phase::Closed;
                return None;
            }
        }
        if !self.output.is_empty() {
            return Some(Wait::Writable);
        }
        handler.buffers.take_back(&mut self.output.bytes);
        if self.is_idle() {
            self.deadline = handler.now + handler.config.idle_timeout;
        } else if matches!(self.phase, Phase::Lingering) {
            self.deadline = handler.now + LINGER;
            // A client that is gone shows in the next read.
            let _ = shutdown(&self.socket, Shutdown::Write);
        }
        None
    }

    fn release_input(&mut self, handler: &mut Handler) {
        if self.input.is_empty() {
            handler.buffers.take_back(&mut self.input);
        }
    }
}
