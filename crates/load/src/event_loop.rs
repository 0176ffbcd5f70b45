//! The event loop behind every kind of load. [`EventLoop::send_load`] is the loop, and a request goes through it like this:
//!
//! 1. [`EventLoop::next_request`] takes it from the workload once its scheduled time has come and it is admitted.
//! 2. [`EventLoop::send_request`] finds or opens a connection, and writes the request to it.
//! 3. [`EventLoop::handle_event`] reads the response.
//! 4. [`EventLoop::handle_ends`] asks [`Ending`] how it ended or whether to send it again, and [`EventLoop::record`] counts it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{io, mem};

use corewise_model::cpus::CpuList;
use corewise_model::load::Load;
use corewise_model::measurement::{EventLoopStats, Measurement, SendBlocker, TlsStats};
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Share, Span};
use corewise_workload::schedule::LoadShare;
use corewise_workload::source::{ScheduledRequest, Source};
use corewise_workload::source_factory::SourceFactory;
use mio::Token;

use crate::admission::{Admission, Hold};
use crate::coalescing::Coalescing;
use crate::connection::{AttemptEnd, InFlight, ResponseSink};
use crate::dispatch::Dispatcher;
use crate::ending::{Ending, NextStep};
use crate::job::{GeneratorJob, LoopTrial, StopFlags};
use crate::loop_state::{LoopState, MAX_EVENTS_PER_POLL, close_stale};
use crate::os::{Event, Events};
use crate::pacer::Pacer;
use crate::pool::{OpenError, Pool};
use crate::pool_growth::PoolGrowth;
use crate::preconnect::PoolSize;
use crate::recorder::{Recorder, RequestEnd};
use crate::streams::{StreamId, StreamTracker};
use crate::throttle::Throttle;
use crate::ticks::TickRecorder;
use crate::transport::BUFFER_BYTES;
use crate::turn::Turn;
use crate::{catch_up, preconnect};

/// The most requests that are sent between two polls. A loop that is behind would otherwise open a connection for
/// each, while its own lie idle with their responses unread.
const MAX_SENDS_PER_POLL: usize = 8;

/// The longest time between ticks. It bounds how late a timeout is seen, and how long a stall can go unnoticed.
const TICK_INTERVAL: Duration = Duration::from_millis(10);

/// A trial ends after this much measured time if no request has reached the server.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(1);

/// The longest wait for responses after an interruption.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// The most requests that a flow sees waiting for a connection. Any more stay in the schedule, which takes no memory.
const MAX_WAITING: usize = 1 << 16;

/// One loop in one trial.
pub struct EventLoop<'a> {
    job: &'a GeneratorJob,
    spec: TrialSpec,
    share: LoadShare,
    /// See [`LoopTrial::min_latency`].
    min_latency: Duration,
    stop: &'a StopFlags,
    sink: ResponseSink,
    pool: Pool,
    pacer: Pacer,
    dispatcher: Dispatcher,
    admission: Admission,
    throttle: Throttle,
    coalescing: Coalescing,
    recorder: Recorder,
    read_buffer: Vec<u8>,
    next_tick: Duration,
    /// No request times out before this time.
    earliest_deadline: Duration,
    /// After an interruption, when the remaining requests are given up.
    gives_up_at: Duration,
    /// An HTTP/2 connection that holds unwritten requests, so that the next ones can share their system call.
    unflushed: Option<Token>,
    /// Whether the trial ends with its last response, as a probe does, and not with its interval.
    ends_when_sent: bool,
    /// Requests that wait for a connection. They are taken from the workload early only for a flow to count them.
    waiting: VecDeque<ScheduledRequest>,
    /// The level of the flow that each client found on becoming active.
    levels_found: Vec<u16>,
    started_late: Duration,
    /// Whether a request has timed out in this turn.
    has_timeout: bool,
}

