//! Replaces `os.rs` in unit tests. Time is virtual, and sockets lead to a server that is a function.
#![cfg(test)]

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, Instant};

use mio::Token;
use rustix::io::Errno;

/// A request as the server saw it.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    /// The time in the turn, and in the whole test.
    pub at: Duration,
    pub wall_time: Duration,
    pub port: u16,
    /// The number of its connection, and how many requests that connection had carried before.
    pub connection: usize,
    pub earlier: usize,
}

/// What the server does about a request, after a delay.
pub enum Reply {
    Ok(Duration),
    /// Responds after the first time, and closes the connection after the second.
    OkThenClose(Duration, Duration),
    Close(Duration),
    /// Sends the head of a stream over HTTP/1.1 at once, and an event at each of these times. It ends with the last.
    Events(Vec<Duration>),
    /// Resets an HTTP/2 stream with REFUSED_STREAM.
    Refuse,
    Never,
}

/// The simulated host and server of this thread.
#[derive(Default)]
pub struct World {
    pub server: Option<Box<dyn FnMut(Seen) -> Reply>>,
    /// A time during which the generator does not run.
    pub stall: Range<Duration>,
    /// The generator's CPU time for each write.
    pub send_cost: Duration,
    /// How long the server takes to send its SETTINGS, by the number of the connection. The last applies to the rest.
    pub handshakes: Vec<Duration>,
    pub connect_error: Option<Errno>,
    pub seen: Vec<Seen>,
    pub peers: Vec<Peer>,
    pub now: Duration,
    pub epoch: Duration,
    pub cpu_time: Duration,
    pub timer: Option<Duration>,
    /// What will reach the generator, by time.
    pub arrivals: BTreeMap<Duration, Vec<Arrival>>,
}

/// The number of a connection, with bytes or `None` for a close.
type Arrival = (usize, Option<Vec<u8>>);

/// The far end of a socket.
#[derive(Default)]
pub struct Peer {
    pub source: Option<IpAddr>,
    pub is_dropped: bool,
    port: u16,
    token: Option<Token>,
    unread: VecDeque<u8>,
    is_closed: bool,
    requests: usize,
    /// When its handshake ends, if it speaks HTTP/2.
    http2_from: Option<Duration>,
}

thread_local!(pub static WORLD: RefCell<World> = RefCell::default());

fn frame(kind: u8, flags: u8, stream: &[u8], payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags], stream, payload].concat()
}

impl World {
    fn deliver(&mut self, at: Duration, connection: usize, bytes: Option<Vec<u8>>) {
        self.arrivals.entry(at).or_default().push((connection, bytes));
    }

    /// Takes one write, which holds a whole HTTP/1.1 request or whole HTTP/2 frames.
    fn receive(&mut self, connection: usize, mut bytes: &[u8]) {
        if let Some(frames) = bytes.strip_prefix(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n") {
            let ready = self.now + self.handshakes.get(connection).or(self.handshakes.last()).copied().unwrap();
            self.deliver(ready, connection, Some(frame(4, 0, &[0; 4], b"")));
            (self.peers[connection].http2_from, bytes) = (Some(ready), frames);
        }
        if self.peers[connection].http2_from.is_none() {
            return self.serve(connection, None);
        }
        while let Some(head) = bytes.split_off(..9) {
            bytes = &bytes[usize::from(head[2])..];
            if head[3] == 1 {
                self.serve(connection, Some(&head[5..]));
            }
        }
    }

