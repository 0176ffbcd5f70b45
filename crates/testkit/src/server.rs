//! The known-answer server: one thread that reads requests and carries out a behaviour's actions on schedule.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use corewise_http::field;
use corewise_sys::timer::Timer;
use corewise_sys::{affinity, descriptors};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use socket2::{Domain, Socket, Type};

use crate::behaviour::{ReplyAction, ScriptedReply, SeenRequest};

const LISTENER: Token = Token(usize::MAX);
const TIMER: Token = Token(usize::MAX - 1);

#[derive(Clone, Copy, Debug)]
pub struct KnownServerOptions {
    pub address: SocketAddr,
    /// A CPU to pin to and busy-poll on, for times that are exact to microseconds.
    pub spin_on: Option<usize>,
    /// Whether to keep every request for [`KnownServer::stop`] to return.
    pub keeps_requests: bool,
}

impl Default for KnownServerOptions {
    fn default() -> Self {
        Self { address: ([127, 0, 0, 1], 0).into(), spin_on: None, keeps_requests: true }
    }
}

/// A running known-answer server, which stops when dropped.
pub struct KnownServer {
    pub address: SocketAddr,
    shared: Arc<SharedState>,
    thread: Option<JoinHandle<io::Result<Vec<SeenRequest>>>>,
}

#[derive(Default)]
struct SharedState {
    stop: AtomicBool,
    requests: AtomicUsize,
}

impl KnownServer {
    pub fn start(behaviour: impl FnMut(&SeenRequest) -> ScriptedReply + Send + 'static) -> io::Result<Self> {
        Self::start_with(KnownServerOptions::default(), behaviour)
    }

    pub fn start_with(
        options: KnownServerOptions,
        behaviour: impl FnMut(&SeenRequest) -> ScriptedReply + Send + 'static,
    ) -> io::Result<Self> {
        descriptors::raise_limit();
        let socket = Socket::new(Domain::for_address(options.address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.bind(&options.address.into())?;
        socket.listen(i32::MAX)?;
        let listener = TcpListener::from_std(socket.into());
        let (address, shared) = (listener.local_addr()?, Arc::new(SharedState::default()));
        let for_thread = shared.clone();
        let thread = thread::spawn(move || serve(listener, options, behaviour, &for_thread));
        Ok(Self { address, shared, thread: Some(thread) })
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    /// How many requests it has seen so far.
    pub fn requests(&self) -> usize {
        self.shared.requests.load(Ordering::Relaxed)
    }

    /// Closes the listener and every connection, and returns what it saw.
    pub fn stop(&mut self) -> io::Result<Vec<SeenRequest>> {
        self.shared.stop.store(true, Ordering::Relaxed);
        let joined = self.thread.take().map_or(Ok(Ok(Vec::new())), JoinHandle::join);
        joined.map_err(|_| io::Error::other("the known-answer server panicked"))?
    }
}

impl Drop for KnownServer {
    fn drop(&mut self) {
        drop(self.stop());
    }
}

fn serve(
    mut listener: TcpListener,
    options: KnownServerOptions,
    mut behaviour: impl FnMut(&SeenRequest) -> ScriptedReply,
    shared: &SharedState,
) -> io::Result<Vec<SeenRequest>> {
    options.spin_on.map(|cpu| affinity::pin(&[cpu])).transpose()?;
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(256));
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let timer = Timer::new(poll.registry(), TIMER)?;
    let (mut peers, mut accepted) = (HashMap::<usize, Peer>::new(), 0);
    let (mut schedule, mut scheduled) = (BTreeMap::<(Duration, usize), (usize, ReplyAction)>::new(), 0);
    let (start, mut seen_requests) = (Instant::now(), Vec::new());

    while !shared.stop.load(Ordering::Relaxed) {
        if let (None, Some(((at, _), _))) = (options.spin_on, schedule.first_key_value()) {
            timer.set(at.saturating_sub(start.elapsed()))?;
        }
        match poll.poll(&mut events, Some(Duration::from_millis(if options.spin_on.is_some() { 0 } else { 10 }))) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        }
        for Token(connection) in events.iter().map(|event| event.token()) {
            while let Some(Ok((mut stream, _))) = (connection == LISTENER.0).then(|| listener.accept()) {
                poll.registry().register(&mut stream, Token(accepted), Interest::READABLE | Interest::WRITABLE)?;
                peers.insert(accepted, Peer { stream, input: vec![], output: vec![], last: None, requests: 0 });
                accepted += 1;
            }
            let Some(peer) = peers.get_mut(&connection) else { continue };
            let (at, is_open) = (start.elapsed(), peer.read() && peer.write());
            while let Some(bytes) = peer.next_request() {
                let seen = SeenRequest { at, connection, earlier: peer.requests - 1, bytes };
                for (delay, act) in behaviour(&seen) {
                    scheduled += 1;
                    schedule.insert((at + delay, scheduled), (connection, act));
                }
                shared.requests.fetch_add(1, Ordering::Relaxed);
                seen_requests.extend(options.keeps_requests.then_some(seen));
            }
            if !is_open {
                peers.remove(&connection);
            }
        }
        while let Some(entry) = schedule.first_entry().filter(|entry| entry.key().0 <= start.elapsed()) {
            let (connection, act) = entry.remove();
            if peers.get_mut(&connection).is_some_and(|peer| !peer.act(act)) {
                peers.remove(&connection);
            }
        }
    }
    Ok(seen_requests)
}

/// A client's connection. Its methods that return a bool say whether it stays open.
struct Peer {
    stream: TcpStream,
    input: Vec<u8>,
    output: Vec<u8>,
    /// What to do once the output is sent.
    last: Option<ReplyAction>,
    requests: usize,
}

impl Peer {
    fn read(&mut self) -> bool {
        self.stream.read_to_end(&mut self.input).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn next_request(&mut self) -> Option<Vec<u8>> {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(head) = request.parse(&self.input).ok()? else { return None };
        let length = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
        let end = head + length.and_then(|header| field::decimal(header.value)).unwrap_or(0) as usize;
        (end <= self.input.len()).then(|| {
            self.requests += 1;
            self.input.drain(..end).collect()
        })
    }

    fn act(&mut self, act: ReplyAction) -> bool {
        match act {
            ReplyAction::Send(bytes) => self.output.extend(bytes),
            last => self.last = Some(last),
        }
        self.write()
    }

    fn write(&mut self) -> bool {
        loop {
            match (&self.last, self.output.is_empty()) {
                (Some(ReplyAction::Flood(bytes)), true) => self.output.extend(bytes),
                (last, true) => return last.is_none(),
                _ => {}
            }
            match self.stream.write(&self.output) {
                Ok(count) => _ = self.output.drain(..count),
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
    }
}
