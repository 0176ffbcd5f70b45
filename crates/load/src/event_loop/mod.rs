//! The event loop behind every kind of load. [`EventLoop::send_load`] is the loop, and a request goes through it like this:
//!
//! 1. [`EventLoop::next_request`] takes it from the workload once its scheduled time has come and it is admitted.
//! 2. [`EventLoop::send_request`] finds or opens a connection, and writes the request to it.
//! 3. [`EventLoop::handle_event`] reads the response.
//! 4. [`EventLoop::handle_ends`] asks [`Ending`] how it ended or whether to send it again, and [`EventLoop::record`] counts it.
//!
//! `trial` sets a loop up and collects its result, and `timeouts` has its periodic work.

mod timeouts;
mod trial;

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use corewise_model::measurement::SendBlocker;
use corewise_model::trial::TrialSpec;
use corewise_workload::schedule::LoadShare;
use corewise_workload::source::{ScheduledRequest, Source};
use mio::Token;

use crate::admission::{Admission, Hold};
use crate::catch_up;
use crate::coalescing::Coalescing;
use crate::connection::{AttemptEnd, InFlight, ResponseSink};
use crate::dispatch::Dispatcher;
use crate::ending::{Ending, NextStep};
use crate::job::{GeneratorJob, StopFlags};
use crate::loop_state::{MAX_EVENTS_PER_POLL, close_stale};
use crate::os::{Event, Events};
use crate::pacer::Pacer;
use crate::pool::{OpenError, Pool};
use crate::recorder::{Recorder, RequestEnd};
use crate::streams::StreamId;
use crate::throttle::Throttle;
use crate::turn::Turn;

/// The most requests that are sent between two polls. A loop that is behind would otherwise open a connection for
/// each, while its own lie idle with their responses unread.
const MAX_SENDS_PER_POLL: usize = 8;

/// The most requests that a flow sees waiting for a connection. Any more stay in the schedule, which takes no memory.
const MAX_WAITING: usize = 1 << 16;

/// One loop in one trial.
pub struct EventLoop<'a> {
    job: &'a GeneratorJob,
    spec: TrialSpec,
    share: LoadShare,
    /// See [`LoopTrial::min_latency`](crate::job::LoopTrial).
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
    started_late: Duration,
    /// Whether a request has timed out in this turn.
    has_timeout: bool,
}

impl EventLoop<'_> {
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
        self.pool.stop_awaiting_fins();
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
            self.recorder.began(&mut request, self.pacer.now);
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
            self.recorder.began(&mut request, scheduled_at);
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
        // On a finished connection, the event is the server's FIN, or the TLS alert that comes before it.
        let Some(connection) = self.pool.get(token) else { return self.pool.stop_awaiting_fin(token) };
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
        self.has_timeout |= matches!(end, RequestEnd::TimedOut { .. });
        self.coalescing.on_response(self.pacer.now.saturating_sub(request.scheduled_at));
        if let Some(client) = self.ending().count(request, stream, end, status) {
            self.pool.close_client(client);
        }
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
