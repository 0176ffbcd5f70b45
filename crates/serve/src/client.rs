//! A client's socket and address.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Instant;

use crate::{Config, PhpHandler};

pub struct ClientSocket {
    pub socket: OwnedFd,
    /// The client's address, if anything needs it. It is read on accept, because it is unavailable once the client has
    /// gone.
    pub peer: Option<SocketAddr>,
    pub opened: Instant,
}

impl ClientSocket {
    pub fn new(socket: OwnedFd, config: &Config, opened: Instant) -> Self {
        let needed = config.access_log.is_some() || matches!(config.app, PhpHandler::Php(_));
        let peer = needed.then(|| socket2::SockRef::from(&socket).peer_addr().ok()?.as_socket()).flatten();
        Self { socket, peer, opened }
    }
}
