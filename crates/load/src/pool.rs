//! The connections of one loop: which are open, which are idle, and whether another can be opened.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use corewise_model::measurement::{Fault, Shortage};
use mio::Token;
use rustix::io::Errno;

use crate::connection::{Connection, Flight, fault};
use crate::transport::Transport;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most connections that the user allows. Requests wait for one.
    pub cap: usize,
    /// The most that there are descriptors for. Requests beyond it are not sent.
    pub descriptors: usize,
}

pub enum NotOpened {
    /// The generator's own lack.
    Lack(Shortage),
    Fault(Fault),
}

impl From<io::Error> for NotOpened {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::ADDRNOTAVAIL | Errno::ADDRINUSE) => Self::Lack(Shortage::Ports),
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM | Errno::NOSPC) => {
                Self::Lack(Shortage::Descriptors)
            }
            _ => Self::Fault(fault(&error)),
        }
    }
}

pub struct Pool {
    address: SocketAddr,
    limits: Limits,
    /// By token.
    slots: Vec<Option<Connection>>,
    vacant: Vec<Token>,
    /// The last in is the first out, so that a pool which grew in a burst goes back to a few warm connections.
    idle: Vec<Token>,
}

impl Pool {
    pub fn new(address: SocketAddr, limits: Limits) -> Self {
        Self { address, limits, slots: Vec::new(), vacant: Vec::new(), idle: Vec::new() }
    }

    #[inline]
    fn open_count(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.open_count() - self.idle.len()
    }

    #[inline]
    pub fn is_at_cap(&self) -> bool {
        self.in_flight() >= self.limits.cap
    }

    #[inline]
    pub fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    #[inline]
    pub fn get(&mut self, token: Token) -> Option<&mut Connection> {
        self.slots.get_mut(token.0)?.as_mut()
    }

    #[inline]
    pub fn take_idle(&mut self) -> Option<Token> {
        self.idle.pop()
    }

    pub fn open(&mut self) -> Result<Token, NotOpened> {
        if self.open_count() >= self.limits.descriptors {
            return Err(NotOpened::Lack(Shortage::Descriptors));
        }
        let connection = Connection::new(Transport::connect(self.address)?);
        let token = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            Token(self.slots.len() - 1)
        });
        self.slots[token.0] = Some(connection);
        Ok(token)
    }

    /// Takes the request off a connection, which is then idle or closed.
    #[inline]
    pub fn release(&mut self, token: Token, keep: bool) -> Option<Flight> {
        let flight = self.get(token)?.flight.take();
        if keep {
            self.idle.push(token);
        } else {
            self.slots[token.0] = None;
            self.vacant.push(token);
        }
        flight
    }

    pub fn close_idle(&mut self, token: Token) {
        self.idle.retain(|&other| other != token);
        self.release(token, false);
    }

    /// The connections with a request on them, and when each times out.
    pub fn deadlines(&self) -> impl Iterator<Item = (Token, Duration)> {
        let flights = self.slots.iter().map(|slot| slot.as_ref().and_then(|connection| connection.flight));
        flights.enumerate().filter_map(|(index, flight)| Some((Token(index), flight?.deadline)))
    }
}