impl<'a> EventLoop<'a> {
    /// Prepares one loop for a trial, which includes opening its first connections if they need handshakes.
    pub fn new(
        job: &'a GeneratorJob,
        trial: LoopTrial,
        sources: &SourceFactory,
        state: LoopState,
        stop: &'a StopFlags,
    ) -> io::Result<Self> {
        let LoopState { mut pool, mut poller, mut sink, throttle, mut fastest_handshake, levels_found } = state;
        let (load, share, seed) = (trial.spec.load, trial.assignment.share, trial.spec.seed);
        let (size, addresses, mut read_buffer) =
            (job.initial_pool_size(&trial), &job.target.addresses, vec![0; BUFFER_BYTES]);
        pool.set_routes(job.routes(load));
        if trial.spec.purpose == TrialPurpose::Setup {
            pool.forgo_websockets();
        }
        sink.iter_mut().try_for_each(|sink| close_stale(&mut pool, &mut poller, sink, &mut read_buffer))?;
        if let (Load::Connections(_), Some(PoolSize::Exactly(count))) = (load, size) {
            pool.shrink_to(count);
        }
        let kept = pool.connections();
        if let Some(size) = size.filter(|_| pool.has_handshakes()) {
            let upgrades = sources.upgrade_requests(share, seed);
            fastest_handshake =
                preconnect::open(&mut pool, &mut poller, size, upgrades, &stop.abandon)?.or(fastest_handshake);
        }
        let mut recorder = Recorder::new(&trial.spec, &job.workload, addresses);
        recorder.preconnected(pool.connections().saturating_sub(kept));
        let own_share = Share::of(share.width as f64, share.of as f64);
        recorder.ticks = trial.ticks.map(|out| TickRecorder::new(out, own_share, job.workload.classes().len()));
        let source_load = job.source_load(load, share, pool.streams());
        let source = match sink {
            Some(ResponseSink { mut source, .. }) => {
                let parked = sources.set_load(&mut source, source_load, share, seed).map_err(io::Error::other)?;
                parked.into_iter().for_each(|client| pool.close_client(client));
                source
            }
            None => sources.source(source_load, share, seed).map_err(io::Error::other)?,
        };
        let streams = StreamTracker::new(&job.workload).filter(|_| trial.spec.purpose != TrialPurpose::Setup);
        let may_wait = load.is_paced() && job.may_wait_for_connection(pool.has_handshakes());
        let growth = PoolGrowth::new(pool.connections(), fastest_handshake);
        let max_in_flight = job.connection_cap(share).filter(|_| load.is_paced()).map(|cap| cap * pool.streams());
        Ok(Self {
            job,
            stop,
            sink: ResponseSink::new(source, streams),
            pool,
            pacer: Pacer::new(poller, trial.assignment.may_spin),
            dispatcher: Dispatcher::new(job.target.dispatch, load, job.has_clients(), addresses.len()),
            admission: Admission::new(max_in_flight, may_wait, growth),
            throttle: job.throttle(load, share).after(&throttle),
            coalescing: Coalescing::default(),
            recorder,
            read_buffer,
            next_tick: Duration::ZERO,
            earliest_deadline: Duration::ZERO,
            gives_up_at: Duration::MAX,
            unflushed: None,
            ends_when_sent: trial.spec.ends_when_sent(),
            waiting: VecDeque::new(),
            levels_found,
            started_late: Duration::ZERO,
            has_timeout: false,
            share,
            min_latency: trial.min_latency,
            spec: trial.spec,
        })
    }

    /// Runs one turn from `start`, and waits for its responses. Returns whether any request timed out.
    pub fn run_turn(&mut self, turn: Turn, start: Instant) -> io::Result<bool> {
        match turn.preparation {
            None => return self.send_load(turn, start),
            Some(preparation) if !self.sink.source.prepare(preparation, self.min_latency) => return Ok(false),
            Some(_) => {}
        }
        // These visitors do not think, so they are a closed loop.
        let throttle = self.job.throttle(Load::Connections(Count(1)), self.share);
        let usual = (mem::replace(&mut self.throttle, throttle), mem::replace(&mut self.ends_when_sent, true));
        let has_timeout = self.send_load(turn, start);
        (self.throttle, self.ends_when_sent) = usual;
        has_timeout
    }

