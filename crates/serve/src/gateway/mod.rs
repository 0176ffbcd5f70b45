//! One request's exchange with a FastCGI pool.
//!
//! Each exchange has its own connection, since PHP-FPM dedicates a process to a kept-alive one even while it is idle.
//! The pool is read only after the client has taken all earlier output, so a slow client applies backpressure to the
//! script.

mod translate;
mod variables;

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};

use corewise_http::fastcgi::{self, RecordReader};
use corewise_http::request::Request;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use socket2::{SockAddr, Socket, Type};
use translate::ResponseTranslator;
pub use variables::CgiScript;

use crate::FastCgiAddress;
use crate::buffers::{BufferPool, SendBuffer};
use crate::client::ClientSocket;
use crate::reply::ResponseWriter;
use crate::step::Wait;
use crate::upload::{OwnedHead, RequestBody};

/// The most bytes sent or received in one system call.
const CHUNK_BYTES: usize = 64 * 1024;
/// The status that nginx logs for a request whose client left before the response.
const CLIENT_CLOSED_REQUEST: u16 = 499;

pub enum ExchangeState {
    InProgress(Option<Wait>),
    Ended { keep_alive: bool },
}

pub struct FastCgiExchange {
    pub head: OwnedHead,
    pool: PoolConnection,
    translator: ResponseTranslator,
    timed_out: bool,
}

/// The connection to the pool. Its errors are the status that the client is to get.
struct PoolConnection {
    address: SockAddr,
    /// None while the pool's listen backlog is full.
    socket: Option<Socket>,
    unsent: Vec<u8>,
    /// The part of the request body that is not in `unsent` yet.
    content: Option<RequestBody>,
    records: RecordReader,
    /// Whether any bytes were sent or received since this was last cleared.
    moved: bool,
}

impl FastCgiExchange {
    pub fn new(
        backend: &FastCgiAddress,
        script: &CgiScript,
        request: &Request,
        content: Option<RequestBody>,
        client: &ClientSocket,
    ) -> Self {
        let mut unsent = Vec::new();
        variables::write(script, request, content.as_ref().map(|content| content.length), client, &mut unsent);
        if content.is_none() {
            fastcgi::stdin(&[], &mut unsent);
        }
        let (address, records) = (backend.0.clone(), RecordReader::default());
        let pool = PoolConnection { address, socket: None, unsent, content, records, moved: false };
        Self { head: OwnedHead::new(request), pool, translator: ResponseTranslator::default(), timed_out: false }
    }

    pub fn backend(&self) -> Option<BorrowedFd<'_>> {
        self.pool.socket.as_ref().map(Socket::as_fd)
    }

    /// Makes the next step fail with 504.
    pub fn time_out(&mut self) {
        self.timed_out = true;
    }

    /// The status that the client got, and how many bytes of body.
    pub fn status_and_size(&self) -> (u16, u64) {
        (self.translator.status.unwrap_or(CLIENT_CLOSED_REQUEST), self.translator.body_bytes)
    }

    /// Transfers what it can without blocking. Also returns whether any bytes were transferred.
    pub fn advance(
        &mut self,
        common_headers: &[u8],
        is_last: bool,
        buffers: &mut BufferPool,
        output: &mut SendBuffer,
    ) -> (ExchangeState, bool) {
        let Self { head, pool, translator, timed_out } = self;
        let state = head.with(|request| {
            let mut reply = ResponseWriter::new(Some(request), common_headers, output);
            reply.keep_alive &= !is_last;
            let waited = if *timed_out { Err(504) } else { pool.transfer(buffers, &mut translator.buffered) };
            let is_complete = pool.records.has_ended();
            match waited.and_then(|wait| translator.forward(is_complete, &mut reply).map(|()| wait).or(Err(502))) {
                Ok(wait) if !is_complete => return ExchangeState::InProgress(reply.output.is_empty().then_some(wait)),
                Ok(_) => {}
                Err(status) => translator.fail(status, &mut reply),
            }
            ExchangeState::Ended { keep_alive: translator.keeps_alive() }
        });
        (state.unwrap_or(ExchangeState::Ended { keep_alive: false }), std::mem::take(&mut pool.moved))
    }
}

impl PoolConnection {
    /// Sends and receives once each, since a script may respond before it has read its input.
    fn transfer(&mut self, buffers: &mut BufferPool, script_output: &mut Vec<u8>) -> Result<Wait, u16> {
        if self.socket.is_none() {
            self.socket = connect(&self.address)?;
        }
        self.refill().or(Err(500u16))?;
        let Some(socket) = &self.socket else { return Ok(Wait::Tick) };
        if !self.unsent.is_empty() {
            match send(socket, &self.unsent, SendFlags::NOSIGNAL) {
                Ok(sent) => self.moved = self.unsent.drain(..sent).len() > 0,
                Err(Errno::AGAIN | Errno::INTR) => {}
                // The receive below shows whether the pool responded before it stopped reading.
                Err(_) => (self.unsent, self.content) = (Vec::new(), None),
            }
        }
        let mut piece = Vec::new();
        buffers.lend(&mut piece);
        piece.reserve_exact(CHUNK_BYTES);
        let received = match recv(socket, spare_capacity(&mut piece), RecvFlags::empty()) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(()),
            Ok((0, _)) | Err(_) => Err(502),
            Ok(_) => self.records.feed(&piece, |output| script_output.extend_from_slice(output)).or(Err(502)),
        };
        self.moved |= !piece.is_empty();
        buffers.take_back(&mut piece);
        received.map(|()| Wait::Backend { sending: !self.unsent.is_empty() || self.content.is_some() })
    }

    fn refill(&mut self) -> io::Result<()> {
        while let (Some(content), true) = (&mut self.content, self.unsent.len() < CHUNK_BYTES) {
            let mut piece = Vec::new();
            content.bytes.by_ref().take(CHUNK_BYTES as u64 / 2).read_to_end(&mut piece)?;
            fastcgi::stdin(&piece, &mut self.unsent);
            self.content.take_if(|_| piece.is_empty());
        }
        Ok(())
    }
}

/// None if a Unix socket's backlog is full. Unlike with TCP, no connection is then in progress to wait for.
fn connect(address: &SockAddr) -> Result<Option<Socket>, u16> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None).or(Err(503u16))?;
    if !address.is_unix() {
        socket.set_tcp_nodelay(true).or(Err(502u16))?;
    }
    match socket.connect(address) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(502),
        _ => Ok(Some(socket)),
    }
}
