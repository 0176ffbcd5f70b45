//! Records the results of one event loop. Every request scheduled in the measured interval is counted once, when it
//! ends.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use corewise_model::failure::{Failure, FailureCause, FailureExample};
use corewise_model::measurement::{ClassTally, Drain, EventLoopStats, Measurement, SendBlocker, TimeSlice};
use corewise_model::tally::{RequestOutcome, Tally};
use corewise_model::timeline::Tick;
use corewise_model::transcript::TranscriptEntry;
use corewise_model::trial::TrialSpec;
use corewise_model::units::Span;
use corewise_stats::Histogram;
use corewise_workload::source::{Completion, FinishedPage, NextMove, ScheduledRequest};
use corewise_workload::{Class, Workload};

use crate::examples::MAX_EXAMINED;
use crate::flow::FlowTracker;
use crate::ticks::TickRecorder;
use crate::turn::Turn;

/// The number of time slices. It is fixed, so that memory does not grow with the length of a trial.
const TIME_SLICES: u32 = 20;

/// How a request ended.
#[derive(Clone, Copy, Debug)]
pub enum RequestEnd {
    Ok {
        bytes: u64,
    },
    /// The request failed. The number is the HTTP or gRPC status, where that is the cause.
    Failed(FailureCause, Option<u16>),
    /// `was_streaming` is whether a successful response of unknown length had begun.
    TimedOut {
        was_streaming: bool,
    },
    /// Given up before its timeout, after an interruption.
    Unfinished,
    /// Never sent. It holds the resource that ran out, or `None` if the generator was too far behind its schedule.
    Unsent(Option<SendBlocker>),
}

impl RequestEnd {
    pub fn failure(self) -> Option<FailureCause> {
        match self {
            Self::Ok { .. } | Self::Unfinished => None,
            Self::Failed(cause, _) => Some(cause),
            Self::TimedOut { .. } => Some(FailureCause::TimedOut),
            Self::Unsent(_) => Some(FailureCause::NoConnection),
        }
    }
}

impl From<RequestEnd> for Completion {
    fn from(end: RequestEnd) -> Self {
        match end {
            RequestEnd::Ok { .. } => Self::Ok,
            RequestEnd::Failed(..) | RequestEnd::TimedOut { .. } => Self::Failed,
            RequestEnd::Unfinished => Self::Unfinished,
            RequestEnd::Unsent(_) => Self::Unsent,
        }
    }
}

/// An outcome as it was observed, and without the generator's lag unless that cannot be known.
#[derive(Clone, Copy)]
pub struct Outcomes {
    pub observed: RequestOutcome,
    pub corrected: Option<RequestOutcome>,
}

impl Outcomes {
    #[inline]
    pub fn ok(time: Duration, correction: Duration) -> Self {
        Self {
            observed: RequestOutcome::Ok(time),
            corrected: Some(RequestOutcome::Ok(time.saturating_sub(correction))),
        }
    }

    /// The same as a miss that has no time.
    pub fn as_failure(self) -> Self {
        self.map(|outcome| if outcome == RequestOutcome::Unsent { outcome } else { RequestOutcome::Failed })
    }

    fn map(self, change: impl Fn(RequestOutcome) -> RequestOutcome) -> Self {
        Self { observed: change(self.observed), corrected: self.corrected.map(change) }
    }
}

/// Whether a trial's duration and `completed` responses include the wait at the end of each turn. An open load's never
/// do, or an overloaded server would seem to serve whatever it was sent.
pub fn includes_wait(spec: &TrialSpec) -> bool {
    spec.load.is_closed() && is_continuous(spec)
}

fn is_continuous(spec: &TrialSpec) -> bool {
    spec.flow.is_some() || spec.turn.is_some()
}

pub struct Recorder {
    /// This turn's measured interval. Times count from the start of the turn.
    pub window: Range<Duration>,
    /// The sum of the earlier turns' intervals.
    earlier_windows: Duration,
    is_closed: bool,
    /// Whether what is sent in the wait for a turn's last responses is measured too, as it must be if a turn holds few requests.
    is_continuous: bool,
    flow: Option<FlowTracker>,
    pub ticks: Option<TickRecorder>,
    timeout: Duration,
    slice_length: Duration,
    /// The index of the current time slice, and when it ends in the sum of the intervals.
    slice: (usize, Duration),
    lag: Histogram,
    /// Latency by the power of two at or below the size of the response.
    sizes: Vec<Histogram>,
    /// The number of each class's responses by that power.
    class_sizes: Vec<[u64; u64::BITS as usize]>,
    statuses: Box<[u64; 1000]>,
    /// Failed requests by class, cause and status.
    failures: BTreeMap<(usize, FailureCause, Option<u16>), Failure>,
    /// Requests sent, by address.
    sent: Vec<(SocketAddr, u64)>,
    measurement: Measurement,
}