    fn send_load(&mut self, turn: Turn, start: Instant) -> io::Result<bool> {
        let mut events = Events::with_capacity(MAX_EVENTS_PER_POLL);
        (self.next_tick, self.earliest_deadline, self.coalescing, self.has_timeout) = Default::default();
        self.recorder.start_turn(turn);
        self.sink.error_bodies.from = turn.warmup;
        self.sink.streams.iter_mut().for_each(|streams| streams.caught_up_at = Duration::ZERO);
        self.admission.start_turn();
        self.pacer.start_turn(start);
        close_stale(&mut self.pool, &mut self.pacer.poller, &mut self.sink, &mut self.read_buffer)?;
        self.read_clock();
        self.started_late = self.started_late.max(self.pacer.now);
        while !self.is_done() && !self.stop.abandon.load(Ordering::Relaxed) {
            self.send_requests(MAX_SENDS_PER_POLL);
            if self.is_done() {
                break;
            }
            self.wait(&mut events)?;
            if let Some(streams) = self.sink.streams.as_mut().filter(|_| events.iter().count() < MAX_EVENTS_PER_POLL) {
                streams.caught_up_at = self.pacer.now;
            }
            events.iter().for_each(|event| self.handle_event(event));
            if self.pacer.now >= self.next_tick {
                self.tick();
            }
        }
        let now = self.pacer.now;
        if self.is_warm_up_block() {
            self.recorder.window.end = now;
        }
        self.pacer.cpu.sample(now, &self.recorder.window);
        self.sink.source.end_turn(self.recorder.window.end, now);
        self.throttle.end_turn(now);
        self.recorder.end_turn(now);
        Ok(self.has_timeout)
    }

    /// Sends up to `limit` requests whose time has come.
    #[inline]
    fn send_requests(&mut self, limit: usize) {
        for _ in 0..limit {
            let Some(in_flight) = self.next_request() else { break };
            self.send_request(in_flight);
            self.read_clock();
            self.handle_ends();
        }
        self.flush();
        self.handle_ends();
    }

    /// Takes the next request from the workload, if its time has come and nothing holds it back.
    #[inline]
    fn next_request(&mut self) -> Option<InFlight> {
        self.drop_overdue();
        let (now, end) = (self.pacer.now, self.recorder.window.end);
        let Some(time) = self.next_time().filter(|&time| time <= now) else {
            self.admission.hold = None;
            return None;
        };
        if !self.admission.admit(time, now, self.pacer.cpu.is_saturated(), &self.dispatcher, &mut self.pool) {
            if self.admission.hold == Some(Hold::CatchUp) {
                self.next_tick = self.next_tick.min(now + catch_up::REVIEW_INTERVAL);
            }
            self.queue_held_requests();
            return None;
        }
        let mut request = self.take()?;
        if self.throttle.admit(&mut request.scheduled_at, now) {
            self.recorder.held_back(&request, SendBlocker::MaxRate);
        } else if let Some(blocker) = self.admission.blocker(request.scheduled_at, now) {
            self.recorder.held_back(&request, blocker);
        }
        if self.admission.waited_for_pool(request.scheduled_at) {
            self.pacer.correction.note(now, self.lag_of(&request));
        }
        // A closed loop has no schedule to fall behind, so its lag is the longest time that it did not poll.
        let gap = self.pacer.take_longest_gap();
        self.recorder.lag(&request, now, if self.spec.load.is_paced() { self.lag_of(&request) } else { gap });
        // Requests that only finish a page after the end must not each prolong the trial by a timeout.
        let deadline = if request.scheduled_at < end { now } else { end } + *self.job.workload.timeout;
        self.earliest_deadline = self.earliest_deadline.min(deadline);
        let address = self.dispatcher.begin(&request);
        self.recorder.sent(&request, address, now);
        Some(InFlight { request, deadline, address, retries: 0, stream: self.sink.begin(&request) })
    }

    /// The request that [`Self::next_time`] announced.
    #[inline]
    fn take(&mut self) -> Option<ScheduledRequest> {
        self.waiting.pop_front().or_else(|| {
            let mut request = self.sink.source.take(self.pacer.now, self.recorder.window.end)?;
            self.recorder.began(&mut request, &mut self.levels_found, self.pacer.now);
            Some(request)
        })
    }

