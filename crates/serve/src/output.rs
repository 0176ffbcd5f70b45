//! What a connection still has to send, and the buffers that connections borrow while they have work.

use std::fs::File;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use corewise_http::request::MOST_HEAD_BYTES;
use rustix::io::{Errno, Result};
use rustix::net::{SendFlags, send};

/// The most of a file that goes out in one step, so that a fast reader of a large file cannot hold a loop.
const MOST_FILE_BYTES: u64 = 1 << 20;

/// Spare buffers. An idle connection holds none, and a busy thread allocates none.
#[derive(Default)]
pub struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    const MOST_SPARE: usize = 256;
    const LARGEST_KEPT: usize = 256 * 1024;

    /// Gives `buffer` room for at least a head, unless it has a buffer already.
    pub fn lend(&mut self, buffer: &mut Vec<u8>) {
        if buffer.capacity() == 0 {
            *buffer = self.0.pop().unwrap_or_else(|| Vec::with_capacity(MOST_HEAD_BYTES));
        }
    }

    pub fn take_back(&mut self, buffer: &mut Vec<u8>) {
        let mut buffer = std::mem::take(buffer);
        if (MOST_HEAD_BYTES..=Self::LARGEST_KEPT).contains(&buffer.capacity()) && self.0.len() < Self::MOST_SPARE {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

/// Bytes, and then perhaps a part of a file.
#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    sent: usize,
    pub file: Option<(Arc<File>, Range<u64>)>,
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.file.is_none()
    }

    /// Whether the answer to another pipelined request may be added.
    pub fn has_room(&self) -> bool {
        self.file.is_none() && self.bytes.len() < MOST_HEAD_BYTES
    }

    /// Sends what the socket takes. When the connection `ends` with this, its last bytes share a packet with the FIN.
    pub fn send(&mut self, socket: BorrowedFd, ends: bool) -> Result<()> {
        if !self.bytes.is_empty() {
            let more = if ends || self.file.is_some() { SendFlags::MORE } else { SendFlags::empty() };
            self.sent += send(socket, &self.bytes[self.sent..], SendFlags::NOSIGNAL | more)?;
            if self.sent < self.bytes.len() {
                return Ok(());
            }
            self.bytes.clear();
            self.sent = 0;
        }
        if let Some((file, part)) = &mut self.file {
            let length = (part.end - part.start).min(MOST_FILE_BYTES) as usize;
            // The file has shrunk since its length was promised, and only a broken connection can say so.
            if rustix::fs::sendfile(socket, &**file, Some(&mut part.start), length)? == 0 {
                return Err(Errno::NODATA);
            }
            self.file.take_if(|(_, part)| part.is_empty());
        }
        Ok(())
    }
}
