//! Summarises a stream of records in bounded memory, for `trace info`.

use std::collections::{BTreeMap, HashMap};

use corewise_model::results::trace::{RequestGroup, ResponseSizes, TraceInfo, TraceRate};
use hdrhistogram::Histogram;
use jiff::Timestamp;

use crate::request_type::write_type;
use crate::{ReadNotes, Record};

/// Hosts and types beyond this many are counted together, since a scanner invents them without end.
const MAX_NAMES: usize = 20_000;
const MAX_METHODS: usize = 64;
const MAX_LISTED: usize = 30;
const OTHER: &str = "(other)";
const MAX_STEPS: u64 = 90;
/// The step lengths of the rate series, in seconds, each a multiple of the one before. After the last, steps double.
const STEP_SECONDS: [u64; 12] = [2, 10, 30, 60, 120, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400];

#[derive(Default)]
pub struct TraceSummarizer {
    span: Option<(Timestamp, Timestamp)>,
    /// The last time after spreading. The rate needs it, because a log of two seconds spans only one as recorded.
    latest: Timestamp,
    methods: BTreeMap<String, u64>,
    statuses: BTreeMap<u16, u64>,
    hosts: GroupedSums,
    types: GroupedSums,
    type_name: String,
    all: RequestSums,
    sizes: Option<Histogram<u64>>,
    largest: u64,
    rates: RateSeries,
}

impl TraceSummarizer {
    /// Records must come in time order.
    pub fn add(&mut self, record: &Record) {
        let time = record.recorded_time();
        let (first, last) = self.span.get_or_insert((time, time));
        (*last, self.latest) = (time.max(*last), record.time);
        self.rates.add((time.as_second() - first.as_second()) as u64);
        match self.methods.get_mut(record.method()) {
            Some(count) => *count += 1,
            None => {
                let name = if self.methods.len() < MAX_METHODS { record.method() } else { OTHER };
                *self.methods.entry(name.to_owned()).or_default() += 1;
            }
        }
        if let Some(status) = record.status {
            *self.statuses.entry(status).or_default() += 1;
        }
        if self.sizes.is_none() {
            self.sizes = Histogram::new(3).ok();
        }
        if let (Some(size), Some(sizes)) = (record.size, &mut self.sizes) {
            // The histogram resizes itself, so this cannot fail for a real size.
            _ = sizes.record(size);
            self.largest = self.largest.max(size);
        }
        if !record.host().is_empty() {
            self.hosts.add(record.host(), record.size);
        }
        write_type(record.target(), &mut self.type_name);
        self.types.add(&self.type_name, record.size);
        self.all.add(record.size);
    }

    /// None if there was no record.
    pub fn finish(self, notes: &ReadNotes) -> Option<TraceInfo> {
        let (first_time, last_time) = self.span?;
        let span_seconds = last_time.duration_since(first_time).as_secs_f64();
        let elapsed = self.latest.duration_since(first_time).as_secs_f64();
        let RateSeries { step, counts, peak: (peak, peak_second), .. } = self.rates;
        let sizes = self.sizes.zip(self.all.mean_size()).map(|(sizes, mean)| {
            let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|share| sizes.value_at_quantile(share).min(self.largest));
            let RequestSums { with_size: responses, bytes: total, .. } = self.all;
            ResponseSizes { responses, total, mean, p50, p90, p99, max: self.largest }
        });
        Some(TraceInfo {
            format: notes.format(),
            output: None,
            requests: self.all.requests,
            first_time,
            last_time,
            span_seconds,
            rate: TraceRate {
                mean: (elapsed > 0.0).then(|| (self.all.requests - 1) as f64 / elapsed).filter(|&mean| mean > 0.0),
                peak,
                peak_time: Timestamp::from_second(first_time.as_second() + peak_second as i64).ok()?,
                step_seconds: step,
                counts,
            },
            methods: self.methods,
            statuses: self.statuses.iter().map(|(status, &count)| (status.to_string(), count)).collect(),
            hosts: self.hosts.most_common(),
            types: self.types.most_common(),
            sizes,
            skipped: notes.skipped().map(|(reason, count, _)| (reason.code().to_owned(), count)).collect(),
            skipped_examples: notes.skipped().map(|(reason, _, text)| (reason.code().into(), text.into())).collect(),
            packets: None,
        })
    }
}

#[derive(Clone, Copy, Default)]
struct RequestSums {
    requests: u64,
    with_size: u64,
    bytes: u64,
}

impl RequestSums {
    fn add(&mut self, size: Option<u64>) {
        *self = self.plus(Self { requests: 1, with_size: size.is_some().into(), bytes: size.unwrap_or(0) });
    }

    fn plus(self, other: Self) -> Self {
        let bytes = self.bytes.saturating_add(other.bytes);
        Self { requests: self.requests + other.requests, with_size: self.with_size + other.with_size, bytes }
    }

    fn mean_size(self) -> Option<f64> {
        (self.with_size > 0).then(|| self.bytes as f64 / self.with_size as f64)
    }
}

#[derive(Default)]
struct GroupedSums {
    named: HashMap<String, RequestSums>,
    other: RequestSums,
}

impl GroupedSums {
    fn add(&mut self, name: &str, size: Option<u64>) {
        if let Some(sum) = self.named.get_mut(name) {
            sum.add(size);
        } else if self.named.len() < MAX_NAMES {
            self.named.entry(name.to_owned()).or_default().add(size);
        } else {
            self.other.add(size);
        }
    }

    fn most_common(self) -> Vec<RequestGroup> {
        let mut named: Vec<_> = self.named.into_iter().collect();
        named.sort_by(|(a, one), (b, other)| other.requests.cmp(&one.requests).then(a.cmp(b)));
        let rest = named.split_off(named.len().min(MAX_LISTED));
        let other = rest.iter().fold(self.other, |all, (_, sum)| all.plus(*sum));
        named.extend((other.requests > 0).then(|| (OTHER.to_owned(), other)));
        let group = |(name, sum): (String, RequestSums)| RequestGroup {
            name,
            requests: sum.requests,
            mean_size: sum.mean_size(),
        };
        named.into_iter().map(group).collect()
    }
}

/// Request counts over time, in seconds from the first request.
struct RateSeries {
    step: u64,
    counts: Vec<u64>,
    /// The count of the current second and of the busiest one, each with that second.
    current: (u64, u64),
    peak: (u64, u64),
}

impl Default for RateSeries {
    fn default() -> Self {
        Self { step: 1, counts: Vec::new(), current: (0, 0), peak: (0, 0) }
    }
}

impl RateSeries {
    fn add(&mut self, second: u64) {
        self.current = (if second == self.current.1 { self.current.0 + 1 } else { 1 }, second);
        if self.current.0 > self.peak.0 {
            self.peak = self.current;
        }
        while second >= self.step * MAX_STEPS {
            let longer = STEP_SECONDS.into_iter().find(|&step| step > self.step).unwrap_or(self.step * 2);
            self.counts = self.counts.chunks((longer / self.step) as usize).map(|steps| steps.iter().sum()).collect();
            self.step = longer;
        }
        let index = (second / self.step) as usize;
        self.counts.resize(self.counts.len().max(index + 1), 0);
        self.counts[index] += 1;
    }
}
