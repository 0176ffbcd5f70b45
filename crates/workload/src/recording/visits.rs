//! Groups time-ordered requests into visits: one client's requests on one connection without a long pause.

use std::io;

use indexmap::IndexMap;

use super::entry::Entry;
use super::{IDLE_TIMEOUT, TempWriter};

/// A longer visit is cut, or one crawler could fill a short trial.
const MAX_REQUESTS: usize = 100;
/// When the open visits take more memory than this, they are all ended.
const MAX_HELD_BYTES: usize = 32 << 20;
const IDLE_TIMEOUT_MICROS: u64 = IDLE_TIMEOUT.as_micros() as u64;

#[derive(Default)]
struct Visit {
    entries: Vec<u8>,
    requests: usize,
    last: u64,
}

pub(super) struct VisitGrouper {
    /// The offset at which each visit begins, and at which the last one ends.
    pub index: TempWriter,
    pub written: u64,
    pub max_concurrent: u64,
    open: IndexMap<u64, Visit>,
    held: usize,
    swept: u64,
}

impl VisitGrouper {
    pub fn new() -> io::Result<Self> {
        let mut index = TempWriter::new()?;
        index.write(&0_u64.to_ne_bytes())?;
        Ok(Self { index, written: 0, max_concurrent: 0, open: IndexMap::new(), held: 0, swept: 0 })
    }

    pub fn add(&mut self, entry: &Entry, out: &mut TempWriter) -> io::Result<()> {
        if self.held > MAX_HELD_BYTES {
            self.finish(out)?;
        } else if entry.micros > self.swept + IDLE_TIMEOUT_MICROS / 4 {
            self.sweep(out, |visit| visit.last + IDLE_TIMEOUT_MICROS < entry.micros)?;
            (self.swept, self.max_concurrent) = (entry.micros, self.max_concurrent.max(self.open.len() as u64));
        }
        let is_over = |visit: &Visit| visit.requests == MAX_REQUESTS || visit.last + IDLE_TIMEOUT_MICROS < entry.micros;
        if let Some(over) = self.open.get_mut(&entry.connection).filter(|visit| is_over(visit)).map(std::mem::take) {
            self.close(&over, out)?;
        }
        let visit = self.open.entry(entry.connection).or_default();
        self.held -= visit.entries.capacity();
        entry.write(&mut visit.entries);
        self.held += visit.entries.capacity();
        (visit.requests, visit.last) = (visit.requests + 1, entry.micros);
        Ok(())
    }

    /// Ends every visit.
    pub fn finish(&mut self, out: &mut TempWriter) -> io::Result<()> {
        (self.swept, self.max_concurrent) = (0, self.max_concurrent.max(self.open.len() as u64));
        self.sweep(out, |_| true)
    }

    fn sweep(&mut self, out: &mut TempWriter, is_over: impl Fn(&Visit) -> bool) -> io::Result<()> {
        let mut over = Vec::new();
        self.open.retain(|_, visit| is_over(visit).then(|| over.push(std::mem::take(visit))).is_none());
        over.iter().try_for_each(|visit| self.close(visit, out))
    }

    fn close(&mut self, visit: &Visit, out: &mut TempWriter) -> io::Result<()> {
        self.held -= visit.entries.capacity();
        self.written += 1;
        out.write(&visit.entries)?;
        self.index.write(&out.length.to_ne_bytes())
    }
}
