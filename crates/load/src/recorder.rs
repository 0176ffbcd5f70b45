//! The account of one loop: every request that falls due in the measured interval is entered once, when it ends.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use corewise_model::failure::Failure;
use corewise_model::measurement::{ClassTally, Drain, Fault, GeneratorUse, Measurement, Shortage, Slice};
use corewise_model::tally::{Fate, Tally};
use corewise_model::trial::{Load, TrialSpec};
use corewise_model::units::Span;
use corewise_stats::Histogram;
use corewise_workload::source::{Ending, Order, Page};
use corewise_workload::{Class, Workload};

/// A fixed number, so that memory does not grow with the length of a trial.
const SLICES: u32 = 20;

/// What became of a request.
#[derive(Clone, Copy, Debug)]
pub enum Ended {
    Ok {
        bytes: u64,
    },
    /// With the HTTP or gRPC status, where that is the cause.
    Failed(Fault, Option<u16>),
    TimedOut,
    /// For lack of something, or else because the generator was too far behind.
    Unsent(Option<Shortage>),
}

impl From<Ended> for Ending {
    fn from(ended: Ended) -> Self {
        match ended {
            Ended::Ok { .. } => Self::Ok,
            Ended::Failed(..) | Ended::TimedOut => Self::Failed,
            Ended::Unsent(_) => Self::Unsent,
        }
    }
}

pub struct Recorder {
    /// The measured interval, from the start of the warm-up.
    pub window: Range<Duration>,
    is_closed: bool,
    timeout: Duration,
    slice_length: Duration,
    /// The current slice, and when it ends.
    slice: (usize, Duration),
    lag: Histogram,
    /// Latency by the power of two at or below the size of the answer.
    sizes: Vec<Histogram>,
    statuses: Box<[u64; 1000]>,
    /// By class, cause and status.
    failures: BTreeMap<(usize, Fault, Option<u16>), Failure>,
    /// Requests sent, by address.
    sent: Vec<(SocketAddr, u64)>,
    measurement: Measurement,
}

impl Recorder {
    pub fn new(spec: &TrialSpec, workload: &Workload, addresses: &[SocketAddr]) -> Self {
        let classes = workload.classes();
        let slice = Slice { classes: vec![Tally::COARSE; classes.len()], lag: Span::default() };
        let class = |Class { name, derived }| ClassTally { name, derived, observed: Tally::FINE, excused: Tally::FINE };
        let slice_length = *spec.duration / SLICES;
        Self {
            window: *spec.warmup..*spec.warmup + *spec.duration,
            is_closed: matches!(spec.load, Load::Connections(_) | Load::Users(_)),
            timeout: *workload.timeout,
            slice_length,
            slice: (0, *spec.warmup + slice_length),
            lag: Histogram::COARSE,
            sizes: vec![Histogram::COARSE; u64::BITS as usize],
            statuses: Box::new([0; _]),
            failures: BTreeMap::new(),
            sent: addresses.iter().map(|&address| (address, 0)).collect(),
            measurement: Measurement {
                classes: classes.into_iter().map(class).collect(),
                slices: vec![slice.clone(); SLICES as usize],
                slice_length: Some(Span(slice_length)),
                drain: Some(Drain { length: Span::default(), slice }),
                ..Measurement::default()
            },
        }
    }

    #[inline]
    fn counts(&self, order: &Order) -> bool {
        self.window.contains(&order.due)
    }

    #[inline]
    fn slice(&mut self, now: Duration) -> &mut Slice {
        while now >= self.slice.1 && self.slice.0 + 1 < SLICES as usize {
            self.slice = (self.slice.0 + 1, self.slice.1 + self.slice_length);
        }
        match &mut self.measurement.drain {
            Some(drain) if now > self.window.end => {
                drain.length = Span(now - self.window.end);
                &mut drain.slice
            }
            _ => &mut self.measurement.slices[self.slice.0],
        }
    }

    /// Ends the interval now, unless it is over.
    pub fn interrupt(&mut self, now: Duration) {
        self.measurement.interrupted = true;
        self.window = self.window.start.min(now)..self.window.end.min(now);
    }

    #[inline]
    pub fn sent(&mut self, order: &Order, address: usize) {
        self.sent[address].1 += u64::from(self.counts(order));
    }

    #[inline]
    pub fn lag(&mut self, order: &Order, now: Duration, lag: Duration) {
        if self.counts(order) {
            self.lag.record(lag);
            let slice = self.slice(now);
            slice.lag = slice.lag.max(Span(lag));
        }
    }

