//! A steady load with the mix of a whole recording: visits are drawn from all over it, for as long as a trial lasts.
//!
//! N times the traffic is N times the clients, whose requests add up to Poisson arrivals. Playing the recording N times
//! faster would be something else: a trial would see one hour of the day, and a client all its pages at once.
//!
//! A visit waits for each response, so a growing queue starts ever more visits, and the mix is biased towards their
//! first requests. Where no cookie depends on the order, a visit therefore continues on another connection instead.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::Playlist;
use super::clients::ClosedClient;
use super::entry::ScheduledEntry;
use super::entry_reader::{EntryReader, prefetch};
use crate::schedule::Schedule;

/// How many visits are prefetched before they begin.
const PREFETCHED_VISITS: usize = 64;
/// Steps of the golden ratio spread any number of draws evenly, so that trials differ less than by chance.
const GOLDEN_STEP: f64 = 0.618_033_988_749_894_9;
/// This many visits may always be unfinished, and one more for each `REQUESTS_PER_OPEN_VISIT` requests. That bounds the
/// bias of the mix to 1%.
const MIN_OPEN_VISITS: u64 = 8;
const REQUESTS_PER_OPEN_VISIT: u64 = 100;

/// A connection, with at most one request in flight.
#[derive(Default)]
struct VisitSlot {
    /// The rest of its visit.
    reader: EntryReader,
    /// The number of that visit, or `None` if it has moved to another slot.
    visit: Option<u64>,
}

pub struct SampledVisits {
    entries: File,
    index: File,
    /// The visits of each segment, with its share of all draws.
    segments: Vec<(Range<u64>, f64)>,
    /// The position of the last draw among all visits, from 0 to 1.
    last_draw: f64,
    upcoming: VecDeque<Range<u64>>,
    schedule: Schedule,
    random: Pcg64Mcg,
    slots: Vec<VisitSlot>,
    waiting: VecDeque<usize>,
    vacant: Vec<usize>,
    /// The slot of the last request.
    latest: usize,
    counts: VisitCounts,
}

#[derive(Default)]
struct VisitCounts {
    requests: u64,
    visits_begun: u64,
    visits_finished: u64,
}

impl SampledVisits {
    pub fn new(
        entries: File,
        index: File,
        playlist: &Playlist,
        schedule: Schedule,
        mut random: Pcg64Mcg,
    ) -> io::Result<Self> {
        let per_second = playlist.ranges.iter().zip(&playlist.segments).map(|(visits, segment)| {
            (visits.clone(), (visits.end - visits.start) as f64 * segment.weight / segment.seconds)
        });
        let mut segments: Vec<_> = per_second.filter(|&(_, rate)| rate > 0.0).collect();
        let total: f64 = segments.iter().map(|(_, rate)| rate).sum();
        segments.iter_mut().for_each(|(_, rate)| *rate /= total);
        let last_draw = random.random();
        let (upcoming, slots, waiting, vacant, latest, counts) = Default::default();
        let mut sampled = Self {
            entries,
            index,
            segments,
            last_draw,
            upcoming,
            schedule,
            random,
            slots,
            waiting,
            vacant,
            latest,
            counts,
        };
        (0..PREFETCHED_VISITS).try_for_each(|_| sampled.draw()).map(|()| sampled)
    }

    pub fn set_schedule(&mut self, schedule: Schedule, random: Pcg64Mcg) {
        (self.schedule, self.random) = (schedule, random);
    }

    pub fn end_turn(&mut self, end: Duration) {
        self.schedule.end_turn(end);
    }

    #[inline]
    pub fn next_time(&self) -> Option<Duration> {
        self.schedule.next_time()
    }

    /// Passes the next request to `begin`. `is_stateless` is whether the target has responded and set no cookie so far.
    #[inline]
    pub fn take<T>(
        &mut self,
        now: Duration,
        is_stateless: bool,
        begin: impl FnOnce(ScheduledEntry) -> T,
    ) -> io::Result<Option<T>> {
        let Some(scheduled_at) = self.schedule.take(now, &mut self.random) else { return Ok(None) };
        let slot = self.waiting.pop_front().map_or_else(|| self.fill_slot(is_stateless), Ok)?;
        let VisitSlot { reader, visit } = &mut self.slots[slot];
        let taken =
            reader.entry().zip(*visit).map(|(entry, jar)| begin(ScheduledEntry { scheduled_at, slot, jar, entry }));
        reader.advance(&self.entries)?;
        self.latest = slot;
        self.counts.requests += 1;
        self.counts.visits_finished += u64::from(reader.is_at_end());
        Ok(taken)
    }

    #[inline]
    pub fn ended(&mut self, slot: usize, now: Duration) -> Option<ClosedClient> {
        self.schedule.request_ended(now);
        if !self.slots[slot].reader.is_at_end() {
            self.waiting.push_back(slot);
            return None;
        }
        self.vacant.push(slot);
        // Each visit closes one connection, however many it has used.
        self.slots[slot].visit.take().map(|jar| ClosedClient { slot, jar: Some(jar) })
    }

    /// Gives a vacant slot a new visit, or the rest of the latest one.
    fn fill_slot(&mut self, is_stateless: bool) -> io::Result<usize> {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(VisitSlot::default());
            self.slots.len() - 1
        });
        // A recorded cookie may be that of a login which the target has not responded to yet.
        let is_free = |latest: &VisitSlot| latest.reader.entry().is_some_and(|entry| entry.cookie.is_empty());
        if is_stateless && self.is_biased() && is_free(&self.slots[self.latest]) {
            self.slots.swap(slot, self.latest);
            return Ok(slot);
        }
        self.draw()?;
        self.counts.visits_begun += 1;
        self.slots[slot].visit = Some(self.counts.visits_begun);
        self.slots[slot].reader.begin(&self.entries, self.upcoming.pop_front().unwrap_or_default()).map(|()| slot)
    }

    /// Whether so many visits are unfinished that they bias the mix. That cannot happen in a closed loop, which has no
    /// growing queue.
    fn is_biased(&self) -> bool {
        let VisitCounts { requests, visits_begun, visits_finished } = self.counts;
        matches!(self.schedule, Schedule::Open { .. })
            && visits_begun - visits_finished >= MIN_OPEN_VISITS + requests / REQUESTS_PER_OPEN_VISIT
    }

    fn draw(&mut self) -> io::Result<()> {
        self.last_draw = (self.last_draw + GOLDEN_STEP).fract();
        let (mut rest, mut visit) = (self.last_draw, 0);
        for (visits, share) in self.segments.iter() {
            if rest >= 0.0 {
                visit = (visits.start + (rest / share * (visits.end - visits.start) as f64) as u64).min(visits.end - 1);
            }
            rest -= share;
        }
        let mut ends = [[0; 8]; 2];
        self.index.read_exact_at(ends.as_flattened_mut(), 8 * visit)?;
        let [start, end] = ends.map(u64::from_ne_bytes);
        prefetch(&self.entries, start..end);
        self.upcoming.push_back(start..end);
        Ok(())
    }
}
