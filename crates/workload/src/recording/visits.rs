//! Gathers requests that come in time order into visits: what one client asks on one connection without a long pause.

use std::io;

use indexmap::IndexMap;

use super::IDLE;
use super::entry::Entry;
use super::layout::Output;

/// A longer visit is cut, or one crawler could fill a short trial.
const MOST_REQUESTS: usize = 100;
/// Beyond this all visits that are under way are cut.
const MOST_HELD_BYTES: usize = 32 << 20;
const IDLE_MICROS: u64 = IDLE.as_micros() as u64;

#[derive(Default)]
struct Visit {
    entries: Vec<u8>,
    requests: usize,
    last: u64,
}

pub struct Visits {
    /// Where each visit begins, and where the last one ends.
    pub index: Output,
    pub written: u64,
    pub most_at_once: u64,
    open: IndexMap<u64, Visit>,
    held: usize,
    swept: u64,
}

impl Visits {
    pub fn new() -> io::Result<Self> {
        let mut index = Output::new()?;
        index.write(&0_u64.to_ne_bytes())?;
        Ok(Self { index, written: 0, most_at_once: 0, open: IndexMap::new(), held: 0, swept: 0 })
    }

    pub fn add(&mut self, entry: &Entry, out: &mut Output) -> io::Result<()> {
        if self.held > MOST_HELD_BYTES {
            self.finish(out)?;
        } else if entry.micros > self.swept + IDLE_MICROS / 4 {
            self.sweep(out, |visit| visit.last + IDLE_MICROS < entry.micros)?;
            (self.swept, self.most_at_once) = (entry.micros, self.most_at_once.max(self.open.len() as u64));
        }
        let is_over = |visit: &Visit| visit.requests == MOST_REQUESTS || visit.last + IDLE_MICROS < entry.micros;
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
    pub fn finish(&mut self, out: &mut Output) -> io::Result<()> {
        (self.swept, self.most_at_once) = (0, self.most_at_once.max(self.open.len() as u64));
        self.sweep(out, |_| true)
    }

    fn sweep(&mut self, out: &mut Output, is_over: impl Fn(&Visit) -> bool) -> io::Result<()> {
        let mut over = Vec::new();
        self.open.retain(|_, visit| is_over(visit).then(|| over.push(std::mem::take(visit))).is_none());
        over.iter().try_for_each(|visit| self.close(visit, out))
    }

    fn close(&mut self, visit: &Visit, out: &mut Output) -> io::Result<()> {
        self.held -= visit.entries.capacity();
        self.written += 1;
        out.write(&visit.entries)?;
        self.index.write(&out.length.to_ne_bytes())
    }
}
