//! Replays one segment of a recording once, in order. Every event loop reads all of it, and sends only its own clients'
//! requests.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::units::Rate;
use rand::RngExt;
use rand_distr::Exp1;
use rand_pcg::Pcg64Mcg;

use super::clients::{ClientSlots, ClosedClient};
use super::entry::ScheduledEntry;
use super::entry_reader::{EntryReader, prefetch};
use crate::schedule::{Arrivals, LoadShare, Schedule};

/// How many requests of other event loops are skipped in one call, which takes about 10 µs.
const MAX_SKIPPED: usize = 500;

enum Timing {
    /// The recorded timing, scaled: nanoseconds of the trial for each recorded microsecond.
    Recorded(f64),
    /// A fixed rate, with times in seconds. The last request is scheduled before `end` whatever the gaps, and all event
    /// loops draw the same gaps.
    Steady {
        next: f64,
        end: f64,
        left: u64,
        arrivals: Arrivals,
        random: Pcg64Mcg,
    },
    Closed(Schedule),
}

pub struct InOrder {
    file: File,
    reader: EntryReader,
    share: LoadShare,
    timing: Timing,
    slots: ClientSlots,
    /// The recorded time of the reader's current entry, and whether this event loop sends it.
    next: Option<(u64, bool)>,
}

/// A segment, and how to replay it.
pub struct InOrderParams {
    pub range: Range<u64>,
    pub requests: u64,
    pub load: Load,
    pub arrivals: Arrivals,
    pub share: LoadShare,
    pub seed: u64,
}

impl InOrder {
    pub fn new(file: File, params: InOrderParams) -> io::Result<Self> {
        let InOrderParams { range, requests, load, arrivals, share, seed } = params;
        let mut random = LoadShare { index: 0, ..share }.random(seed);
        let timing = match load {
            Load::Speed(times) => Timing::Recorded(1e3 / times),
            Load::Rate(Rate(rate)) => {
                Timing::Steady { next: 0.0, end: requests as f64 / rate, left: requests, arrivals, random }
            }
            _ => Timing::Closed(Schedule::new(load, arrivals, 1, share, &mut random)),
        };
        let mut playback =
            Self { file, reader: EntryReader::default(), share, timing, slots: ClientSlots::new(share), next: None };
        prefetch(&playback.file, range.clone());
        playback.reader.begin(&playback.file, range)?;
        playback.find_own().map(|()| playback)
    }

    #[inline]
    pub fn next_time(&self) -> Option<Duration> {
        let (micros, _) = self.next?;
        match &self.timing {
            Timing::Recorded(nanos) => Some(Duration::from_nanos((micros as f64 * nanos) as u64)),
            Timing::Steady { next, .. } => Some(Duration::from_nanos((next * 1e9) as u64)),
            Timing::Closed(schedule) => schedule.next_time(),
        }
    }

    #[inline]
    pub fn take<T>(&mut self, now: Duration, begin: impl FnOnce(ScheduledEntry) -> T) -> io::Result<Option<T>> {
        let is_own = self.next.is_some_and(|(_, is_own)| is_own);
        let scheduled_at = match &mut self.timing {
            _ if !is_own => None,
            Timing::Closed(schedule) => schedule.take_closed(now),
            _ => self.next_time(),
        };
        let taken = scheduled_at.zip(self.reader.entry()).map(|(scheduled_at, entry)| {
            let slot = self.slots.begin(entry.connection, entry.micros);
            begin(ScheduledEntry { scheduled_at, slot, jar: entry.client, entry })
        });
        if taken.is_some() {
            self.advance()?;
        }
        self.find_own().map(|()| taken)
    }

    #[inline]
    pub fn ended(&mut self, slot: usize, now: Duration) -> Option<ClosedClient> {
        if let Timing::Closed(schedule) = &mut self.timing {
            schedule.request_ended(now);
        }
        self.slots.end(slot).map(|slot| ClosedClient { slot, jar: None })
    }

    #[inline]
    fn find_own(&mut self) -> io::Result<()> {
        for skipped in 0..=MAX_SKIPPED {
            self.next = self.reader.entry().map(|entry| (entry.micros, self.share.owns(entry.client as usize)));
            if skipped == MAX_SKIPPED || self.next.is_none_or(|(_, is_own)| is_own) {
                break;
            }
            self.advance()?;
        }
        Ok(())
    }

    #[inline]
    fn advance(&mut self) -> io::Result<()> {
        if let Timing::Steady { next, end, left, arrivals, random } = &mut self.timing {
            // Poisson arrivals whose number is known lie uniformly in the time that is left.
            *next += (*end - *next)
                * match arrivals {
                    Arrivals::Uniform => 1.0 / *left as f64,
                    Arrivals::Poisson => -(-random.sample::<f64, _>(Exp1) / (*left - 1).max(1) as f64).exp_m1(),
                };
            *left = (*left - 1).max(1);
        }
        self.next = None;
        self.reader.advance(&self.file)
    }
}