    /// Lets a flow count the requests that are held back as active, each from its scheduled time.
    #[inline]
    fn queue_held_requests(&mut self) {
        let (now, end) = (self.pacer.now, self.recorder.window.end);
        // A recording would begin another visit, with its own connection, for each request that is taken early.
        let may_queue = || self.job.workload.playlist().is_none() && !self.throttle.is_limiting();
        if self.admission.hold.is_none() || !self.recorder.has_flow() || !may_queue() {
            return;
        }
        while self.waiting.len() < MAX_WAITING
            && self.sink.source.next_time(end).is_some_and(|time| time <= now)
            && let Some(mut request) = self.sink.source.take(now, end)
        {
            let scheduled_at = request.scheduled_at;
            self.recorder.began(&mut request, &mut self.levels_found, scheduled_at);
            self.waiting.push_back(request);
        }
    }

    /// Writes a request to a pooled connection that has room, or else to a new one.
    #[inline]
    fn send_request(&mut self, in_flight: InFlight) {
        if self.unflushed.is_some() && self.unflushed != self.pool.find_available(&in_flight) {
            self.flush();
        }
        let (request, reused) = (&in_flight.request, self.pool.find_available(&in_flight));
        let token = match reused.map_or_else(|| self.pool.open(request.client, in_flight.address), Ok) {
            Ok(token) => token,
            Err(OpenError::Failed(cause)) => return self.complete(&in_flight, RequestEnd::Failed(cause, None), None),
            Err(OpenError::Exhausted(blocker)) => {
                return self.complete(&in_flight, RequestEnd::Unsent(Some(blocker)), None);
            }
        };
        let Some(connection) = self.pool.get(token) else { return };
        connection.begin(in_flight, self.sink.source.encoded(request));
        self.unflushed = (reused.is_some() && connection.has_room()).then_some(token);
        let will_send = self.unflushed.is_some() || connection.send(&mut self.sink);
        if reused.is_none() {
            self.register_connection(token, will_send, request);
        }
        self.pool.update(token);
    }

    /// Adds a connection that was opened for `request` to the poller, and counts it unless it has already been refused.
    #[inline]
    fn register_connection(&mut self, token: Token, will_send: bool, request: &ScheduledRequest) {
        if let Some(connection) = self.pool.get(token).filter(|connection| !connection.is_finished())
            && let Err(error) = self.pacer.poller.register(&mut connection.transport.socket, token, will_send)
        {
            connection.fail(&error, &mut self.sink);
        }
        let last = self.sink.ends.back().filter(|(ended, _)| ended.request == *request);
        if !matches!(last, Some((_, AttemptEnd::Failed(cause))) if cause.is_connect_failure()) {
            self.recorder.opened(request);
            self.admission.growth.opened(token, self.pacer.now, &self.pool);
        }
    }

    /// Writes the requests that have been batched on an HTTP/2 connection.
    #[inline]
    fn flush(&mut self) {
        if let Some(token) = self.unflushed.take() {
            self.pool.get(token).map(|connection| connection.send(&mut self.sink));
            self.pool.update(token);
        }
    }

    /// Waits for events, the next request's time or the next tick.
    #[inline]
    fn wait(&mut self, events: &mut Events) -> io::Result<()> {
        let (next_send, end) = (self.next_send(), self.recorder.window.end);
        if let (None, Some(delay)) = (next_send, self.coalescing.delay(events.iter().count())) {
            self.pacer.sleep(delay);
        }
        // An idle loop wakes at the end of its turn, so that the next turn can begin at once.
        let is_idle = self.dispatcher.in_flight() == 0;
        let deadline = if is_idle && self.pacer.now < end { self.next_tick.min(end) } else { self.next_tick };
        self.pacer.wait(events, next_send, deadline, !is_idle)
    }

    /// Reads from a connection that is ready, and reuses it at once if a response has freed it.
    #[inline]
    fn handle_event(&mut self, event: &Event) {
        let token = event.token();
        let Some(connection) = self.pool.get(token) else { return };
        if connection.on_ready(event.is_read_closed() || event.is_error(), &mut self.read_buffer, &mut self.sink) {
            // Should this fail, the connection's requests time out.
            _ = self.pacer.poller.rearm(&mut connection.transport.socket, token);
        }
        let ended = self.sink.ends.len();
        if ended > 0 || self.sink.streams.as_ref().is_some_and(|streams| streams.has_unstamped()) {
            self.read_clock();
            self.stamp_events();
        }
        let has_room = self.pool.update(token);
        self.admission.growth.review(self.pacer.now, &mut self.pool);
        self.handle_ends();
        if has_room && ended > 0 {
            self.send_requests(ended);
        }
    }

