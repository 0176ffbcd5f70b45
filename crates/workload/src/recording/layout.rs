//! Makes a playlist of an import in two readings: one to count it and survey its paths, and one to write it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;

use corewise_model::answer::Problem;
use corewise_model::refuse;
use corewise_model::replay::{Recorded, ReplayDoubt, Stretch, TrafficOverTime};
use corewise_model::text::BadInput;
use corewise_model::units::Span;
use corewise_trace::Record;
use jiff::Timestamp;

use super::import::{Import, Window};
use super::peak::Peak;
use super::rewrite::{Rewriter, Sending};
use super::visits::Visits;
use super::{Playlist, cannot_keep, path_of};
use crate::request::takes_body;
use crate::site::stand_in::{Plan, StandIn, Survey};

/// A warm-up is judged in blocks of this size, as far as that makes a useful number of them.
const USUAL_BLOCK: u64 = 5000;
const LEAST_BLOCK: u64 = 50;
const BLOCKS: (u64, u64) = (20, 40);
const MOST_STEPS: u64 = 120;
const OTHER_SITE: &str = "other_site";

/// The playlist can be sent as long as this lives.
pub struct LaidOut {
    pub playlist: Playlist,
    pub stand_in: Option<StandIn>,
    _files: (File, Option<File>),
}

/// A file without a name that is being written.
pub(super) struct Output {
    file: BufWriter<File>,
    pub length: u64,
}

impl Output {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: BufWriter::with_capacity(1 << 18, tempfile::tempfile()?), length: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    fn finish(self) -> io::Result<File> {
        let file = self.file.into_inner()?;
        // Or the kernel would write it out in the middle of a trial.
        file.sync_data().map(|()| file)
    }
}

/// Some requests in a row.
#[derive(Clone, Copy, Default)]
struct Run {
    requests: u64,
    first: Timestamp,
    last: Timestamp,
}

impl Run {
    fn count(&mut self, time: Timestamp) {
        *self =
            Self { requests: self.requests + 1, first: if self.requests == 0 { time } else { self.first }, last: time };
    }

    /// With one more of the mean gap, as the last request has its share of the time too.
    fn seconds(self) -> f64 {
        let between = self.last.duration_since(self.first).as_secs_f64();
        if between > 0.0 { between * self.requests as f64 / (self.requests - 1) as f64 } else { 1.0 }
    }

    fn stretch(self, window: &Window) -> Stretch {
        let seconds = window.start.zip(window.end).map(|(start, end)| end.duration_since(start).as_secs_f64());
        let (start, seconds) = (window.start.unwrap_or(self.first), seconds.unwrap_or(self.seconds()));
        Stretch { start, seconds, requests: self.requests, weight: window.weight }
    }
}

/// What the first reading finds.
#[derive(Default)]
struct Census {
    warm_up: Run,
    windows: Vec<Run>,
    /// Requests a second, and from when.
    peak: (f64, Timestamp),
    skipped: BTreeMap<&'static str, u64>,
    survey: Survey,
    /// The requests that are sent with a method that takes a body, and those that have one.
    writes: u64,
    bodies: u64,
    checksum: crc32fast::Hasher,
}

