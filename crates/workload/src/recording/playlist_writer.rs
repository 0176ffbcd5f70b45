//! Builds a playlist from an import in two passes: one counts its requests and paths, and one writes it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;

use corewise_model::doubts::Doubt;
use corewise_model::recording::{RecordingSegment, RecordingSummary, TrafficOverTime};
use corewise_model::refuse;
use corewise_model::results::CommandError;
use corewise_model::text::BadInput;
use corewise_model::units::Span;
use corewise_trace::Record;
use jiff::Timestamp;

use super::import::{Import, Window};
use super::peak::PeakMinute;
use super::rewrite::{ReplayOptions, Rewriter};
use super::visits::VisitGrouper;
use super::{Playlist, TempWriter, path_of, temp_file_error};
use crate::request::takes_body;
use crate::site::stand_in::{PathCounter, StandIn, StandInBuilder};

/// A warm-up is judged in blocks of this size, as far as that makes a useful number of them.
const TARGET_BLOCK_REQUESTS: u64 = 5000;
const MIN_BLOCK_REQUESTS: u64 = 50;
const BLOCK_COUNT_RANGE: (u64, u64) = (20, 40);
const MAX_STEPS: u64 = 120;
const OTHER_SITE: &str = "other_site";

/// A playlist with its temporary files, which exist as long as this value.
pub struct PlaylistFiles {
    pub playlist: Playlist,
    pub stand_in: Option<StandIn>,
    _files: (File, Option<File>),
}

/// The count and time span of consecutive requests.
#[derive(Clone, Copy, Default)]
struct RequestSpan {
    requests: u64,
    first: Timestamp,
    last: Timestamp,
}

impl RequestSpan {
    fn count(&mut self, time: Timestamp) {
        *self =
            Self { requests: self.requests + 1, first: if self.requests == 0 { time } else { self.first }, last: time };
    }

    /// The time span plus one mean gap, since the last request has its share of the time too.
    fn seconds(self) -> f64 {
        let between = self.last.duration_since(self.first).as_secs_f64();
        if between > 0.0 { between * self.requests as f64 / (self.requests - 1) as f64 } else { 1.0 }
    }

    fn segment(self, window: &Window) -> RecordingSegment {
        let seconds = window.start.zip(window.end).map(|(start, end)| end.duration_since(start).as_secs_f64());
        let (start, seconds) = (window.start.unwrap_or(self.first), seconds.unwrap_or(self.seconds()));
        RecordingSegment { start, seconds, requests: self.requests, weight: window.weight }
    }
}

/// What the first pass finds.
#[derive(Default)]
struct FirstPass {
    warm_up: RequestSpan,
    windows: Vec<RequestSpan>,
    /// The peak rate in requests per second, and its start.
    peak: (f64, Timestamp),
    skipped: BTreeMap<&'static str, u64>,
    paths: PathCounter,
    /// The requests that are sent with a method that takes a body, and those that have one.
    writes: u64,
    bodies: u64,
    checksum: crc32fast::Hasher,
}

