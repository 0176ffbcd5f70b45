//! The connections of one loop: whose they are, which have room, and whether another can be opened.

use std::io;
use std::net::{IpAddr, SocketAddr};

use corewise_model::measurement::{Fault, Shortage, TlsUse};
use mio::Token;
use rustix::io::Errno;

use crate::connection::{Connection, Flight, fault};
use crate::tls::{self, Tls};
use crate::transport::Transport;

pub enum NotOpened {
    /// The generator's own lack.
    Lack(Shortage),
    Fault(Fault),
}

impl From<io::Error> for NotOpened {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::ADDRNOTAVAIL | Errno::ADDRINUSE) => Self::Lack(Shortage::Ports),
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => Self::Lack(Shortage::Descriptors),
            _ => Self::Fault(fault(&error)),
        }
    }
}

/// What it takes to open a connection.
pub struct Dialler {
    /// Each of the target's addresses, with those of this host to call it from in turn.
    pub routes: Vec<(SocketAddr, Vec<IpAddr>)>,
    pub tls: Option<Tls>,
    /// With HTTP/2, the most requests at once on one connection.
    pub streams: Option<usize>,
    /// The most connections that there are descriptors for.
    pub descriptors: usize,
}

struct Slot {
    connection: Connection,
    shelf: usize,
    is_shelved: bool,
}

pub struct Pool {
    dialler: Dialler,
    /// By token.
    slots: Vec<Option<Slot>>,
    vacant: Vec<Token>,
    /// The connections with room, for each client and address. The last in is the first out, so that a pool which grew
    /// in a burst goes back to a few warm connections.
    shelves: Vec<Vec<Token>>,
    stream_limit: Option<usize>,
    tls: TlsUse,
}

impl Pool {
    pub fn new(dialler: Dialler) -> Self {
        Self {
            dialler,
            slots: Vec::new(),
            vacant: Vec::new(),
            shelves: Vec::new(),
            stream_limit: None,
            tls: TlsUse::default(),
        }
    }

    #[inline]
    fn shelf(&self, client: usize, address: usize) -> usize {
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
    pub fn with_room(&self, flight: &Flight) -> Option<Token> {
        let may_reuse = flight.retries == 0 || self.dialler.streams.is_some();
        self.shelves.get(self.shelf(flight.order.client, flight.address))?.last().copied().filter(|_| may_reuse)
    }

    #[inline]
    pub fn connections(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn addresses(&self) -> usize {
        self.dialler.routes.len()
    }

    /// Whether a new connection has handshakes to make beyond TCP's.
    pub fn has_handshakes(&self) -> bool {
        self.dialler.tls.is_some() || self.dialler.streams.is_some()
    }

    /// The most requests at once on one connection, as far as the server's limit is known.
    pub fn streams(&self) -> usize {
        self.dialler.streams.unwrap_or(1)
    }

    /// The server's limit on streams, if that is under what was asked for.
    pub fn stream_limit(&self) -> Option<usize> {
        self.stream_limit
    }

    /// Keeps later connections within the limit on streams that the server has given this one.
    pub fn learn_from(&mut self, token: Token) {
        let allowed = self.get(token).and_then(|connection| connection.allowed_streams());
        if allowed.is_some_and(|allowed| (1..self.streams()).contains(&allowed)) {
            (self.dialler.streams, self.stream_limit) = (allowed, allowed);
        }
    }

    /// Whether a connection to this address has room for a request that may take any.
    #[inline]
    pub fn has_room_at(&self, address: usize) -> bool {
        self.shelves.get(address).is_some_and(|shelf| !shelf.is_empty())
    }

    pub fn open(&mut self, client: usize, address: usize) -> Result<Token, NotOpened> {
        if self.connections() >= self.dialler.descriptors {
            return Err(NotOpened::Lack(Shortage::Descriptors));
        }
        let session = self.dialler.tls.as_ref().map(Tls::session).transpose()?;
        let (target, sources) = &mut self.dialler.routes[address];
        let transport = Transport::connect(sources.first().copied(), *target, session)?;
        let turn = sources.len().min(1);
        sources.rotate_left(turn);
        let token = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            Token(self.slots.len() - 1)
        });
        let (connection, shelf) = (Connection::new(transport, self.dialler.streams), self.shelf(client, address));
        self.slots[token.0] = Some(Slot { connection, shelf, is_shelved: false });
        self.shelves.resize_with(self.shelves.len().max(shelf + 1), Vec::new);
        Ok(token)
    }

    /// Puts a connection where it now belongs: on its shelf, off it, or away. Returns whether it has room.
    #[inline]
    pub fn refile(&mut self, token: Token) -> bool {
        let Some(Some(slot)) = self.slots.get_mut(token.0) else { return false };
        let (shelf, has_room) = (&mut self.shelves[slot.shelf], slot.connection.has_room());
        match (std::mem::replace(&mut slot.is_shelved, has_room), has_room) {
            (false, true) => shelf.push(token),
            (true, false) => _ = shelf.iter().rposition(|&other| other == token).map(|place| shelf.remove(place)),
            _ => {}
        }
        if slot.connection.is_spent() {
            self.close(token);
        }
        has_room
    }

    /// Closes the connections of a client that has nothing in flight.
    pub fn dismiss(&mut self, client: usize) {
        let addresses = self.addresses();
        for shelf in client * addresses..(client + 1) * addresses {
            while let Some(token) = self.shelves.get_mut(shelf).and_then(Vec::pop) {
                self.close(token);
            }
        }
    }

    /// It must be off its shelf.
    pub fn close(&mut self, token: Token) {
        self.learn_from(token);
        if let Some(slot) = self.slots[token.0].take() {
            slot.connection.transport.tls.iter().for_each(|session| tls::note(session, &mut self.tls));
            self.vacant.push(token);
        }
    }

    /// Closes everything, and says what TLS came to.
    pub fn finish(&mut self) -> Option<TlsUse> {
        self.tokens().for_each(|token| self.close(token));
        self.dialler.tls.as_ref().map(|_| self.tls.clone())
    }
}
