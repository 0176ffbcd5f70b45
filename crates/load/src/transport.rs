//! The byte stream under a connection: TCP, with or without TLS.

use std::io::{self, BufRead, ErrorKind, Write};

use rustls::ClientConnection;

use crate::os::Socket;

/// The size of the read buffer that an event loop's connections share. It bounds one discard, and only its start is
/// ever touched.
pub const BUFFER_BYTES: usize = 4 << 20;

/// The size of a response's first read. A small response takes one call, and of a large one little more than the head
/// is copied.
const FIRST_READ_BYTES: usize = 4096;
/// The size of a read that must copy everything. It fits in the core's own cache.
pub const BULK_READ_BYTES: usize = 128 * 1024;

pub struct Transport {
    pub socket: Socket,
    pub tls: Option<Box<ClientConnection>>,
}

pub enum Received<'a> {
    Bytes(&'a [u8]),
    /// A number of bytes that the kernel dropped without copying them.
    Discarded(usize),
}

/// How much of its buffer a read filled. The end of the stream is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    Empty,
    Short,
    Full,
}

impl Transport {
    #[inline]
    pub fn is_secure(&self) -> bool {
        self.tls.is_some()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|session| session.is_handshaking())
    }

    /// Sends as much as it can, and returns how much that was. If it is not all, an event follows when there is room.
    #[inline]
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut sent = 0;
        loop {
            let step = match &mut self.tls {
                None if sent == bytes.len() => return Ok(sent),
                None => self.socket.send(&bytes[sent..]).map(|count| sent += count),
                Some(tls) => {
                    if sent < bytes.len() {
                        sent += tls.writer().write(&bytes[sent..])?;
                    }
                    if !tls.wants_write() {
                        return Ok(sent);
                    }
                    tls.write_tls(self.socket.writer()).map(drop)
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
    pub fn receive(&mut self, buffer: &mut [u8], unwanted: u64, mut take: impl FnMut(Received)) -> io::Result<Fill> {
        if self.is_secure() {
            return self.receive_all(buffer, |bytes| take(Received::Bytes(bytes)));
        }
        let discards = unwanted >= FIRST_READ_BYTES as u64;
        let length = unwanted.clamp(FIRST_READ_BYTES as u64, buffer.len() as u64) as usize;
        let (count, fill) = self.read(&mut buffer[..length], discards)?;
        if count > 0 {
            take(if discards { Received::Discarded(count) } else { Received::Bytes(&buffer[..count]) });
        }
        Ok(fill)
    }

    /// Reads once, and discards nothing.
    pub fn receive_all(&mut self, buffer: &mut [u8], mut take: impl FnMut(&[u8])) -> io::Result<Fill> {
        let (count, fill) = self.read(&mut buffer[..BULK_READ_BYTES], false)?;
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
    fn read(&mut self, space: &mut [u8], discards: bool) -> io::Result<(usize, Fill)> {
        match self.socket.receive(space, discards) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => Ok((count, if count < space.len() { Fill::Short } else { Fill::Full })),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok((0, Fill::Empty)),
            Err(error) => Err(error),
        }
    }
}
