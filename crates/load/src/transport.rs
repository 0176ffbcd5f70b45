//! The byte stream under a connection: TCP, with or without TLS.

use std::io::{self, BufRead, ErrorKind, Write};
use std::net::{IpAddr, SocketAddr};

use corewise_sys::source::connect_from;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use rustls::ClientConnection;

/// The scratch space that a loop's connections share. It bounds one discard, and only its start is ever touched.
pub const BUFFER_BYTES: usize = 4 << 20;

/// The first read of an answer. A small one takes one call; of a large one little more than the head is copied.
const FIRST_BYTES: usize = 4096;
/// A read that has to copy everything. It stays within the core's own cache.
pub const BULK_BYTES: usize = 128 * 1024;

const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub struct Transport {
    socket: TcpStream,
    pub tls: Option<Box<ClientConnection>>,
}

pub enum Part<'a> {
    Bytes(&'a [u8]),
    /// So many bytes, which the kernel freed without copying them.
    Discarded(usize),
}

/// How much of its space a read filled. The end of the stream is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    Empty,
    Short,
    Full,
}

impl Transport {
    /// Does not wait: until the connection is made nothing is sent, and if it cannot be made a send fails.
    pub fn connect(
        source: Option<IpAddr>,
        address: SocketAddr,
        tls: Option<Box<ClientConnection>>,
    ) -> io::Result<Self> {
        let socket = match source {
            Some(source) => TcpStream::from_std(connect_from(source, address)?),
            None => TcpStream::connect(address)?,
        };
        Ok(Self { socket, tls })
    }

    #[inline]
    pub fn is_secure(&self) -> bool {
        self.tls.is_some()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|session| session.is_handshaking())
    }

    /// Events are edge-triggered and stay as set here, so a request costs no call to the poller.
    pub fn watch(&mut self, registry: &Registry, token: Token, will_send: bool) -> io::Result<()> {
        if will_send {
            self.socket.set_nodelay(true)?;
        }
        registry.register(&mut self.socket, token, if will_send { BOTH_WAYS } else { Interest::READABLE })
    }

    /// Asks for another event if there is more to read.
    pub fn watch_again(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.reregister(&mut self.socket, token, BOTH_WAYS)
    }

    /// Sends as much as it can, and returns how much that was. If it is not all, an event follows when there is room.
    #[inline]
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut sent = 0;
        loop {
            let step = match &mut self.tls {
                None if sent == bytes.len() => return Ok(sent),
                // The C library's send is a cancellation point, which costs 1% of a request.
                None => rustix::net::send(&self.socket, &bytes[sent..], SendFlags::NOSIGNAL)
                    .map(|count| sent += count)
                    .map_err(io::Error::from),
                Some(tls) => {
                    if sent < bytes.len() {
                        sent += tls.writer().write(&bytes[sent..])?;
                    }
                    if !tls.wants_write() {
                        return Ok(sent);
                    }
                    tls.write_tls(&mut self.socket).map(drop)
                }
            };
            match step {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(sent),
                step => step?,
            }
        }
    }

    /// Reads once. The next `unwanted` bytes may be discarded.
    #[inline]
    pub fn receive(&mut self, buffer: &mut [u8], unwanted: u64, mut take: impl FnMut(Part)) -> io::Result<Fill> {
        if self.is_secure() {
            return self.receive_all(buffer, |bytes| take(Part::Bytes(bytes)));
        }
        let discards = unwanted >= FIRST_BYTES as u64;
        let length = unwanted.clamp(FIRST_BYTES as u64, buffer.len() as u64) as usize;
        let (count, fill) =
            self.read(&mut buffer[..length], if discards { RecvFlags::TRUNC } else { RecvFlags::empty() })?;
        if count > 0 {
            take(if discards { Part::Discarded(count) } else { Part::Bytes(&buffer[..count]) });
        }
        Ok(fill)
    }

    /// Reads once, and discards nothing.
    pub fn receive_all(&mut self, buffer: &mut [u8], mut take: impl FnMut(&[u8])) -> io::Result<Fill> {
        let (count, fill) = self.read(&mut buffer[..BULK_BYTES], RecvFlags::empty())?;
        let mut input = &buffer[..count];
        let Some(tls) = &mut self.tls else {
            take(input);
            return Ok(fill);
        };
        while !input.is_empty() {
            tls.read_tls(&mut input)?;
            let state = tls.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            let (mut reader, mut left) = (tls.reader(), state.plaintext_bytes_to_read());
            while left > 0 {
                let count = reader.fill_buf().inspect(|bytes| take(bytes))?.len();
                reader.consume(count);
                left -= count;
            }
            if state.peer_has_closed() {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(fill)
    }

    #[inline]
    fn read(&mut self, space: &mut [u8], flags: RecvFlags) -> io::Result<(usize, Fill)> {
        match rustix::net::recv(&self.socket, &mut *space, flags) {
            Ok((0, _)) => Err(ErrorKind::UnexpectedEof.into()),
            Ok((count, _)) => Ok((count, if count < space.len() { Fill::Short } else { Fill::Full })),
            Err(Errno::AGAIN) => Ok((0, Fill::Empty)),
            Err(error) => Err(error.into()),
        }
    }
}
