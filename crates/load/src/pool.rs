//! The connection pool of one event loop: which connections can take a request, and whether another can be opened.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use corewise_model::failure::FailureCause;
use corewise_model::measurement::{SendBlocker, TlsStats};
use corewise_workload::protocol::Replies;
use mio::Token;
use rustix::io::Errno;

use crate::connection::{Connection, InFlight, failure_cause};
use crate::os::Socket;
use crate::tls::{self, Tls};
use crate::transport::Transport;

/// Descriptors that are reserved for uses other than connections.
const RESERVED_DESCRIPTORS: usize = 35;

/// The most connections that one event loop can hold under a limit on descriptors.
pub fn max_connections(descriptor_limit: u64) -> usize {
    (descriptor_limit as usize).saturating_sub(RESERVED_DESCRIPTORS)
}

/// Why a connection could not be opened.
#[derive(Debug, PartialEq)]
pub enum OpenError {
    /// The generator has run out of ports or descriptors.
    Exhausted(SendBlocker),
    Failed(FailureCause),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::ADDRNOTAVAIL | Errno::ADDRINUSE) => Self::Exhausted(SendBlocker::Ports),
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
                Self::Exhausted(SendBlocker::Descriptors)
            }
            _ => Self::Failed(failure_cause(&error)),
        }
    }
}

/// What it takes to open a connection.
#[derive(Default)]
pub struct Connector {
    /// Each of the target's addresses, with the source addresses to rotate through for it.
    pub routes: Vec<(SocketAddr, Vec<IpAddr>)>,
    pub unix_socket: Option<PathBuf>,
    pub tls: Option<Tls>,
    /// The most requests at once on a connection, or `None` for HTTP/1.1.
    pub streams: Option<usize>,
    /// Present if the connections are WebSockets.
    pub replies: Option<Replies>,
    /// The most connections that there are descriptors for.
    pub max_connections: usize,
}

impl Connector {
    /// Begins to connect to the target's address with this index.
    pub fn connect(&mut self, address: usize) -> io::Result<Transport> {
        let tls = self.tls.as_ref().map(Tls::session).transpose()?;
        let (target, sources) = &mut self.routes[address];
        let socket = match &self.unix_socket {
            Some(path) => Socket::connect_unix(path)?,
            None => Socket::connect(sources.first().copied(), *target)?,
        };
        let turn = sources.len().min(1);
        sources.rotate_left(turn);
        Ok(Transport { socket, tls })
    }
}

struct PoolEntry {
    connection: Connection,
    /// The index of its list in `Pool::available`, and whether it is in that list now.
    list: usize,
    is_available: bool,
    /// Whether its TLS handshake has been counted in an earlier trial.
    is_counted: bool,
}

#[derive(Default)]
pub struct Pool {
    connector: Connector,
    /// The connections, by token.
    slots: Vec<Option<PoolEntry>>,
    vacant: Vec<Token>,
    /// Finished connections that wait for the FIN which their server announced. Ours would often cross it, and leave the port
    /// in TIME_WAIT. Their slots are empty, but not yet vacant.
    closing: BTreeMap<Token, Connection>,
    /// For each client and address, the connections that can take a request. Each list is a stack, so that a pool which
    /// grew in a burst goes back to using a few warm connections. WebSockets take turns instead, as their clients would.
    available: Vec<VecDeque<Token>>,
    stream_limit: Option<usize>,
    tls: TlsStats,
}

impl Pool {
    pub fn new(connector: Connector) -> Self {
        Self { connector, ..Self::default() }
    }

    pub fn set_routes(&mut self, routes: Vec<(SocketAddr, Vec<IpAddr>)>) {
        self.connector.routes = routes;
    }

    /// Opens plain HTTP/1.1 connections in place of WebSockets.
    pub fn forgo_websockets(&mut self) {
        if self.connector.replies.take().is_some() {
            self.connector.streams = None;
        }
    }

    #[inline]
    fn list_index(&self, client: usize, address: usize) -> usize {
        client * self.addresses() + address
    }

    #[inline]
    pub fn get(&mut self, token: Token) -> Option<&mut Connection> {
        Some(&mut self.slots.get_mut(token.0)?.as_mut()?.connection)
    }

    pub fn tokens(&self) -> impl Iterator<Item = Token> + use<> {
        (0..self.slots.len()).map(Token)
    }

    /// A connection that can take this request. In HTTP/1.1 a retry gets none: the others may be as stale as the first.
    #[inline]
    pub fn find_available(&self, in_flight: &InFlight) -> Option<Token> {
        let may_reuse = in_flight.retries == 0 || self.connector.streams.is_some();
        let list = self.available.get(self.list_index(in_flight.request.client, in_flight.address))?;
        list.back().copied().filter(|_| may_reuse)
    }

    #[inline]
    pub fn connections(&self) -> usize {
        self.slots.len() - self.vacant.len() - self.closing.len()
    }

    pub fn addresses(&self) -> usize {
        self.connector.routes.len()
    }

