//! Puts records in time order within bounded memory: merges files, sorts, and spreads one-second times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use corewise_model::text::BadInput;
use jiff::Timestamp;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;

use crate::record::Precision;
use crate::source::Source;
use crate::{Notes, Record};

/// How far each of several files is read ahead, so that a stray time in one does not hold the rest of it back.
const FILE_AHEAD_BYTES: usize = 16 << 10;
const MOST_SECOND_BYTES: usize = 32 << 20;

/// Holds back so many bytes of records and gives the earliest. Equal times keep their order.
pub(crate) struct Sorter {
    room: usize,
    weight: usize,
    /// Most records come in order, and pass through here at no cost.
    ordered: VecDeque<Record>,
    /// Each was earlier than the last of `ordered` when it came, so it follows any there with the same time.
    stragglers: BTreeMap<(Timestamp, u64), Record>,
    arrivals: u64,
    ended: bool,
}

impl Sorter {
    pub fn new(room: usize) -> Self {
        Self { room, weight: 0, ordered: VecDeque::new(), stragglers: BTreeMap::new(), arrivals: 0, ended: false }
    }

    pub fn next<E>(&mut self, mut read: impl FnMut() -> Result<Option<Record>, E>) -> Result<Option<Record>, E> {
        while !self.ended && self.weight <= self.room {
            match read()? {
                Some(record) => self.push(record),
                None => self.ended = true,
            }
        }
        let first = self.ordered.front().map(|record| record.time);
        let straggler = self.stragglers.first_entry().filter(|entry| first.is_none_or(|time| entry.key().0 < time));
        let record = straggler.map(|entry| entry.remove()).or_else(|| self.ordered.pop_front());
        self.weight -= record.as_ref().map_or(0, Record::weight);
        Ok(record)
    }

    fn push(&mut self, record: Record) {
        self.weight += record.weight();
        if self.ordered.back().is_none_or(|last| last.time <= record.time) {
            self.ordered.push_back(record);
        } else {
            self.arrivals += 1;
            self.stragglers.insert((record.time, self.arrivals), record);
        }
    }
}

struct File {
    source: Box<dyn Source>,
    ahead: Sorter,
    head: Option<Record>,
}

/// Takes each record from the file that has the earliest, so files may come in any order and overlap.
pub(crate) struct Merger {
    files: Vec<File>,
    turns: BinaryHeap<Reverse<(Timestamp, usize)>>,
    /// The files whose next record is yet to be read.
    behind: Vec<usize>,
}

impl Merger {
    pub fn new(sources: Vec<Box<dyn Source>>) -> Self {
        let file = |source: Box<dyn Source>| {
            let ahead = Sorter::new(if source.is_ordered() { 0 } else { FILE_AHEAD_BYTES });
            File { source, ahead, head: None }
        };
        let behind = (0..sources.len()).rev().collect();
        Self { files: sources.into_iter().map(file).collect(), turns: BinaryHeap::new(), behind }
    }

    pub fn is_ordered(&self) -> bool {
        self.files.iter().all(|file| file.source.is_ordered())
    }

    pub fn seek(&mut self, time: Timestamp) {
        self.files.iter_mut().for_each(|file| file.source.seek(time));
    }

    pub fn next(&mut self, notes: &mut Notes) -> Result<Option<Record>, BadInput> {
        if let [only] = &mut self.files[..] {
            return only.source.next(notes);
        }
        while let Some(index) = self.behind.pop() {
            let File { source, ahead, head } = &mut self.files[index];
            *head = ahead.next(|| source.next(notes))?;
            self.turns.extend(head.as_ref().map(|record| Reverse((record.time, index))));
        }
        let Some(Reverse((_, index))) = self.turns.pop() else { return Ok(None) };
        self.behind.push(index);
        Ok(self.files[index].head.take())
    }
}

/// Gives records that are known only to the second a place within it.
///
/// The first of a second stays where it is and the others fall at random, in their order: that is how independent
/// arrivals lie, whereas even steps would spare the server every burst. The places depend on the second alone.
#[derive(Default)]
pub(crate) struct Spreader {
    /// The first `ready` have their places. The others are all of one second.
    held: VecDeque<Record>,
    ready: usize,
    weight: usize,
    /// Where to go on in a second that was too full to hold at once.
    resume: Option<Timestamp>,
    places: Vec<i32>,
    ended: bool,
}

impl Spreader {
    /// `read` gives records in order. One is read for each one given, so that its memory is still warm for the next.
    pub fn next<E>(&mut self, mut read: impl FnMut() -> Result<Option<Record>, E>) -> Result<Option<Record>, E> {
        let mut owed = self.weight < MOST_SECOND_BYTES;
        while !self.ended && (std::mem::take(&mut owed) || self.ready == 0) {
            match read()? {
                Some(record) => self.push(record),
                None => {
                    self.place(true);
                    self.ended = true;
                }
            }
        }
        let record = self.held.pop_front();
        self.ready = self.ready.saturating_sub(1);
        self.weight -= record.as_ref().map_or(0, Record::weight);
        Ok(record)
    }

    fn push(&mut self, record: Record) {
        let same_second = |time: Timestamp| time.as_second() == record.time.as_second();
        if self.held.len() > self.ready && !self.held.back().is_some_and(|last| same_second(last.time)) {
            self.place(true);
        }
        let waits = record.precision == Precision::Second || self.resume.is_some_and(same_second);
        self.ready += usize::from(!waits && self.held.len() == self.ready);
        self.weight += record.weight();
        self.held.push_back(record);
        if self.ready == 0 && self.weight >= MOST_SECOND_BYTES {
            self.place(false);
        }
    }

    /// Unless the second is `whole`, half of what is left of it is kept for the records to come.
    fn place(&mut self, whole: bool) {
        let Some(second) = self.held.get(self.ready).map(|first| first.time.as_second()) else { return };
        let from = self.resume.filter(|time| time.as_second() == second).map_or(0, |time| time.subsec_microsecond());
        let to = if whole { 1_000_000 } else { (from + 1_000_001) / 2 };
        let rounded = self.held.range(self.ready..).filter(|record| record.precision == Precision::Second).count();
        let mut random = Pcg32::seed_from_u64(second as u64);
        self.places.clear();
        self.places.push(from);
        self.places.extend((1..rounded).map(|_| random.random_range(from..to)));
        self.places.sort_unstable();
        let mut places = self.places.iter();
        for record in self.held.range_mut(self.ready..) {
            let mut micros = record.time.subsec_microsecond().max(from);
            if record.precision == Precision::Second {
                (micros, record.precision) = (*places.next().unwrap_or(&from), Precision::Spread);
            }
            record.time = Timestamp::new(second, micros * 1000).unwrap_or(record.time);
        }
        if self.ready + rounded < self.held.len() {
            self.held.make_contiguous()[self.ready..].sort_by_key(|record| record.time);
        }
        self.ready = self.held.len();
        self.resume = self.held.back().map(|last| last.time).filter(|_| !whole);
    }
}