impl Import {
    pub fn write_playlist(&self, options: &ReplayOptions) -> Result<PlaylistFiles, CommandError> {
        let FirstPass { warm_up, windows, peak, skipped, paths, writes, bodies, checksum } =
            self.first_pass(options)?;
        let segments: Vec<_> = windows.iter().zip(&self.windows).map(|(span, window)| span.segment(window)).collect();
        let mut writer =
            PlaylistWriter::new(options, options.to_stand_in.then(|| paths.builder())).map_err(temp_file_error)?;
        writer.blocks = blocks(warm_up.requests);
        let warm_up_blocks = writer.blocks.len();
        writer.traffic = self.windows[0].start.is_none().then(|| empty_traffic(warm_up, windows[0]));
        let mut doubts = self.doubts.clone();
        doubts.extend(skipped.get(OTHER_SITE).map(|&count| self.site.doubt(count)));
        if writes > 0 && bodies == 0 && !options.to_stand_in {
            doubts.push(Doubt::bodies_missing(writes));
        }
        for (window, segment) in self.windows.iter().zip(&segments) {
            let write = |record: &Record| match self.skips(record, options) {
                Some(_) => Ok(()),
                None => writer.add(record, self.is_warm_up(record), segment).map_err(temp_file_error),
            };
            doubts.extend(window.read(write)?);
            writer.end(*segment).map_err(temp_file_error)?;
        }

        let PlaylistWriter { mut out, visits, builder, traffic, probe, ranges, segments: all, .. } = writer;
        let probe_range = out.length..out.length + probe.1.len() as u64;
        let entries = out.write(&probe.1).and_then(|()| out.finish()).map_err(temp_file_error)?;
        let peak_clients = visits.as_ref().map(|visits| visits.max_concurrent);
        let index = visits.map(|visits| visits.index.finish()).transpose().map_err(temp_file_error)?;
        let (stand_in, stand_in_summary) = builder.map(StandInBuilder::finish).unzip();
        let sent = || windows.iter().filter(|span| span.requests > 0);
        let skipped = skipped.into_iter().map(|(reason, count)| (reason.to_owned(), count));
        let recorded = RecordingSummary {
            requests: sent().map(|span| span.requests).sum(),
            first_time: sent().map(|span| span.first).min().unwrap_or_default(),
            last_time: sent().map(|span| span.last).max().unwrap_or_default(),
            mean_rate: segments.iter().map(|segment| segment.weight * segment.rate()).sum(),
            peak_rate: peak.0,
            peak_time: peak.1,
            peak_clients,
            skipped: skipped.chain(self.skipped.clone()).collect(),
            stand_in: stand_in_summary,
        };
        let playlist = Playlist {
            recorded,
            doubts,
            traffic,
            segments: all,
            warm_up_blocks,
            checksum: checksum.finalize(),
            entries: path_of(&entries),
            ranges,
            index: index.as_ref().map(path_of),
            probe: probe_range,
        };
        Ok(PlaylistFiles { playlist, stand_in, _files: (entries, index) })
    }

    /// The most measured requests that lie within so many recorded seconds.
    pub fn most_requests_within(&self, seconds: f64, options: &ReplayOptions) -> Result<usize, BadInput> {
        let mut most = 0;
        for window in &self.windows {
            let mut recent = std::collections::VecDeque::new();
            window.read(|record| {
                if self.skips(record, options).is_none() && !self.is_warm_up(record) {
                    let is_past = |time: &mut Timestamp| record.time.duration_since(*time).as_secs_f64() >= seconds;
                    while recent.pop_front_if(is_past).is_some() {}
                    recent.push_back(record.time);
                    most = most.max(recent.len());
                }
                Ok::<_, BadInput>(())
            })?;
        }
        Ok(most)
    }

    /// Why a request is not sent, if it is not.
    fn skips(&self, record: &Record, options: &ReplayOptions) -> Option<&'static str> {
        if self.site.has(record) { options.skips(record) } else { Some(OTHER_SITE) }
    }

    fn is_warm_up(&self, record: &Record) -> bool {
        self.measured_from.is_some_and(|from| record.time < from)
    }

    fn first_pass(&self, options: &ReplayOptions) -> Result<FirstPass, BadInput> {
        let mut first_pass = FirstPass::default();
        for window in &self.windows {
            let (mut span, mut peak) = (RequestSpan::default(), PeakMinute::default());
            window.read(|record| {
                let skip = self.skips(record, options);
                match (skip, self.is_warm_up(record)) {
                    (Some(_), true) => {}
                    (Some(reason), false) => *first_pass.skipped.entry(reason).or_default() += 1,
                    (None, true) => first_pass.warm_up.count(record.time),
                    (None, false) => {
                        span.count(record.time);
                        peak.count(record.time);
                        first_pass.writes += u64::from(takes_body(record.method().as_bytes()));
                        first_pass.bodies += u64::from(!record.body().is_empty());
                        let time = record.recorded_time().as_microsecond().to_le_bytes();
                        let line = [&time[..], record.method().as_bytes(), record.target().as_bytes(), record.body()];
                        let headers = record.headers().flat_map(|(name, value)| [name.as_bytes(), value]);
                        line.into_iter().chain(headers).for_each(|part| first_pass.checksum.update(part));
                    }
                }
                if skip.is_none() && options.to_stand_in {
                    first_pass.paths.note(record);
                }
                Ok::<_, BadInput>(())
            })?;
            // The mean is the higher one where the recording is shorter than a minute.
            let segment = span.segment(window);
            for busiest in [peak.rate(), (segment.rate(), segment.start)] {
                first_pass.peak = if busiest.0 > first_pass.peak.0 { busiest } else { first_pass.peak };
            }
            first_pass.windows.push(span);
        }
        let mut windows = first_pass.windows.iter().zip(&self.windows);
        let is_empty = windows.all(|(span, window)| span.requests == 0 || window.weight == 0.0);
        match self.measured_from {
            _ if is_empty && first_pass.skipped.contains_key("method") => {
                refuse!(
                    "no recorded request has a method that may be sent; name them with --methods, or give --methods all"
                )
            }
            Some(from) if is_empty => refuse!("no request is left to measure after the warm-up, which ends at {from}"),
            None if is_empty => refuse!("the recording has no request that can be sent"),
            Some(from) if first_pass.warm_up.requests == 0 => {
                refuse!("--warmup: no request comes in that time before {from}; give a longer one or a later --since")
            }
            _ => Ok(first_pass),
        }
    }
}