impl Recorder {
    pub fn new(spec: &TrialSpec, workload: &Workload, addresses: &[SocketAddr]) -> Self {
        let classes = workload.classes();
        let slice = TimeSlice { classes: vec![Tally::COARSE; classes.len()], lag: Span::default() };
        let class = |Class { name, derived }| ClassTally { derived, ..ClassTally::new(name, Tally::FINE) };
        let slice_length = *spec.duration / TIME_SLICES;
        let (is_closed, is_continuous) = (spec.load.is_closed(), is_continuous(spec));
        // Otherwise the wait's requests go to the slice in which their turn ended.
        let has_drain = !is_continuous || (!is_closed && spec.turn.is_none());
        Self {
            window: *spec.warmup..*spec.warmup + *spec.duration,
            earlier_windows: Duration::ZERO,
            is_closed,
            is_continuous,
            flow: spec.flow.as_ref().map(|flow| FlowTracker::new(flow, &classes)),
            ticks: None,
            timeout: *workload.timeout,
            slice_length,
            slice: (0, slice_length),
            lag: Histogram::COARSE,
            sizes: vec![Histogram::COARSE; u64::BITS as usize],
            class_sizes: vec![[0; _]; classes.len()],
            statuses: Box::new([0; _]),
            failures: BTreeMap::new(),
            sent: addresses.iter().map(|&address| (address, 0)).collect(),
            measurement: Measurement {
                classes: classes.into_iter().map(class).collect(),
                slices: vec![slice.clone(); TIME_SLICES as usize],
                slice_length: Some(Span(slice_length)),
                drain: has_drain.then_some(Drain { length: Span::default(), slice }),
                ..Measurement::default()
            },
        }
    }

    pub fn start_turn(&mut self, Turn { warmup, duration, .. }: Turn) {
        self.window = warmup..warmup + duration;
    }

    /// Ends a turn whose last response came at `now`.
    pub fn end_turn(&mut self, now: Duration) {
        let window = std::mem::take(&mut self.window);
        self.flow.iter_mut().for_each(|flow| flow.end_turn(now, &window));
        // A closed load's clients have used the wait to do or to come due for their next requests.
        let has_used_wait = self.is_continuous && self.is_closed && !window.is_empty();
        let end = if has_used_wait { now.max(window.end) } else { window.end };
        self.measurement.duration = Span(*self.measurement.duration + end.saturating_sub(window.start));
        self.earlier_windows += window.end.saturating_sub(window.start);
    }

    pub fn has_flow(&self) -> bool {
        self.flow.is_some()
    }

    /// See [`FlowTracker::present_level`].
    pub fn present_level(&self) -> u16 {
        self.flow.as_ref().map_or(0, FlowTracker::present_level)
    }

    /// Notes for the flow that a request is sent, or waits for the server. See [`FlowTracker::began`].
    #[inline]
    pub fn began(&mut self, request: &mut ScheduledRequest, now: Duration) {
        if let Some(flow) = &mut self.flow {
            flow.began(request, now, &self.window);
        }
    }

    /// Notes for the flow what a client does after a request has ended.
    #[inline]
    pub fn moved_on(&mut self, next_move: NextMove, now: Duration) {
        if let Some(flow) = &mut self.flow {
            flow.ended(next_move, now, &self.window);
        }
    }

    /// Whether what happens at `time` is measured.
    #[inline]
    fn covers(&self, time: Duration) -> bool {
        time >= self.window.start && (time < self.window.end || (self.is_continuous && !self.window.is_empty()))
    }

    #[inline]
    pub fn is_measured(&self, request: &ScheduledRequest) -> bool {
        self.covers(request.scheduled_at) && !request.is_refill && !request.is_setup
    }

    /// The timeline's present second, within the measured interval and after it.
    #[inline]
    pub fn tick(&mut self, now: Duration) -> Option<&mut Tick> {
        Some(self.ticks.as_mut()?.at(now.checked_sub(self.window.start)?))
    }

