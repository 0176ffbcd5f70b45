//! The byte stream under a connection. HTTP sees only these few calls, so a layer such as TLS fits in here.

use std::io;
use std::net::SocketAddr;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustix::net::{RecvFlags, SendFlags};

pub struct Transport(TcpStream);

const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

impl Transport {
    /// Does not wait: until the connection is made a send would block, and if it cannot be made a send fails.
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        TcpStream::connect(address).map(Self)
    }

    /// Events are edge-triggered and stay as set here, so a request costs no call to the poller.
    pub fn watch(&mut self, registry: &Registry, token: Token, will_send: bool) -> io::Result<()> {
        if will_send {
            self.0.set_nodelay(true)?;
        }
        registry.register(&mut self.0, token, if will_send { BOTH_WAYS } else { Interest::READABLE })
    }

    /// Asks for another event if there is more to read.
    pub fn watch_again(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.reregister(&mut self.0, token, BOTH_WAYS)
    }

    #[inline]
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(&self.0, bytes, SendFlags::NOSIGNAL)?)
    }

    #[inline]
    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::net::recv(&self.0, buffer, RecvFlags::empty())?.0)
    }

    /// Drops up to `buffer.len()` bytes. The kernel frees them without copying, and the buffer is not touched.
    #[inline]
    pub fn discard(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::net::recv(&self.0, buffer, RecvFlags::TRUNC)?.0)
    }
}
