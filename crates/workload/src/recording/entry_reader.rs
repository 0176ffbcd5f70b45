//! Reads consecutive entries in small pieces. The kernel reads ahead, so an event loop only copies from the page cache.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, fadvise};

use super::entry::{Entry, FIXED_BYTES};

/// Copying this much takes about as long as sending one request.
const PIECE_BYTES: u64 = 32 << 10;
/// How far to read ahead: about a second of a log at 50,000 requests/s.
const READAHEAD_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct EntryReader {
    unread: Range<u64>,
    buffer: Vec<u8>,
    /// Where the current entry begins.
    at: usize,
}

/// Asks the kernel to read the start of `range` into the page cache. If it does not, the later read blocks, which shows
/// as lag.
pub fn prefetch(file: &File, range: Range<u64>) {
    for start in (range.start..range.end.min(range.start + READAHEAD_BYTES)).step_by(PIECE_BYTES as usize) {
        _ = fadvise(file, start, NonZeroU64::new(PIECE_BYTES.min(range.end - start)), Advice::WillNeed);
    }
}

impl EntryReader {
    /// Moves to the first entry of `range`, which has been prefetched.
    pub fn begin(&mut self, file: &File, range: Range<u64>) -> io::Result<()> {
        (self.unread, self.at) = (range, self.buffer.len());
        self.fill(file)
    }

    /// The current entry, or `None` at the end.
    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        Entry::read(&self.buffer[self.at..])
    }

    #[inline]
    pub fn is_at_end(&self) -> bool {
        self.at == self.buffer.len()
    }

    #[inline]
    pub fn advance(&mut self, file: &File) -> io::Result<()> {
        self.at = self.buffer.len().min(self.at + Entry::length(&self.buffer[self.at..]).unwrap_or_default());
        self.fill(file)
    }

    #[inline]
    fn fill(&mut self, file: &File) -> io::Result<()> {
        loop {
            let held = &self.buffer[self.at..];
            match Entry::length(held).unwrap_or(FIXED_BYTES).saturating_sub(held.len()) {
                missing if missing == 0 || self.unread.is_empty() => return Ok(()),
                missing => self.read(file, missing as u64)?,
            }
        }
    }

    fn read(&mut self, file: &File, missing: u64) -> io::Result<()> {
        let Range { start, end } = self.unread;
        let length = missing.max(PIECE_BYTES).min(end - start);
        self.buffer.drain(..std::mem::take(&mut self.at));
        // One large upload must not keep its memory for good.
        self.buffer.shrink_to(2 * (PIECE_BYTES + length) as usize);
        let held = self.buffer.len();
        self.buffer.resize(held + length as usize, 0);
        if let Err(error) = file.read_exact_at(&mut self.buffer[held..], start) {
            *self = Self::default();
            return Err(error);
        }
        self.unread.start += length;
        prefetch(file, start + READAHEAD_BYTES..end.min(start + READAHEAD_BYTES + length));
        Ok(())
    }
}