    fn serve(&mut self, connection: usize, stream: Option<&[u8]>) {
        let peer = &mut self.peers[connection];
        let now = self.now.max(peer.http2_from.unwrap_or_default());
        let seen = Seen { at: now - self.epoch, wall_time: now, port: peer.port, connection, earlier: peer.requests };
        peer.requests += 1;
        self.seen.push(seen);
        let reply = self.server.as_mut().unwrap()(seen);
        if let Reply::OkThenClose(_, delay) = reply {
            self.deliver(now + delay, connection, None);
        }
        let (delay, bytes) = match (reply, stream) {
            (Reply::Ok(delay) | Reply::OkThenClose(delay, _), None) => {
                (delay, Some(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n".to_vec()))
            }
            (Reply::Ok(delay) | Reply::OkThenClose(delay, _), Some(stream)) => {
                (delay, Some(frame(1, 5, stream, b"\x88")))
            }
            (Reply::Refuse, stream) => (Duration::ZERO, Some(frame(3, 0, stream.unwrap(), &[0, 0, 0, 7]))),
            (Reply::Close(delay), _) => (delay, None),
            (Reply::Events(times), _) => {
                let head = format!(
                    "HTTP/1.1 200 OK\r\nContent-Type: application/jsonl\r\nContent-Length: {}\r\n\r\n",
                    2 * times.len()
                );
                times.into_iter().for_each(|time| self.deliver(now + time, connection, Some(b"1\n".to_vec())));
                (Duration::ZERO, Some(head.into_bytes()))
            }
            (Reply::Never, _) => return,
        };
        self.deliver(now + delay, connection, bytes);
    }

    fn advance_to(&mut self, time: Duration) {
        self.now = self.now.max(time);
        if self.stall.contains(&(self.now - self.epoch)) {
            self.now = self.epoch + self.stall.end;
        }
    }
}

/// The number of its connection.
pub struct Socket(usize);

impl Socket {
    pub fn connect_unix(_: &std::path::Path) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn connect(source: Option<IpAddr>, address: SocketAddr) -> io::Result<Self> {
        WORLD.with_borrow_mut(|world| {
            world.connect_error.map_or(Ok(()), Err)?;
            world.peers.push(Peer { source, port: address.port(), ..Peer::default() });
            Ok(Self(world.peers.len() - 1))
        })
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        WORLD.with_borrow_mut(|world| {
            world.cpu_time += world.send_cost;
            world.advance_to(world.now + world.send_cost);
            world.receive(self.0, bytes);
        });
        Ok(bytes.len())
    }

    pub fn receive(&mut self, buffer: &mut [u8], _discard: bool) -> io::Result<usize> {
        WORLD.with_borrow_mut(|world| match &mut world.peers[self.0] {
            Peer { unread, is_closed: false, .. } if unread.is_empty() => Err(ErrorKind::WouldBlock.into()),
            Peer { unread, .. } => {
                unread.make_contiguous();
                unread.read(buffer)
            }
        })
    }

    /// TLS is not simulated.
    pub fn writer(&mut self) -> &mut impl Write {
        Box::leak(Box::new(io::sink()))
    }

    /// Ports are not simulated.
    pub fn skip_time_wait(&self) {}
}

impl Drop for Socket {
    fn drop(&mut self) {
        WORLD.with_borrow_mut(|world| world.peers[self.0].is_dropped = true);
    }
}

pub struct Event {
    token: Token,
    is_closed: bool,
}

impl Event {
    pub fn token(&self) -> Token {
        self.token
    }

    pub fn is_read_closed(&self) -> bool {
        self.is_closed
    }

    pub fn is_error(&self) -> bool {
        false
    }
}

pub struct Events(Vec<Event>);

impl Events {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Event> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub struct Poller;

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn start_at(&mut self, _: Instant) {
        WORLD.with_borrow_mut(|world| world.epoch = world.now);
    }

    pub fn now(&self) -> Duration {
        WORLD.with_borrow(|world| world.now - world.epoch)
    }

    pub fn sleep(&self, length: Duration) {
        WORLD.with_borrow_mut(|world| world.advance_to(world.now + length));
    }

    pub fn set_timer(&self, time: Duration) -> io::Result<()> {
        WORLD.with_borrow_mut(|world| world.timer = Some(world.epoch + time));
        Ok(())
    }

    pub fn poll(&mut self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        events.0.clear();
        WORLD.with_borrow_mut(|world| {
            let ends = [world.arrivals.keys().next().copied(), world.timer, timeout.map(|length| world.now + length)];
            world.advance_to(ends.into_iter().flatten().min().expect("the event loop would wait for ever"));
            world.timer = world.timer.filter(|&time| time > world.now);
            while let Some(entry) = world.arrivals.first_entry().filter(|entry| *entry.key() <= world.now) {
                for (connection, bytes) in entry.remove() {
                    let peer = &mut world.peers[connection];
                    peer.is_closed |= bytes.is_none();
                    peer.unread.extend(bytes.unwrap_or_default());
                    let token = peer.token.filter(|_| !peer.is_dropped);
                    events.0.extend(token.map(|token| Event { token, is_closed: peer.is_closed }));
                }
            }
        });
        Ok(())
    }

    pub fn register(&self, socket: &mut Socket, token: Token, _will_send: bool) -> io::Result<()> {
        self.rearm(socket, token)
    }

    /// The socket is always writable, so an event follows at once.
    pub fn rearm(&self, socket: &mut Socket, token: Token) -> io::Result<()> {
        WORLD.with_borrow_mut(|world| {
            world.peers[socket.0].token = Some(token);
            world.deliver(world.now, socket.0, Some(Vec::new()));
        });
        Ok(())
    }
}

pub struct ThreadTimes;

impl ThreadTimes {
    pub fn open() -> Self {
        Self
    }

    pub fn cpu_time(&self) -> Duration {
        WORLD.with_borrow(|world| world.cpu_time)
    }

    pub fn run_queue_wait(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }
}
