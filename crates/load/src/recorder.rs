//! The account of one loop: every request that falls due in the measured interval is entered once, when it ends.

use std::ops::Range;
use std::time::Duration;

use corewise_model::measurement::{ClassTally, Fault, GeneratorUse, Measurement, Shortage, Slice};
use corewise_model::tally::{Fate, Tally};
use corewise_model::trial::TrialSpec;
use corewise_model::units::Span;
use corewise_stats::Histogram;
use corewise_workload::source::Order;

/// A fixed number, so that memory does not grow with the length of a trial.
const SLICES: u32 = 20;

pub struct Recorder {
    /// The measured interval, from the start of the warm-up.
    pub window: Range<Duration>,
    slice_length: Duration,
    /// The current slice, and when it ends.
    slice: (usize, Duration),
    lag: Histogram,
    statuses: Box<[u64; 1000]>,
    measurement: Measurement,
}

impl Recorder {
    pub fn new(spec: &TrialSpec, classes: Vec<String>) -> Self {
        let slice = Slice { classes: vec![Tally::COARSE; classes.len()], lag: Span::default() };
        let class = |name| ClassTally { name, observed: Tally::FINE, excused: Tally::FINE };
        let slice_length = *spec.duration / SLICES;
        Self {
            window: *spec.warmup..*spec.warmup + *spec.duration,
            slice_length,
            slice: (0, *spec.warmup + slice_length),
            lag: Histogram::COARSE,
            statuses: Box::new([0; _]),
            measurement: Measurement {
                classes: classes.into_iter().map(class).collect(),
                slices: vec![slice; SLICES as usize],
                ..Measurement::default()
            },
        }
    }

    #[inline]
    fn counts(&self, order: &Order) -> bool {
        order.due >= self.window.start
    }

    #[inline]
    fn slice(&mut self, now: Duration) -> &mut Slice {
        while now >= self.slice.1 && self.slice.0 + 1 < SLICES as usize {
            self.slice = (self.slice.0 + 1, self.slice.1 + self.slice_length);
        }
        &mut self.measurement.slices[self.slice.0]
    }

    #[inline]
    pub fn lag(&mut self, order: &Order, now: Duration, lag: Duration) {
        if self.counts(order) {
            self.lag.record(lag);
            let slice = self.slice(now);
            slice.lag = slice.lag.max(Span(lag));
        }
    }

    /// `excused` is the request's fate had the generator been perfect, or `None` if that cannot be known.
    #[inline]
    pub fn ended(&mut self, order: &Order, now: Duration, fate: Fate, excused: Option<Fate>) {
        if self.counts(order) {
            self.slice(now).classes[order.class].record(fate);
            let class = &mut self.measurement.classes[order.class];
            class.observed.record(fate);
            excused.into_iter().for_each(|fate| class.excused.record(fate));
        }
    }

    #[inline]
    pub fn status(&mut self, order: &Order, status: u16) {
        if let (true, Some(count)) = (self.counts(order), self.statuses.get_mut(usize::from(status))) {
            *count += 1;
        }
    }

    /// An ok answer came, which is throughput whenever it was due.
    #[inline]
    pub fn completed(&mut self, now: Duration, bytes: u64) {
        if self.window.contains(&now) {
            self.measurement.completed += 1;
            self.measurement.bytes += bytes;
        }
    }

    pub fn fault(&mut self, order: &Order, fault: Fault) {
        if self.counts(order) {
            *self.measurement.faults.entry(fault).or_default() += 1;
        }
    }

    pub fn held_back(&mut self, order: &Order, shortage: Shortage) {
        if self.counts(order) {
            *self.measurement.held_back.entry(shortage).or_default() += 1;
        }
    }

    pub fn retried(&mut self, order: &Order) {
        self.measurement.retries += u64::from(self.counts(order));
    }

    pub fn opened(&mut self, order: &Order) {
        self.measurement.connections_opened += u64::from(self.counts(order));
    }

    /// Whether requests have ended, and none of them reached a server.
    pub fn found_nobody(&self) -> bool {
        self.measurement.found_nobody()
    }

    pub fn finish(mut self, generator: impl FnOnce(Histogram) -> GeneratorUse) -> Measurement {
        let duration = self.window.end - self.window.start;
        self.measurement.slices.truncate(duration.div_duration_f64(self.slice_length).ceil() as usize);
        Measurement {
            duration: Span(duration),
            statuses: (0..).zip(*self.statuses).filter(|&(_, count)| count > 0).collect(),
            generators: vec![generator(self.lag)],
            ..self.measurement
        }
    }
}