impl Import {
    pub fn lay_out(&self, sending: &Sending) -> Result<LaidOut, Problem> {
        let Census { warm_up, windows, peak, skipped, survey, writes, bodies, checksum } = self.census(sending)?;
        let stretches: Vec<_> = windows.iter().zip(&self.windows).map(|(run, window)| run.stretch(window)).collect();
        let mut writing = Writing::new(sending, sending.to_stand_in.then(|| survey.plan())).map_err(cannot_keep)?;
        writing.blocks = blocks(warm_up.requests);
        let warm_up_blocks = writing.blocks.len();
        writing.traffic = self.windows[0].start.is_none().then(|| steps(warm_up, windows[0]));
        let mut doubts = self.doubts.clone();
        doubts.extend(skipped.get(OTHER_SITE).map(|&count| self.site.doubt(count)));
        if writes > 0 && bodies == 0 && !sending.to_stand_in {
            doubts.push(ReplayDoubt::NoBodies { count: writes }.into());
        }
        for (window, stretch) in self.windows.iter().zip(&stretches) {
            let write = |record: &Record| match self.skips(record, sending) {
                Some(_) => Ok(()),
                None => writing.add(record, self.is_warm_up(record), stretch).map_err(cannot_keep),
            };
            doubts.extend(window.read(write)?);
            writing.end(*stretch).map_err(cannot_keep)?;
        }

        let Writing { mut out, visits, plan, traffic, probe, places, stretches: all, .. } = writing;
        let probe_place = out.length..out.length + probe.1.len() as u64;
        let entries = out.write(&probe.1).and_then(|()| out.finish()).map_err(cannot_keep)?;
        let peak_clients = visits.as_ref().map(|visits| visits.most_at_once);
        let index = visits.map(|visits| visits.index.finish()).transpose().map_err(cannot_keep)?;
        let (stand_in, used) = plan.map(Plan::finish).unzip();
        let sent = || windows.iter().filter(|run| run.requests > 0);
        let recorded = Recorded {
            requests: sent().map(|run| run.requests).sum(),
            first_time: sent().map(|run| run.first).min().unwrap_or_default(),
            last_time: sent().map(|run| run.last).max().unwrap_or_default(),
            mean_rate: stretches.iter().map(|stretch| stretch.weight * stretch.rate()).sum(),
            peak_rate: peak.0,
            peak_time: peak.1,
            peak_clients,
            skipped: skipped
                .into_iter()
                .map(|(why, count)| (why.to_owned(), count))
                .chain(self.skipped.clone())
                .collect(),
            stand_in: used,
        };
        let playlist = Playlist {
            recorded,
            doubts,
            traffic,
            stretches: all,
            warm_up_blocks,
            checksum: checksum.finalize(),
            entries: path_of(&entries),
            places,
            index: index.as_ref().map(path_of),
            probe: probe_place,
        };
        Ok(LaidOut { playlist, stand_in, _files: (entries, index) })
    }

    /// Why a request is not sent, if it is not.
    fn skips(&self, record: &Record, sending: &Sending) -> Option<&'static str> {
        if self.site.has(record) { sending.skips(record) } else { Some(OTHER_SITE) }
    }

    fn is_warm_up(&self, record: &Record) -> bool {
        self.measured_from.is_some_and(|from| record.time < from)
    }

    fn census(&self, sending: &Sending) -> Result<Census, BadInput> {
        let mut census = Census::default();
        for window in &self.windows {
            let (mut run, mut peak) = (Run::default(), Peak::default());
            window.read(|record| {
                let skip = self.skips(record, sending);
                match (skip, self.is_warm_up(record)) {
                    (Some(_), true) => {}
                    (Some(why), false) => *census.skipped.entry(why).or_default() += 1,
                    (None, true) => census.warm_up.count(record.time),
                    (None, false) => {
                        run.count(record.time);
                        peak.count(record.time);
                        census.writes += u64::from(takes_body(record.method().as_bytes()));
                        census.bodies += u64::from(!record.body().is_empty());
                        let time = record.recorded_time().as_microsecond().to_le_bytes();
                        let line = [&time[..], record.method().as_bytes(), record.target().as_bytes(), record.body()];
                        let headers = record.headers().flat_map(|(name, value)| [name.as_bytes(), value]);
                        line.into_iter().chain(headers).for_each(|part| census.checksum.update(part));
                    }
                }
                if skip.is_none() && sending.to_stand_in {
                    census.survey.note(record);
                }
                Ok::<_, BadInput>(())
            })?;
            // The mean is the higher one where the recording is shorter than a minute.
            let stretch = run.stretch(window);
            for busiest in [peak.rate(), (stretch.rate(), stretch.start)] {
                census.peak = if busiest.0 > census.peak.0 { busiest } else { census.peak };
            }
            census.windows.push(run);
        }
        let is_empty =
            census.windows.iter().zip(&self.windows).all(|(run, window)| run.requests == 0 || window.weight == 0.0);
        match self.measured_from {
            _ if is_empty && census.skipped.contains_key("method") => {
                refuse!(
                    "no recorded request has a method that may be sent; name them with --methods, or give --methods all"
                )
            }
            Some(from) if is_empty => refuse!("no request is left to measure after the warm-up, which ends at {from}"),
            None if is_empty => refuse!("the recording has no request that can be sent"),
            Some(from) if census.warm_up.requests == 0 => {
                refuse!("--warmup: no request comes in that time before {from}; give a longer one or a later --since")
            }
            _ => Ok(census),
        }
    }
}

