//! Sums up the records of a recording as they pass, in memory that does not grow with them.

use std::collections::{BTreeMap, HashMap};

use corewise_model::trace::{Group, Sizes, TraceInfo, Traffic};
use hdrhistogram::Histogram;
use jiff::Timestamp;

use crate::kind::write_type;
use crate::{Notes, Record};

/// Names past this many are counted together, for a scanner invents them without end.
const MOST_NAMES: usize = 20_000;
const MOST_METHODS: usize = 64;
const MOST_LISTED: usize = 30;
const OTHER: &str = "(other)";
const MOST_STEPS: u64 = 90;
/// Round numbers of seconds, each a multiple of the one before. After the last, steps double.
const STEPS: [u64; 12] = [2, 10, 30, 60, 120, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400];

pub struct Survey {
    span: Option<(Timestamp, Timestamp)>,
    /// The last time once spread, which the rate needs: a log of two seconds spans only one as recorded.
    latest: Timestamp,
    methods: BTreeMap<String, u64>,
    statuses: BTreeMap<u16, u64>,
    hosts: Groups,
    types: Groups,
    type_name: String,
    all: Sum,
    sizes: Option<Histogram<u64>>,
    largest: u64,
    course: Course,
}

impl Default for Survey {
    fn default() -> Self {
        let (span, methods, statuses, hosts, types, type_name, latest, all, largest, course) = Default::default();
        Self {
            span,
            methods,
            statuses,
            hosts,
            types,
            type_name,
            latest,
            all,
            sizes: Histogram::new(3).ok(),
            largest,
            course,
        }
    }
}

impl Survey {
    /// Records must come in time order.
    pub fn add(&mut self, record: &Record) {
        let time = record.recorded_time();
        let (first, last) = self.span.get_or_insert((time, time));
        (*last, self.latest) = (time.max(*last), record.time);
        self.course.add((time.as_second() - first.as_second()) as u64);
        match self.methods.get_mut(record.method()) {
            Some(count) => *count += 1,
            None => {
                let name = if self.methods.len() < MOST_METHODS { record.method() } else { OTHER };
                *self.methods.entry(name.to_owned()).or_default() += 1;
            }
        }
        if let Some(status) = record.status {
            *self.statuses.entry(status).or_default() += 1;
        }
        if let (Some(size), Some(sizes)) = (record.size, &mut self.sizes) {
            // It grows to hold any size that a response can have.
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
    pub fn conclude(self, notes: &Notes) -> Option<TraceInfo> {
        let (first_time, last_time) = self.span?;
        let span_seconds = last_time.duration_since(first_time).as_secs_f64();
        let elapsed = self.latest.duration_since(first_time).as_secs_f64();
        let Course { step, counts, peak: (peak, peak_second), .. } = self.course;
        let sizes = self.sizes.zip(self.all.mean_size()).map(|(sizes, mean)| {
            let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|share| sizes.value_at_quantile(share).min(self.largest));
            Sizes { responses: self.all.sized, total: self.all.bytes, mean, p50, p90, p99, max: self.largest }
        });
        Some(TraceInfo {
            format: notes.format(),
            output: None,
            requests: self.all.requests,
            first_time,
            last_time,
            span_seconds,
            rate: Traffic {
                mean: (elapsed > 0.0).then(|| (self.all.requests - 1) as f64 / elapsed).filter(|&mean| mean > 0.0),
                peak,
                peak_time: Timestamp::from_second(first_time.as_second() + peak_second as i64).ok()?,
                step_seconds: step,
                counts,
            },
            methods: self.methods,
            statuses: self.statuses.iter().map(|(status, &count)| (status.to_string(), count)).collect(),
            hosts: self.hosts.commonest(),
            types: self.types.commonest(),
            sizes,
            skipped: notes.skipped().map(|(reason, count, _)| (reason.code().to_owned(), count)).collect(),
            skipped_examples: notes.skipped().map(|(reason, _, text)| (reason.code().into(), text.into())).collect(),
            packets: None,
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Sum {
    requests: u64,
    sized: u64,
    bytes: u64,
}

impl Sum {
    fn add(&mut self, size: Option<u64>) {
        *self = self.plus(Self { requests: 1, sized: size.is_some().into(), bytes: size.unwrap_or(0) });
    }

    fn plus(self, other: Self) -> Self {
        let bytes = self.bytes.saturating_add(other.bytes);
        Self { requests: self.requests + other.requests, sized: self.sized + other.sized, bytes }
    }

    fn mean_size(self) -> Option<f64> {
        (self.sized > 0).then(|| self.bytes as f64 / self.sized as f64)
    }
}

#[derive(Default)]
struct Groups {
    named: HashMap<String, Sum>,
    other: Sum,
}

impl Groups {
    fn add(&mut self, name: &str, size: Option<u64>) {
        if let Some(sum) = self.named.get_mut(name) {
            sum.add(size);
        } else if self.named.len() < MOST_NAMES {
            self.named.entry(name.to_owned()).or_default().add(size);
        } else {
            self.other.add(size);
        }
    }

    fn commonest(self) -> Vec<Group> {
        let mut named: Vec<_> = self.named.into_iter().collect();
        named.sort_by(|(a, one), (b, other)| other.requests.cmp(&one.requests).then(a.cmp(b)));
        let rest = named.split_off(named.len().min(MOST_LISTED));
        let other = rest.iter().fold(self.other, |all, (_, sum)| all.plus(*sum));
        named.extend((other.requests > 0).then(|| (OTHER.to_owned(), other)));
        let group = |(name, sum): (String, Sum)| Group { name, requests: sum.requests, mean_size: sum.mean_size() };
        named.into_iter().map(group).collect()
    }
}

/// Requests over time, in seconds from the first.
struct Course {
    step: u64,
    counts: Vec<u64>,
    /// Each is a count and its second.
    current: (u64, u64),
    peak: (u64, u64),
}

impl Default for Course {
    fn default() -> Self {
        Self { step: 1, counts: Vec::new(), current: (0, 0), peak: (0, 0) }
    }
}

impl Course {
    fn add(&mut self, second: u64) {
        self.current = (if second == self.current.1 { self.current.0 + 1 } else { 1 }, second);
        if self.current.0 > self.peak.0 {
            self.peak = self.current;
        }
        while second >= self.step * MOST_STEPS {
            let longer = STEPS.into_iter().find(|&step| step > self.step).unwrap_or(self.step * 2);
            self.counts = self.counts.chunks((longer / self.step) as usize).map(|steps| steps.iter().sum()).collect();
            self.step = longer;
        }
        let index = (second / self.step) as usize;
        self.counts.resize(self.counts.len().max(index + 1), 0);
        self.counts[index] += 1;
    }
}
