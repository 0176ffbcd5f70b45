//! Puts records in time order within bounded memory: merges files, sorts, and spreads one-second times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use corewise_model::text::BadInput;
use jiff::Timestamp;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;

use crate::record::TimePrecision;
use crate::source::RecordSource;
use crate::{ReadNotes, Record};

/// How far each of several files is read ahead, so that one stray time does not delay the rest of its file.
const FILE_AHEAD_BYTES: usize = 16 << 10;
/// The most memory that the records of one second may take while they wait to be spread.
const MAX_SECOND_BYTES: usize = 32 << 20;

/// A sliding-window sort: buffers `capacity` bytes of records and yields the earliest. Equal times keep their order.
#[derive(Default)]
pub(crate) struct Sorter {
    capacity: usize,
    memory_bytes: usize,
    /// The records that arrived in order, as most do.
    ordered: VecDeque<Record>,
    /// The records that arrived out of order, by time and arrival. They follow any in `ordered` with the same time.
    out_of_order: BTreeMap<(Timestamp, u64), Record>,
    arrivals: u64,
    ended: bool,
}

impl Sorter {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn next<E>(&mut self, mut read: impl FnMut() -> Result<Option<Record>, E>) -> Result<Option<Record>, E> {
        while !self.ended && self.memory_bytes <= self.capacity {
            match read()? {
                Some(record) => self.push(record),
                None => self.ended = true,
            }
        }
        let first = self.ordered.front().map(|record| record.time);
        let late = self.out_of_order.first_entry().filter(|entry| first.is_none_or(|time| entry.key().0 < time));
        let record = late.map(|entry| entry.remove()).or_else(|| self.ordered.pop_front());
        self.memory_bytes -= record.as_ref().map_or(0, Record::memory_bytes);
        Ok(record)
    }

    fn push(&mut self, record: Record) {
        self.memory_bytes += record.memory_bytes();
        if self.ordered.back().is_none_or(|last| last.time <= record.time) {
            self.ordered.push_back(record);
        } else {
            self.arrivals += 1;
            self.out_of_order.insert((record.time, self.arrivals), record);
        }
    }
}

struct MergedFile {
    source: Box<dyn RecordSource>,
    ahead: Sorter,
    head: Option<Record>,
}

/// Takes each record from the file that has the earliest, so files may come in any order and overlap.
pub(crate) struct Merger {
    files: Vec<MergedFile>,
    earliest: BinaryHeap<Reverse<(Timestamp, usize)>>,
    /// The files whose next record is yet to be read.
    to_read: Vec<usize>,
}

impl Merger {
    pub fn new(sources: Vec<Box<dyn RecordSource>>) -> Self {
        let file = |source: Box<dyn RecordSource>| {
            let ahead = Sorter::new(if source.is_ordered() { 0 } else { FILE_AHEAD_BYTES });
            MergedFile { source, ahead, head: None }
        };
        let to_read = (0..sources.len()).rev().collect();
        Self { files: sources.into_iter().map(file).collect(), earliest: BinaryHeap::new(), to_read }
    }

    pub fn is_ordered(&self) -> bool {
        self.files.iter().all(|file| file.source.is_ordered())
    }

    pub fn seek(&mut self, time: Timestamp) {
        self.files.iter_mut().for_each(|file| file.source.seek(time));
    }

    pub fn next(&mut self, notes: &mut ReadNotes) -> Result<Option<Record>, BadInput> {
        if let [only] = &mut self.files[..] {
            return only.source.next(notes);
        }
        while let Some(index) = self.to_read.pop() {
            let MergedFile { source, ahead, head } = &mut self.files[index];
            *head = ahead.next(|| source.next(notes))?;
            self.earliest.extend(head.as_ref().map(|record| Reverse((record.time, index))));
        }
        let Some(Reverse((_, index))) = self.earliest.pop() else { return Ok(None) };
        self.to_read.push(index);
        Ok(self.files[index].head.take())
    }
}

/// Spreads records whose times have one-second resolution within their second.
///
/// The first of a second stays at its start and the others get random offsets, keeping their order. That matches
/// Poisson arrivals, whereas even spacing would hide every burst. The offsets are seeded by the second.
#[derive(Default)]
pub(crate) struct Spreader {
    /// The first `ready` records have their final times. The others all belong to one second.
    records: VecDeque<Record>,
    ready: usize,
    memory_bytes: usize,
    /// Where to continue in a second that had too many records to buffer at once.
    resume: Option<Timestamp>,
    offsets: Vec<i32>,
    ended: bool,
}

impl Spreader {
    /// `read` must yield records in order. One is read for each one returned, so that freed memory is reused while it
    /// is still in the CPU cache.
    pub fn next<E>(&mut self, mut read: impl FnMut() -> Result<Option<Record>, E>) -> Result<Option<Record>, E> {
        let mut should_read = self.memory_bytes < MAX_SECOND_BYTES;
        while !self.ended && (std::mem::take(&mut should_read) || self.ready == 0) {
            match read()? {
                Some(record) => self.push(record),
                None => {
                    self.spread(true);
                    self.ended = true;
                }
            }
        }
        let record = self.records.pop_front();
        self.ready = self.ready.saturating_sub(1);
        self.memory_bytes -= record.as_ref().map_or(0, Record::memory_bytes);
        Ok(record)
    }

    fn push(&mut self, record: Record) {
        let same_second = |time: Timestamp| time.as_second() == record.time.as_second();
        if self.records.len() > self.ready && !self.records.back().is_some_and(|last| same_second(last.time)) {
            self.spread(true);
        }
        let waits = record.precision == TimePrecision::Second || self.resume.is_some_and(same_second);
        self.ready += usize::from(!waits && self.records.len() == self.ready);
        self.memory_bytes += record.memory_bytes();
        self.records.push_back(record);
        if self.ready == 0 && self.memory_bytes >= MAX_SECOND_BYTES {
            self.spread(false);
        }
    }

    /// Assigns the offsets. Unless the second `is_complete`, half of its remainder is left for the records to come.
    fn spread(&mut self, is_complete: bool) {
        let Some(second) = self.records.get(self.ready).map(|first| first.time.as_second()) else { return };
        let from = self.resume.filter(|time| time.as_second() == second).map_or(0, |time| time.subsec_microsecond());
        let to = if is_complete { 1_000_000 } else { (from + 1_000_001) / 2 };
        let rounded =
            self.records.range(self.ready..).filter(|record| record.precision == TimePrecision::Second).count();
        let mut random = Pcg32::seed_from_u64(second as u64);
        self.offsets.clear();
        self.offsets.push(from);
        self.offsets.extend((1..rounded).map(|_| random.random_range(from..to)));
        self.offsets.sort_unstable();
        let mut offsets = self.offsets.iter();
        for record in self.records.range_mut(self.ready..) {
            let mut micros = record.time.subsec_microsecond().max(from);
            if record.precision == TimePrecision::Second {
                (micros, record.precision) = (*offsets.next().unwrap_or(&from), TimePrecision::Spread);
            }
            record.time = Timestamp::new(second, micros * 1000).unwrap_or(record.time);
        }
        if self.ready + rounded < self.records.len() {
            self.records.make_contiguous()[self.ready..].sort_by_key(|record| record.time);
        }
        self.ready = self.records.len();
        self.resume = self.records.back().map(|last| last.time).filter(|_| !is_complete);
    }
}