/// The number of requests in each block of a warm-up.
fn blocks(requests: u64) -> Vec<u64> {
    let count = (requests / USUAL_BLOCK).clamp(BLOCKS.0, BLOCKS.1).min((requests / LEAST_BLOCK).max(1)).min(requests);
    (0..count).map(|block| requests / count + u64::from(block < requests % count)).collect()
}

fn steps(warm_up: Run, measured: Run) -> TrafficOverTime {
    let first = if warm_up.requests > 0 { warm_up.first } else { measured.first };
    let whole = Run { requests: warm_up.requests + measured.requests, first, last: measured.last };
    let count = (whole.requests / 10).clamp(1, MOST_STEPS);
    TrafficOverTime {
        start: first,
        step: Span::from_secs(whole.seconds() / count as f64),
        rates: vec![0.0; count as usize],
    }
}

/// The second reading.
struct Writing<'a> {
    sending: &'a Sending,
    plan: Option<Plan>,
    rewriter: Rewriter,
    scratch: Vec<u8>,
    out: Output,
    visits: Option<Visits>,
    traffic: Option<TrafficOverTime>,
    /// The requests of each block of the warm-up, and those so far of the current one.
    blocks: Vec<u64>,
    block: Run,
    /// The first entry of the highest rank.
    probe: (u8, Vec<u8>),
    stretches: Vec<Stretch>,
    places: Vec<Range<u64>>,
}

impl<'a> Writing<'a> {
    fn new(sending: &'a Sending, plan: Option<Plan>) -> io::Result<Self> {
        let (out, visits) = (Output::new()?, (!sending.in_order).then(Visits::new).transpose()?);
        let (rewriter, scratch, traffic, blocks, block, probe, stretches, places) = Default::default();
        Ok(Self { sending, plan, rewriter, scratch, out, visits, traffic, blocks, block, probe, stretches, places })
    }

    fn add(&mut self, record: &Record, is_warm_up: bool, stretch: &Stretch) -> io::Result<()> {
        let fit = self.plan.as_mut().map(|plan| plan.fit(record, !is_warm_up)).unwrap_or_default();
        let micros = record.time.duration_since(stretch.start).as_micros().max(0) as u64;
        let entry = self.rewriter.entry(record, micros, self.sending, &fit);
        self.scratch.clear();
        entry.write(&mut self.scratch);
        match &mut self.visits {
            Some(visits) => visits.add(&entry, &mut self.out)?,
            None => self.out.write(&self.scratch)?,
        }
        // A probe should change nothing, and succeed.
        let rank = 1 + 2 * u8::from(record.method() == "GET") + u8::from(record.status == Some(200));
        if rank > self.probe.0 {
            self.probe = (rank, self.scratch.clone());
        }
        if let Some(TrafficOverTime { start, step, rates }) = &mut self.traffic {
            let index = (record.time.duration_since(*start).as_secs_f64() / step.as_secs_f64()) as usize;
            let last = rates.len() - 1;
            rates[index.min(last)] += 1.0 / step.as_secs_f64();
        }
        if is_warm_up {
            self.block.count(record.time);
            if self.blocks.get(self.stretches.len()) == Some(&self.block.requests) {
                let block = std::mem::take(&mut self.block);
                self.end(Stretch {
                    start: block.first,
                    seconds: block.seconds(),
                    requests: block.requests,
                    weight: 0.0,
                })?;
            }
        }
        Ok(())
    }

    fn end(&mut self, stretch: Stretch) -> io::Result<()> {
        let end = match &mut self.visits {
            Some(visits) => visits.finish(&mut self.out).map(|()| visits.written)?,
            None => self.out.length,
        };
        self.places.push(self.places.last().map_or(0, |place| place.end)..end);
        self.stretches.push(stretch);
        Ok(())
    }
}