/// The number of requests in each block of a warm-up.
fn blocks(requests: u64) -> Vec<u64> {
    let count = (requests / TARGET_BLOCK_REQUESTS)
        .clamp(BLOCK_COUNT_RANGE.0, BLOCK_COUNT_RANGE.1)
        .min((requests / MIN_BLOCK_REQUESTS).max(1))
        .min(requests);
    (0..count).map(|block| requests / count + u64::from(block < requests % count)).collect()
}

fn empty_traffic(warm_up: RequestSpan, measured: RequestSpan) -> TrafficOverTime {
    let first = if warm_up.requests > 0 { warm_up.first } else { measured.first };
    let whole = RequestSpan { requests: warm_up.requests + measured.requests, first, last: measured.last };
    let count = (whole.requests / 10).clamp(1, MAX_STEPS);
    let step = Span::from_secs(whole.seconds() / count as f64);
    TrafficOverTime { start: first, step, rates: vec![0.0; count as usize] }
}

/// The state of the second pass.
struct PlaylistWriter<'a> {
    options: &'a ReplayOptions,
    builder: Option<StandInBuilder>,
    rewriter: Rewriter,
    scratch: Vec<u8>,
    out: TempWriter,
    visits: Option<VisitGrouper>,
    traffic: Option<TrafficOverTime>,
    /// The requests of each block of the warm-up, and those so far of the current one.
    blocks: Vec<u64>,
    block: RequestSpan,
    /// The best entry so far to send as a probe, with its rank.
    probe: (u8, Vec<u8>),
    segments: Vec<RecordingSegment>,
    ranges: Vec<Range<u64>>,
}

impl<'a> PlaylistWriter<'a> {
    fn new(options: &'a ReplayOptions, builder: Option<StandInBuilder>) -> io::Result<Self> {
        let (out, visits) = (TempWriter::new()?, (!options.in_order).then(VisitGrouper::new).transpose()?);
        let (rewriter, scratch, traffic, blocks, block, probe, segments, ranges) = Default::default();
        Ok(Self { options, builder, rewriter, scratch, out, visits, traffic, blocks, block, probe, segments, ranges })
    }

    fn add(&mut self, record: &Record, is_warm_up: bool, segment: &RecordingSegment) -> io::Result<()> {
        let mapped = self.builder.as_mut().map(|builder| builder.map_request(record, !is_warm_up)).unwrap_or_default();
        let micros = record.time.duration_since(segment.start).as_micros().max(0) as u64;
        let entry = self.rewriter.entry(record, micros, self.options, &mapped);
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
            if self.blocks.get(self.segments.len()) == Some(&self.block.requests) {
                let block @ RequestSpan { requests, first, .. } = std::mem::take(&mut self.block);
                self.end(RecordingSegment { start: first, seconds: block.seconds(), requests, weight: 0.0 })?;
            }
        }
        Ok(())
    }

    fn end(&mut self, segment: RecordingSegment) -> io::Result<()> {
        let end = match &mut self.visits {
            Some(visits) => visits.finish(&mut self.out).map(|()| visits.written)?,
            None => self.out.length,
        };
        self.ranges.push(self.ranges.last().map_or(0, |range| range.end)..end);
        self.segments.push(segment);
        Ok(())
    }
}
