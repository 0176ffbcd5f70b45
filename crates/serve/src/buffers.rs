//! The buffers of connections: the pool that they come from, and what a connection still has to send.

use std::fs::File;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use corewise_http::request::MAX_HEAD_BYTES;
use rustix::buffer::spare_capacity;
use rustix::io::{Errno, Result, pread};
use rustix::net::{SendFlags, send};

/// Buffers that connections borrow while active. An idle connection holds none, and a busy thread does not allocate.
#[derive(Default)]
pub struct BufferPool(Vec<Vec<u8>>);

impl BufferPool {
    const MAX_POOLED: usize = 256;
    const MAX_POOLED_BYTES: usize = 256 * 1024;

    /// Gives `buffer` capacity for at least a request head, unless it is already allocated.
    pub fn lend(&mut self, buffer: &mut Vec<u8>) {
        if buffer.capacity() == 0 {
            *buffer = self.0.pop().unwrap_or_else(|| Vec::with_capacity(MAX_HEAD_BYTES));
        }
    }

    pub fn take_back(&mut self, buffer: &mut Vec<u8>) {
        let mut buffer = std::mem::take(buffer);
        if (MAX_HEAD_BYTES..=Self::MAX_POOLED_BYTES).contains(&buffer.capacity()) && self.0.len() < Self::MAX_POOLED {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

/// The most bytes of a file sent in one step, so that a fast reader of a large file cannot monopolise an event loop.
const MAX_SENDFILE_BYTES: usize = 1 << 20;
/// The most bytes of a file buffered in one step without sendfile. A slow reader ties up this much memory.
const MAX_COPIED_BYTES: usize = 128 * 1024;

/// Buffered bytes, optionally followed by a range of a file.
#[derive(Default)]
pub struct SendBuffer {
    pub bytes: Vec<u8>,
    sent: usize,
    pub file: Option<(Arc<File>, Range<u64>)>,
}

impl SendBuffer {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.file.is_none()
    }

    /// Whether the response to another pipelined request may be appended.
    pub fn has_room(&self) -> bool {
        self.file.is_none() && self.bytes.len() < MAX_HEAD_BYTES
    }

    /// Sends as much as the socket accepts. If the connection `ends` after this, its last bytes share a packet with the
    /// FIN.
    pub fn send(&mut self, socket: BorrowedFd, sendfile: bool, ends: bool) -> Result<()> {
        if !sendfile && self.sent == 0 && self.bytes.len() < MAX_COPIED_BYTES {
            self.advance_file(MAX_COPIED_BYTES, |file, offset, limit, bytes| {
                bytes.reserve_exact(limit);
                // The buffer may have room for more than the limit.
                let before = bytes.len();
                let read = pread(file, spare_capacity(bytes), offset)?.min(limit);
                bytes.truncate(before + read);
                Ok(read)
            })?;
        }
        if !self.bytes.is_empty() {
            let more = if ends || self.file.is_some() { SendFlags::MORE } else { SendFlags::empty() };
            self.sent += send(socket, &self.bytes[self.sent..], SendFlags::NOSIGNAL | more)?;
            if self.sent < self.bytes.len() {
                return Ok(());
            }
            self.bytes.clear();
            self.sent = 0;
        }
        if sendfile {
            self.advance_file(MAX_SENDFILE_BYTES, |file, mut offset, limit, _| {
                rustix::fs::sendfile(socket, file, Some(&mut offset), limit)
            })?;
        }
        Ok(())
    }

    /// Lets `transfer` move up to `limit` bytes of the file, if there is one.
    fn advance_file(
        &mut self,
        limit: usize,
        transfer: impl FnOnce(&File, u64, usize, &mut Vec<u8>) -> Result<usize>,
    ) -> Result<()> {
        let Some((file, part)) = &mut self.file else { return Ok(()) };
        match transfer(file, part.start, (part.end - part.start).min(limit as u64) as usize, &mut self.bytes)? {
            // The file has shrunk since Content-Length was sent. Closing the connection is the only way to report that.
            0 => return Err(Errno::NODATA),
            moved => part.start += moved as u64,
        }
        self.file.take_if(|(_, part)| part.is_empty());
        Ok(())
    }
}