    /// `excuse` is the most that the generator's lateness can have added. `describe` gives the request as an example.
    #[inline]
    pub fn ended(
        &mut self,
        order: &Order,
        now: Duration,
        excuse: Duration,
        ended: Ended,
        describe: impl Fn() -> String,
    ) {
        if let (Ended::Ok { bytes }, true) = (ended, self.window.contains(&now)) {
            // It is throughput whenever it was due.
            self.measurement.completed += 1;
            self.measurement.bytes += bytes;
        }
        // A client of a closed load that has waited since the warm-up sends nothing else that could show it.
        let starved = self.is_closed && matches!(ended, Ended::TimedOut) && order.due < self.window.start;
        if !(self.counts(order) || (starved && now >= self.window.start)) {
            return;
        }
        let latency = now.saturating_sub(order.due);
        let less = latency.saturating_sub(excuse);
        let (fate, excused, fault) = match ended {
            Ended::Ok { .. } => (Fate::Ok(latency), Some(Fate::Ok(less)), None),
            Ended::Failed(fault, _) => (Fate::Failed, Some(Fate::Failed), Some(fault)),
            // A generator that was away for most of the wait cannot know that no answer came.
            Ended::TimedOut => (
                Fate::TimedOut(latency),
                (excuse < self.timeout / 2).then_some(Fate::TimedOut(less)),
                Some(Fault::TimedOut),
            ),
            Ended::Unsent(None) => (Fate::Unsent, None, Some(Fault::GeneratorBehind)),
            Ended::Unsent(Some(shortage)) => {
                self.held_back(order, shortage);
                (Fate::Unsent, (shortage == Shortage::Connections).then_some(Fate::Unsent), Some(Fault::NoConnection))
            }
        };
        if let Some(cause) = fault {
            let status = if let Ended::Failed(_, status) = ended { status } else { None };
            let class = &self.measurement.classes[order.class].name;
            let first = || Failure { class: class.clone(), cause, status, count: 0, example: describe() };
            self.failures.entry((order.class, cause, status)).or_insert_with(first).count += 1;
            if cause != Fault::TimedOut {
                *self.measurement.faults.entry(cause).or_default() += 1;
            }
        }
        self.enter(order.class, now, fate, excused);

        let bytes = if let Ended::Ok { bytes } = ended { bytes.max(1) } else { 1 };
        if let (Fate::Ok(latency), Some(sizes)) = (fate, self.sizes.get_mut(bytes.ilog2() as usize)) {
            sizes.record(latency);
        }
        if let Some(class) = order.pace_class {
            let per_megabyte = |fate| match fate {
                Fate::Ok(time) => Fate::Ok(time.mul_f64(1e6 / bytes as f64)),
                _ => Fate::Failed,
            };
            self.enter(class, now, per_megabyte(fate), excused.map(per_megabyte));
        }
    }

    pub fn page(&mut self, page: Page, now: Duration, excuse: Duration) {
        let time = now.saturating_sub(page.due);
        let (fate, excused) = match page.ending {
            Ending::Ok => (Fate::Ok(time), Some(Fate::Ok(time.saturating_sub(excuse)))),
            Ending::Unsent => (Fate::Unsent, None),
            Ending::Failed => (Fate::Failed, (excuse < self.timeout / 2).then_some(Fate::Failed)),
        };
        if self.window.contains(&page.due) {
            self.enter(page.class, now, fate, excused);
        }
    }

    /// `excused` is the fate had the generator been perfect, or `None` if that cannot be known.
    #[inline]
    fn enter(&mut self, class: usize, now: Duration, fate: Fate, excused: Option<Fate>) {
        self.slice(now).classes[class].record(fate);
        let class = &mut self.measurement.classes[class];
        class.observed.record(fate);
        excused.into_iter().for_each(|fate| class.excused.record(fate));
    }

    #[inline]
    pub fn status(&mut self, order: &Order, status: u16) {
        if let (true, Some(count)) = (self.counts(order), self.statuses.get_mut(usize::from(status))) {
            *count += 1;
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

    /// Without a warm-up, the connections that were opened ahead belong to the measured load.
    pub fn opened_ahead(&mut self, connections: usize) {
        self.measurement.connections_opened += if self.window.start.is_zero() { connections as u64 } else { 0 };
    }

    /// Whether requests have ended, and none of them reached a server.
    pub fn found_nobody(&self) -> bool {
        self.measurement.found_nobody()
    }

    /// Whether requests have ended, and none of them with an answer.
    pub fn heard_nothing(&self) -> bool {
        self.measurement.scheduled() > 0 && self.statuses.iter().all(|&count| count == 0)
    }

    pub fn finish(mut self, generator: impl FnOnce(Histogram) -> GeneratorUse) -> Measurement {
        let duration = self.window.end - self.window.start;
        self.measurement.slices.truncate(duration.div_duration_f64(self.slice_length).ceil() as usize);
        Measurement {
            duration: Span(duration),
            drain: self.measurement.drain.filter(|drain| !drain.length.is_zero()),
            failures: Failure::pooled(self.failures.into_values()),
            addresses: self.sent.into_iter().map(|(address, count)| (address.to_string(), count)).collect(),
            statuses: (0..).zip(*self.statuses).filter(|&(_, count)| count > 0).collect(),
            sizes: (0..u64::BITS)
                .map(|power| 1 << power)
                .zip(self.sizes)
                .filter(|(_, latency)| latency.count() > 0)
                .collect(),
            generators: vec![generator(self.lag)],
            ..self.measurement
        }
    }
}
