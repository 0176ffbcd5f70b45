//! A steady load with the mix of a whole recording: visits are drawn from all over it, for as long as a trial lasts.
//!
//! N times the traffic is N times the clients, whose requests add up to Poisson arrivals. Playing the recording N times
//! faster would be something else: a trial would see one hour of the day, and a client all its pages at once.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::Playlist;
use super::player::{Gone, Taken};
use super::tape::{Tape, announce};
use crate::schedule::Schedule;

/// Visits that the kernel is told of before they begin.
const AHEAD: usize = 64;
/// Steps of the golden ratio spread any number of draws evenly, so that trials differ less than by chance.
const STEP: f64 = 0.618_033_988_749_894_9;

pub struct Drawn {
    entries: File,
    index: File,
    /// The visits of each stretch, with its share of all draws.
    stretches: Vec<(Range<u64>, f64)>,
    /// The last draw, from 0 to 1.
    place: f64,
    coming: VecDeque<Range<u64>>,
    schedule: Schedule,
    random: Pcg64Mcg,
    /// The rest of each seat's visit. A visit has one request under way at most.
    seats: Vec<Tape>,
    waiting: VecDeque<usize>,
    vacant: Vec<usize>,
}

impl Drawn {
    pub fn new(
        entries: File,
        index: File,
        playlist: &Playlist,
        schedule: Schedule,
        mut random: Pcg64Mcg,
    ) -> io::Result<Self> {
        let per_second = playlist.places.iter().zip(&playlist.stretches).map(|(visits, stretch)| {
            (visits.clone(), (visits.end - visits.start) as f64 * stretch.weight / stretch.seconds)
        });
        let mut stretches: Vec<_> = per_second.filter(|&(_, rate)| rate > 0.0).collect();
        let whole: f64 = stretches.iter().map(|(_, rate)| rate).sum();
        stretches.iter_mut().for_each(|(_, rate)| *rate /= whole);
        let (place, (coming, seats, waiting, vacant)) = (random.random(), Default::default());
        let mut drawn = Self { entries, index, stretches, place, coming, schedule, random, seats, waiting, vacant };
        (0..AHEAD).try_for_each(|_| drawn.draw()).map(|()| drawn)
    }

    #[inline]
    pub fn due(&self) -> Option<Duration> {
        self.schedule.due()
    }

    #[inline]
    pub fn take<T>(&mut self, now: Duration, begin: impl FnOnce(Taken) -> T) -> io::Result<Option<T>> {
        let Some(due) = self.schedule.take(now, &mut self.random) else { return Ok(None) };
        let seat = self.waiting.pop_front().map_or_else(|| self.begin_visit(), Ok)?;
        let taken = self.seats[seat].entry().map(|entry| begin(Taken { due, seat, jar: seat as u64, entry }));
        self.seats[seat].advance(&self.entries).map(|()| taken)
    }

    #[inline]
    pub fn ended(&mut self, seat: usize, now: Duration) -> Option<Gone> {
        self.schedule.request_ended(now);
        if self.seats[seat].entry().is_some() {
            self.waiting.push_back(seat);
            return None;
        }
        self.vacant.push(seat);
        Some(Gone { seat, jar: Some(seat as u64) })
    }

    fn begin_visit(&mut self) -> io::Result<usize> {
        let seat = self.vacant.pop().unwrap_or_else(|| {
            self.seats.push(Tape::default());
            self.seats.len() - 1
        });
        self.draw()?;
        self.seats[seat].begin(&self.entries, self.coming.pop_front().unwrap_or_default()).map(|()| seat)
    }

    fn draw(&mut self) -> io::Result<()> {
        self.place = (self.place + STEP).fract();
        let (mut rest, mut visit) = (self.place, 0);
        for (visits, share) in self.stretches.iter() {
            if rest >= 0.0 {
                visit = (visits.start + (rest / share * (visits.end - visits.start) as f64) as u64).min(visits.end - 1);
            }
            rest -= share;
        }
        let mut ends = [[0; 8]; 2];
        self.index.read_exact_at(ends.as_flattened_mut(), 8 * visit)?;
        let [start, end] = ends.map(u64::from_ne_bytes);
        announce(&self.entries, start..end);
        self.coming.push_back(start..end);
        Ok(())
    }
}