    #[inline]
    fn slice(&mut self, now: Duration) -> &mut TimeSlice {
        let within = if now < self.window.end { now } else { self.window.end.saturating_sub(Duration::from_nanos(1)) };
        let time = self.earlier_windows + within.saturating_sub(self.window.start);
        while time >= self.slice.1 && self.slice.0 + 1 < TIME_SLICES as usize {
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
    pub fn sent(&mut self, request: &ScheduledRequest, address: usize, now: Duration) {
        if self.is_measured(request) {
            self.sent[address].1 += 1;
            self.tick(now).into_iter().for_each(|tick| tick.sent += 1);
        }
    }

    #[inline]
    pub fn lag(&mut self, request: &ScheduledRequest, now: Duration, lag: Duration) {
        if self.is_measured(request) {
            self.lag.record(lag);
            let slice = self.slice(now);
            slice.lag = slice.lag.max(Span(lag));
        }
    }

    /// Counts a request that has ended. `correction` is the most that the generator's lag can have added to its
    /// latency. `describe` gives the request as an example of a failure. Returns its outcomes if it is measured.
    #[inline]
    pub fn ended(
        &mut self,
        request: &ScheduledRequest,
        now: Duration,
        correction: Duration,
        end: RequestEnd,
        describe: impl Fn(FailureCause) -> FailureExample,
    ) -> Option<Outcomes> {
        if let (RequestEnd::Ok { .. }, true) = (end, request.is_setup) {
            self.measurement.setup_requests += 1;
            return None;
        }
        let is_in_time = if self.is_closed { self.covers(now) } else { self.window.contains(&now) };
        if let (RequestEnd::Ok { bytes }, true) = (end, is_in_time) {
            self.measurement.completed += 1;
            self.measurement.bytes += bytes;
            self.tick(now).into_iter().for_each(|tick| tick.completed += 1);
        }
        // In a closed loop, a client whose warm-up request times out sends nothing else that could reveal the timeout.
        let is_starved =
            self.is_closed && matches!(end, RequestEnd::TimedOut { .. }) && request.scheduled_at < self.window.start;
        let request = &ScheduledRequest { is_setup: false, ..*request };
        if !(self.is_measured(request) || (is_starved && now >= self.window.start)) {
            return None;
        }
        let latency = now.saturating_sub(request.scheduled_at);
        let corrected_latency = latency.saturating_sub(correction);
        let (outcome, corrected, cause) = match end {
            RequestEnd::Ok { .. } => (RequestOutcome::Ok(latency), Some(RequestOutcome::Ok(corrected_latency)), None),
            RequestEnd::Failed(cause, _) => (RequestOutcome::Failed, Some(RequestOutcome::Failed), Some(cause)),
            // A generator that was stalled for most of the timeout cannot know that no response came.
            RequestEnd::TimedOut { .. } => (
                RequestOutcome::TimedOut(latency),
                (correction < self.timeout / 2).then_some(RequestOutcome::TimedOut(corrected_latency)),
                Some(FailureCause::TimedOut),
            ),
            RequestEnd::Unfinished => {
                self.measurement.unfinished += 1;
                return None;
            }
            RequestEnd::Unsent(None) => (RequestOutcome::Unsent, None, Some(FailureCause::GeneratorBehind)),
            RequestEnd::Unsent(Some(blocker)) => {
                self.held_back(request, blocker);
                (
                    RequestOutcome::Unsent,
                    (blocker == SendBlocker::Connections).then_some(RequestOutcome::Unsent),
                    Some(FailureCause::NoConnection),
                )
            }
        };
        if let Some(cause) = cause {
            let status = if let RequestEnd::Failed(_, status) = end { status } else { None };
            let class = &self.measurement.classes[request.class].name;
            let first = || {
                let example = describe(cause).request;
                Failure { class: class.clone(), cause, status, count: 0, example, examples: Vec::new() }
            };
            let failure = self.failures.entry((request.class, cause, status)).or_insert_with(first);
            failure.count += 1;
            if failure.count <= MAX_EXAMINED {
                failure.add_example(describe(cause));
            }
            if cause != FailureCause::TimedOut {
                *self.measurement.faults.entry(cause).or_default() += 1;
            }
        }
        let outcomes = Outcomes { observed: outcome, corrected };
        self.record_outcomes(request.class, request, now, outcomes);

        let bytes = if let RequestEnd::Ok { bytes } = end { bytes.max(1) } else { 1 };
        if let (RequestOutcome::Ok(latency), Some(sizes)) = (outcome, self.sizes.get_mut(bytes.ilog2() as usize)) {
            sizes.record(latency);
            self.class_sizes[request.class][bytes.ilog2() as usize] += 1;
        }
        if let Some(class) = request.per_mb_class {
            let per_megabyte = |outcome| match outcome {
                RequestOutcome::Ok(time) => RequestOutcome::Ok(time.mul_f64(1e6 / bytes as f64)),
                _ => RequestOutcome::Failed,
            };
            self.record_outcomes(class, request, now, outcomes.map(per_megabyte));
        }
        Some(outcomes)
    }

    /// Counts a page that has ended with this `request`.
    pub fn page(&mut self, page: FinishedPage, request: &ScheduledRequest, now: Duration, correction: Duration) {
        let time = now.saturating_sub(page.scheduled_at);
        let (outcome, corrected) = match page.completion {
            Completion::Ok => (RequestOutcome::Ok(time), Some(RequestOutcome::Ok(time.saturating_sub(correction)))),
            Completion::Unsent => (RequestOutcome::Unsent, None),
            Completion::Unfinished => return,
            Completion::Failed => {
                (RequestOutcome::Failed, (correction < self.timeout / 2).then_some(RequestOutcome::Failed))
            }
        };
        if self.covers(page.scheduled_at) && !request.is_refill {
            self.record_outcomes(page.class, request, now, Outcomes { observed: outcome, corrected });
        }
    }

    /// Counts an outcome in its class and time slice.
    #[inline]
    pub fn record_outcomes(&mut self, class: usize, request: &ScheduledRequest, now: Duration, outcomes: Outcomes) {
        let Outcomes { observed: outcome, corrected } = outcomes;
        self.slice(now).classes[class].record(outcome);
        if let Some(ticks) = &mut self.ticks {
            let [scheduled_at, now] = [request.scheduled_at, now].map(|time| time.saturating_sub(self.window.start));
            ticks.record(class, scheduled_at, now, outcome);
        }
        if let (Some(flow), Some(outcome)) = (&mut self.flow, corrected) {
            flow.record(class, request.level_found, outcome);
        }
        let class = &mut self.measurement.classes[class];
        class.observed.record(outcome);
        corrected.into_iter().for_each(|outcome| class.lag_corrected.record(outcome));
    }

    #[inline]
    pub fn status(&mut self, request: &ScheduledRequest, status: u16) {
        if let (true, Some(count)) = (self.is_measured(request), self.statuses.get_mut(usize::from(status))) {
            *count += 1;
        }
    }

    pub fn held_back(&mut self, request: &ScheduledRequest, blocker: SendBlocker) {
        if self.is_measured(request) {
            *self.measurement.held_back.entry(blocker).or_default() += 1;
        }
    }

    pub fn retried(&mut self, request: &ScheduledRequest) {
        self.measurement.retries += u64::from(self.is_measured(request));
    }

    pub fn redirected(&mut self, request: &ScheduledRequest) {
        self.measurement.redirects += u64::from(self.is_measured(request));
    }

    /// Adds an exchange to the transcript. It has no `end` if it is a redirect that is followed.
    pub fn transcribe(
        &mut self,
        entry: TranscriptEntry,
        request: &ScheduledRequest,
        now: Duration,
        end: Option<RequestEnd>,
    ) {
        let failure = end.and_then(RequestEnd::failure);
        let class = (!request.is_setup).then(|| self.measurement.classes[request.class].name.clone());
        let latency_ms = 1e3 * now.saturating_sub(request.scheduled_at).as_secs_f64();
        self.measurement.transcript.push(TranscriptEntry { class, latency_ms, failure, ..entry });
    }

    pub fn opened(&mut self, request: &ScheduledRequest) {
        self.measurement.connections_opened += u64::from(self.is_measured(request));
    }

    /// Counts the connections that were opened before the start. They belong to the measured load only if it has no
    /// warm-up.
    pub fn preconnected(&mut self, connections: usize) {
        self.measurement.connections_opened += if self.window.start.is_zero() { connections as u64 } else { 0 };
    }

    /// Whether requests have ended, and none of them reached a server.
    pub fn is_unreachable(&self) -> bool {
        self.measurement.never_connected()
    }

    /// Whether requests have ended, and none of them with a response.
    pub fn has_no_response(&self) -> bool {
        self.measurement.scheduled() > 0 && self.statuses.iter().all(|&count| count == 0)
    }

    pub fn finish(mut self, generator: impl FnOnce(Histogram) -> EventLoopStats) -> Measurement {
        self.end_turn(self.window.end);
        self.ticks.iter_mut().for_each(TickRecorder::report);
        let (duration, windows) = (*self.measurement.duration, self.earlier_windows);
        self.measurement.slices.truncate(windows.div_duration_f64(self.slice_length).ceil() as usize);
        if duration > windows && !windows.is_zero() {
            // The slices share the waits that the duration includes.
            self.measurement.slice_length = Some(Span(self.slice_length.mul_f64(duration.div_duration_f64(windows))));
        }
        let powers = || (0..u64::BITS).map(|power| 1 << power);
        for (class, counts) in self.measurement.classes.iter_mut().zip(self.class_sizes) {
            class.sizes = powers().zip(counts).filter(|&(_, count)| count > 0).collect();
        }
        Measurement {
            flow: self.flow.map(FlowTracker::finish),
            drain: self.measurement.drain.filter(|drain| !drain.length.is_zero()),
            failures: Failure::merged(self.failures.into_values()),
            addresses: self.sent.into_iter().map(|(address, count)| (address.to_string(), count)).collect(),
            statuses: (0..).zip(*self.statuses).filter(|&(_, count)| count > 0).collect(),
            sizes: powers().zip(self.sizes).filter(|(_, latency)| latency.count() > 0).collect(),
            generators: vec![generator(self.lag)],
            ..self.measurement
        }
    }
}