    /// Gives the heads and events that connections have just read their time.
    #[inline]
    fn stamp_events(&mut self) {
        let Some(streams) = &mut self.sink.streams else { return };
        streams.stamp(self.pacer.now, self.pacer.correction.at(self.pacer.now), &mut self.recorder);
        self.earliest_deadline = self.earliest_deadline.min(streams.next_release.take().unwrap_or(Duration::MAX));
    }

    /// Resends or completes each request whose end a connection has reported.
    #[inline]
    fn handle_ends(&mut self) {
        while let Some((in_flight, attempt)) = self.sink.ends.pop_front() {
            if matches!(attempt, AttemptEnd::Response(_)) && self.pacer.now <= in_flight.deadline {
                self.admission.growth.on_response(in_flight.deadline - *self.job.workload.timeout, self.pacer.now);
            }
            match self.ending().next_step(&in_flight, attempt) {
                NextStep::End(end, status) => self.complete(&in_flight, end, status),
                NextStep::Resend { retries } => {
                    self.send_request(InFlight { retries, ..in_flight });
                    self.flush();
                }
            }
        }
    }

    #[inline]
    fn ending(&mut self) -> Ending<'_> {
        let (now, has_transcript) = (self.pacer.now, self.spec.has_transcript);
        let correction = self.pacer.correction.at(now);
        Ending { sink: &mut self.sink, recorder: &mut self.recorder, now, correction, has_transcript }
    }

    /// Ends a request that was in flight.
    #[inline]
    fn complete(&mut self, in_flight: &InFlight, end: RequestEnd, status: Option<u16>) {
        self.dispatcher.end(in_flight.address);
        self.record(&in_flight.request, in_flight.stream, end, status);
    }

    /// Counts a request. Every request comes here exactly once.
    #[inline]
    fn record(&mut self, request: &ScheduledRequest, stream: StreamId, end: RequestEnd, status: Option<u16>) {
        self.queue_held_requests();
        self.has_timeout |= matches!(end, RequestEnd::TimedOut);
        self.coalescing.on_response(self.pacer.now.saturating_sub(request.scheduled_at));
        if let Some(client) = self.ending().count(request, stream, end, status) {
            self.pool.close_client(client);
        }
    }

    /// Gives up on requests that have waited a whole timeout to be sent, which bounds the backlog and the trial.
    #[inline]
    fn drop_overdue(&mut self) {
        let now = self.pacer.now;
        while self.next_time().is_some_and(|time| (time + *self.job.workload.timeout).min(self.gives_up_at) <= now) {
            let Some(request) = self.take() else { return };
            let end = if now < request.scheduled_at + *self.job.workload.timeout && now >= self.gives_up_at {
                RequestEnd::Unfinished
            } else if !self.admission.is_held_by_server(now, self.pacer.cpu.is_saturated())
                // Catching up never holds a request this long, unless the loop itself has stalled.
                || self.admission.hold == Some(Hold::CatchUp)
            {
                self.recorder.lag(&request, now, self.lag_of(&request));
                RequestEnd::Unsent(None)
            } else if self.admission.hold == Some(Hold::PoolGrowth) {
                // A server that completes no handshake has not responded in time.
                RequestEnd::TimedOut
            } else {
                RequestEnd::Unsent(Some(SendBlocker::Connections))
            };
            let stream = self.sink.begin(&request);
            self.record(&request, stream, end, None);
        }
    }

    /// The periodic work: interruption, CPU monitoring, timeouts, and giving up on an unreachable server.
    fn tick(&mut self) {
        let now = self.pacer.now;
        self.next_tick = now + TICK_INTERVAL.min(*self.job.workload.timeout / 20);
        self.recorder.tick(now);
        if self.sink.source.halt().is_some() {
            self.stop.end_early.store(true, Ordering::Relaxed);
        }
        if self.gives_up_at == Duration::MAX && self.stop.end_early.load(Ordering::Relaxed) {
            self.recorder.interrupt(now);
            self.gives_up_at = now + GRACE_PERIOD;
        }
        if !self.spec.load.is_paced() {
            self.coalescing.review(now);
        }
        self.pacer.cpu.tick(now, &self.recorder.window);
        if now >= self.earliest_deadline.min(self.gives_up_at) {
            self.earliest_deadline =
                self.pool.tokens().filter_map(|token| self.expire(token)).min().unwrap_or(Duration::MAX);
            self.handle_ends();
        }
        let (is_warm_up_block, recorder) = (self.is_warm_up_block(), &mut self.recorder);
        // A warm-up block has no time limit, so it also ends if the server is reachable but never responds.
        if (recorder.window.start + UNREACHABLE_TIMEOUT..recorder.window.end).contains(&now)
            && (recorder.is_unreachable() || (is_warm_up_block && recorder.has_no_response()))
        {
            recorder.window.end = now;
        }
    }

    /// Times out the overdue requests of one connection, and returns the earliest deadline of its others.
    fn expire(&mut self, token: Token) -> Option<Duration> {
        let (connection, ended) = (self.pool.get(token)?, self.sink.ends.len());
        let overdue_by = if self.pacer.now < self.gives_up_at { self.pacer.now } else { Duration::MAX };
        let next = connection.expire(overdue_by, &mut self.sink);
        if self.sink.ends.len() > ended {
            connection.send(&mut self.sink);
            self.pool.update(token);
        }
        next
    }

    /// Whether the trial is a block of a replay's warm-up, which lasts until its last response.
    fn is_warm_up_block(&self) -> bool {
        self.ends_when_sent && self.spec.segment.is_some()
    }

    #[inline]
    fn is_done(&self) -> bool {
        let has_sent_all = || self.ends_when_sent && self.sink.source.next_time(Duration::MAX).is_none();
        let is_over = self.pacer.now >= self.recorder.window.end || has_sent_all();
        is_over && self.dispatcher.in_flight() == 0 && self.next_time().is_none()
    }

    /// Ends the trial. `cpus` are the thread's, for the result.
    pub fn finish(self, cpus: CpuList) -> io::Result<(Measurement, LoopState)> {
        let Self { job, mut sink, mut pool, pacer: Pacer { now, cpu, poller, .. }, throttle, levels_found, .. } = self;
        let (host, busy, started_late) = (job.host.clone(), cpu.busy(), Span(self.started_late));
        let stats = |lag| EventLoopStats { host, cpus, lag, busy, cpu_wait: cpu.cpu_wait(), started_late };
        let mut measurement = self.recorder.finish(stats);
        if self.ends_when_sent {
            measurement.duration = measurement.duration.min(Span(now));
        }
        measurement.tls = pool.take_tls_stats().map(|stats| TlsStats { error: sink.tls_error.take(), ..stats });
        pool.tokens().for_each(|token| pool.learn_stream_limit(token));
        measurement.stream_limit = job.options.streams.and(pool.stream_limit()).map(|streams| streams as u32);
        measurement.streams = sink.streams.as_ref().filter(|it| it.reads_content()).map(|streams| streams.counts);
        measurement.unmatched_messages = Some(sink.unmatched_messages).filter(|&count| count > 0);
        measurement.halt = sink.source.halt().cloned();
        measurement.fidelity = sink.source.finish()?;
        let fastest_handshake = self.admission.growth.fastest_handshake();
        Ok((measurement, LoopState { pool, poller, sink: Some(sink), throttle, fastest_handshake, levels_found }))
    }

    /// The time of the next request, after any throttling.
    #[inline]
    fn next_time(&self) -> Option<Duration> {
        let end = self.recorder.window.end;
        match self.waiting.front() {
            Some(request) => Some(request.scheduled_at),
            None => self.throttle.delay(self.sink.source.next_time(end)?, end),
        }
    }

    /// When the next request can be sent, or `None` if that depends on a response.
    #[inline]
    fn next_send(&self) -> Option<Duration> {
        self.next_time().filter(|_| self.admission.hold.is_none()).map(|time| self.admission.earliest_send(time))
    }

    /// How late the generator is with a request of an open load.
    #[inline]
    fn lag_of(&self, request: &ScheduledRequest) -> Duration {
        self.pacer.now.saturating_sub(self.admission.earliest_send(request.scheduled_at))
    }

    #[inline]
    fn read_clock(&mut self) {
        self.pacer.read_clock(self.next_send());
    }
}