    /// Whether a new connection has handshakes to make beyond TCP's.
    pub fn has_handshakes(&self) -> bool {
        self.connector.tls.is_some() || self.connector.streams.is_some()
    }

    /// The most requests at once on one connection, as far as the server's limit is known.
    pub fn streams(&self) -> usize {
        self.connector.streams.unwrap_or(1)
    }

    /// The server's limit on streams, if that is under what was asked for.
    pub fn stream_limit(&self) -> Option<usize> {
        self.stream_limit
    }

    /// Keeps later connections within the limit on streams that the server has given this one.
    pub fn learn_stream_limit(&mut self, token: Token) {
        let allowed = self.get(token).and_then(|connection| connection.allowed_streams());
        if allowed.is_some_and(|allowed| (1..self.streams()).contains(&allowed)) {
            (self.connector.streams, self.stream_limit) = (allowed, allowed);
        }
    }

    /// Whether a shared connection to this address can take a request.
    #[inline]
    pub fn has_available(&self, address: usize) -> bool {
        self.available.get(address).is_some_and(|list| !list.is_empty())
    }

    pub fn open(&mut self, client: usize, address: usize) -> Result<Token, OpenError> {
        if self.connections() + self.closing.len() >= self.connector.max_connections {
            self.stop_awaiting_fins();
        }
        if self.connections() >= self.connector.max_connections {
            return Err(OpenError::Exhausted(SendBlocker::Descriptors));
        }
        let transport = self.connector.connect(address)?;
        let token = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            Token(self.slots.len() - 1)
        });
        let (connection, list) = (
            Connection::new(transport, self.connector.streams, self.connector.replies.as_ref()),
            self.list_index(client, address),
        );
        self.slots[token.0] = Some(PoolEntry { connection, list, is_available: false, is_counted: false });
        self.available.resize_with(self.available.len().max(list + 1), VecDeque::new);
        Ok(token)
    }

    /// Updates the pool after a connection's state has changed, and closes it if it is finished. Returns whether it can
    /// take a request.
    #[inline]
    pub fn update(&mut self, token: Token) -> bool {
        let Some(Some(slot)) = self.slots.get_mut(token.0) else { return false };
        let (list, has_room) = (&mut self.available[slot.list], slot.connection.has_room());
        match (std::mem::replace(&mut slot.is_available, has_room), has_room) {
            (false, true) if self.connector.replies.is_some() => list.push_front(token),
            (false, true) => list.push_back(token),
            (true, true) if self.connector.replies.is_some() && list.back() == Some(&token) => list.rotate_right(1),
            (true, false) => _ = list.iter().rposition(|&other| other == token).map(|index| list.remove(index)),
            _ => {}
        }
        if slot.connection.is_finished() {
            self.close(token);
        }
        has_room
    }

    /// Closes the connections of a client that has nothing in flight.
    pub fn close_client(&mut self, client: usize) {
        let addresses = self.addresses();
        for list in client * addresses..(client + 1) * addresses {
            while let Some(&token) = self.available.get(list).and_then(VecDeque::back) {
                self.close(token);
            }
        }
    }

    /// Closes shared connections until `count` are left, evenly over the addresses. None may have a request in flight.
    pub fn shrink_to(&mut self, count: usize) {
        while self.connections() > count
            && let Some(&token) = self.available.iter().max_by_key(|list| list.len()).and_then(VecDeque::back)
        {
            self.close(token);
        }
    }

    pub fn close_all(&mut self) {
        self.available.clear();
        self.tokens().for_each(|token| self.close(token));
    }

    pub fn close(&mut self, token: Token) {
        self.learn_stream_limit(token);
        let Some(slot) = self.slots[token.0].take() else { return };
        if let Some(list) = self.available.get_mut(slot.list).filter(|_| slot.is_available) {
            list.iter().rposition(|&other| other == token).map(|index| list.remove(index));
        }
        if let (Some(session), false) = (&slot.connection.transport.tls, slot.is_counted) {
            tls::note(session, &mut self.tls);
        }
        if slot.connection.is_server_closing() {
            self.closing.insert(token, slot.connection);
        } else {
            self.vacant.push(token);
        }
    }

    pub fn stop_awaiting_fin(&mut self, token: Token) {
        self.vacant.extend(self.closing.remove(&token).map(|_| token));
    }

    pub fn stop_awaiting_fins(&mut self) {
        self.vacant.extend(std::mem::take(&mut self.closing).into_keys());
    }

    /// The statistics of the TLS handshakes since the last call.
    pub fn take_tls_stats(&mut self) -> Option<TlsStats> {
        self.connector.tls.as_ref()?;
        for slot in self.slots.iter_mut().flatten().filter(|slot| !slot.is_counted) {
            slot.connection.transport.tls.iter().for_each(|session| tls::note(session, &mut self.tls));
            slot.is_counted = true;
        }
        let next = TlsStats { cipher: self.tls.cipher.clone(), ..TlsStats::default() };
        Some(std::mem::replace(&mut self.tls, next))
    }
}
