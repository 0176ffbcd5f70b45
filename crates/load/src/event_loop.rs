//! The one loop behind every kind of load: it sends what is due, reads what has come, and waits for either.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use corewise_model::cpus::CpuList;
use corewise_model::measurement::{Fault, GeneratorUse, Measurement, Shortage, TlsUse};
use corewise_model::units::Span;
use corewise_workload::source::{Order, Source};
use mio::event::Event;
use mio::{Events, Token};

use crate::brake::{self, Brake};
use crate::connection::{Desk, End, Flight, Response};
use crate::dispatch::Dispatcher;
use crate::growth::Growth;
use crate::moderation::Moderation;
use crate::pacer::Pacer;
use crate::pool::{NotOpened, Pool};
use crate::recorder::{Ended, Recorder};
use crate::throttle::Throttle;
use crate::transport::BUFFER_BYTES;
use crate::{Job, Signals};

const EVENTS_PER_TURN: usize = 256;

/// Requests sent between two looks at the answers. A loop that is behind would otherwise open a connection for each,
/// while its own lie idle with their answers unread.
const SENDS_PER_TURN: usize = 8;

/// Bounds how long a stop of the process can go unnoticed, and how late a timeout is seen.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// After this long with every connection refused, the trial ends.
const PATIENCE: Duration = Duration::from_secs(1);

/// A shorter wait for the pool to grow is ordinary lag, and is not named.
const NOTABLE_WAIT: Duration = Duration::from_millis(20);

/// How long responses are awaited after an interruption, at most.
const GRACE: Duration = Duration::from_secs(3);

/// How often a request is sent again after an HTTP/2 server has turned it away unprocessed.
const MOST_RETRIES: u8 = 100;

/// Why a request that is due does not leave.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    /// The user's cap on connections is reached, or the brake holds.
    Cap,
    /// Every connection is in use, and no further handshake may begin yet.
    Growth,
}

pub struct EventLoop<'a, S> {
    job: &'a Job<'a>,
    desk: Desk<S>,
    pool: Pool,
    pacer: Pacer,
    dispatcher: Dispatcher,
    recorder: Recorder,
    moderation: Moderation,
    brake: Brake,
    growth: Growth,
    throttle: Throttle,
    buffer: Vec<u8>,
    next_chores: Duration,
    /// No request times out before this.
    earliest_deadline: Duration,
    /// From this moment on nothing is awaited any longer.
    gives_up_at: Duration,
    /// The most requests in flight.
    cap: usize,
    /// Why the next request waits, if it does.
    hold: Option<Hold>,
    /// When a request last waited because of the server, and for what.
    capped_until: Duration,
    capped_by: Option<Hold>,
    /// When one last waited for a pool that was too small.
    growing_until: Duration,
    /// A connection with room for more requests, which leave together with those that it has taken.
    filling: Option<Token>,
    /// Whether requests fall due by the clock and may take any connection.
    shares_pool: bool,
    /// Whether the trial ends with its last answer, as a probe and a block of a warm-up do. Others last their interval.
    ends_when_sent: bool,
}

impl<'a, S: Source> EventLoop<'a, S> {
    pub fn new(job: &'a Job<'a>, source: S, pool: Pool, limits: (usize, Growth, Throttle), pacer: Pacer) -> Self {
        let (load, addresses, (cap, growth, throttle)) = (job.spec.load, &job.target.addresses, limits);
        let mut recorder = Recorder::new(&job.spec, job.workload, addresses);
        recorder.opened_ahead(pool.connections());
        Self {
            job,
            desk: Desk { source, ends: Default::default(), tls_error: None },
            pool,
            pacer,
            dispatcher: Dispatcher::new(job.target.dispatch, load, job.has_clients(), addresses.len()),
            recorder,
            moderation: Moderation::default(),
            brake: Brake::default(),
            growth,
            throttle,
            buffer: vec![0; BUFFER_BYTES],
            next_chores: Duration::ZERO,
            earliest_deadline: Duration::ZERO,
            gives_up_at: Duration::MAX,
            cap,
            hold: None,
            capped_by: None,
            growing_until: Duration::ZERO,
            capped_until: Duration::ZERO,
            filling: None,
            shares_pool: load.is_paced() && job.shares_connections(),
            ends_when_sent: job.spec.ends_when_sent(),
        }
    }

    pub fn run(mut self, signals: &Signals, cpus: CpuList) -> io::Result<Measurement> {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        self.read_clock();
        let started_late = Span(self.pacer.now);
        while !self.is_done() && !signals.abandon.load(Ordering::Relaxed) {
            self.send_due(SENDS_PER_TURN);
            let (next, expects_answers) = (self.next_departure(), self.dispatcher.in_flight() > 0);
            if let (None, Some(length)) = (next, self.moderation.nap(events.iter().count())) {
                self.pacer.nap(length);
            }
            self.pacer.wait(&mut events, next, self.next_chores, expects_answers)?;
            for event in &events {
                self.handle(event);
            }
            if self.pacer.now >= self.next_chores {
                if self.gives_up_at == Duration::MAX && signals.end_early.load(Ordering::Relaxed) {
                    self.recorder.interrupt(self.pacer.now);
                    self.gives_up_at = self.pacer.now + GRACE;
                }
                self.do_chores();
            }
        }
        if self.is_block() {
            self.recorder.window.end = self.pacer.now;
        }
        let gauge = &mut self.pacer.gauge;
        gauge.sample(self.pacer.now, &self.recorder.window);
        let (host, busy, displaced) = (self.job.host.clone(), gauge.busy(), gauge.displaced());
        let measurement = self.recorder.finish(|lag| GeneratorUse { host, cpus, lag, busy, displaced, started_late });
        let tls = self.pool.finish().map(|used| TlsUse { error: self.desk.tls_error, ..used });
        let stream_limit = self.job.options.streams.and(self.pool.stream_limit()).map(|streams| streams as u32);
        Ok(Measurement { tls, stream_limit, fidelity: self.desk.source.finish()?, ..measurement })
    }

    /// Of a replay's warm-up.
    fn is_block(&self) -> bool {
        self.ends_when_sent && self.job.spec.stretch.is_some()
    }

    fn is_done(&self) -> bool {
        let over = self.pacer.now >= self.recorder.window.end || self.ends_when_sent;
        over && self.dispatcher.in_flight() == 0 && self.due().is_none()
    }

    #[inline]
    fn due(&self) -> Option<Duration> {
        let end = self.recorder.window.end;
        self.throttle.delay(self.desk.source.due(end)?, end)
    }

    /// When the next request could leave. Waiting for the connection cap is not the generator's doing.
    #[inline]
    fn next_departure(&self) -> Option<Duration> {
        self.due().filter(|_| self.hold.is_none()).map(|due| due.max(self.capped_until))
    }

    #[inline]
    fn read_clock(&mut self) {
        self.pacer.read_clock(self.next_departure());
    }

    #[inline]
    fn handle(&mut self, event: &Event) {
        let token = event.token();
        let Some(connection) = self.pool.get(token) else { return };
        if connection.advance(event.is_read_closed() || event.is_error(), &mut self.buffer, &mut self.desk) {
            // Should this fail, its requests time out.
            _ = connection.transport.watch_again(self.pacer.registry(), token);
        }
        let ended = self.desk.ends.len();
        if ended > 0 {
            self.read_clock();
        }
        let has_room = self.pool.refile(token);
        self.growth.review(self.pacer.now, &mut self.pool);
        self.settle_ends();
        if has_room && ended > 0 {
            self.send_due(ended);
        }
    }

    #[inline]
    fn send_due(&mut self, most: usize) {
        for _ in 0..most {
            let Some(flight) = self.take_due() else { break };
            self.send(flight);
            self.read_clock();
            self.settle_ends();
        }
        self.flush();
        self.settle_ends();
    }

    /// The next request, if it is due and may leave.
    #[inline]
    fn take_due(&mut self) -> Option<Flight> {
        self.drop_overdue();
        let (now, end) = (self.pacer.now, self.recorder.window.end);
        let Some(due) = self.due().filter(|&due| due <= now) else {
            self.hold = None;
            return None;
        };
        if self.is_held_by_server() {
            (self.capped_until, self.capped_by) = (now, self.hold);
        } else if self.hold == Some(Hold::Growth) && !self.pacer.gauge.is_saturated() {
            self.growing_until = now;
        }
        self.hold = self.hold_for(due);
        let mut order = self.hold.is_none().then(|| self.desk.source.take(now, end))??;
        if self.throttle.pass(&mut order.due, now) {
            self.recorder.held_back(&order, Shortage::MaxRate);
        } else if order.due < self.capped_until && self.capped_by == Some(Hold::Cap) && self.cap < usize::MAX {
            self.recorder.held_back(&order, Shortage::Connections);
        } else if order.due + NOTABLE_WAIT < self.growing_until && self.capped_until + NOTABLE_WAIT < now {
            self.recorder.held_back(&order, Shortage::Handshakes);
        }
        // A closed loop has no schedule to fall behind: it is late by the time that it was away.
        let away = self.pacer.take_longest_away();
        let lag =
            if self.job.spec.load.is_paced() { now.saturating_sub(order.due.max(self.capped_until)) } else { away };
        self.recorder.lag(&order, now, lag);
        // What only finishes a page after the end must not prolong the trial by a timeout each.
        let deadline = if order.due < end { now } else { end } + *self.job.workload.timeout;
        self.earliest_deadline = self.earliest_deadline.min(deadline);
        let address = self.dispatcher.begin(&order);
        self.recorder.sent(&order, address);
        Some(Flight { order, deadline, address, retries: 0 })
    }

    #[inline]
    fn hold_for(&mut self, due: Duration) -> Option<Hold> {
        if self.dispatcher.in_flight() >= self.cap {
            return Some(Hold::Cap);
        } else if !self.shares_pool || !self.pool.has_handshakes() {
            return self.is_braked(due).then_some(Hold::Cap);
        }
        let needs_connection = !self.pool.has_room_at(self.dispatcher.choose(due, 0));
        (needs_connection && !self.growth.may_open(self.pacer.now, &mut self.pool)).then_some(Hold::Growth)
    }

    #[inline]
    fn is_braked(&mut self, due: Duration) -> bool {
        let (now, in_flight) = (self.pacer.now, self.dispatcher.in_flight());
        let may_open = self.shares_pool && in_flight == self.pool.connections();
        let holds =
            may_open && self.job.options.connection_cap.is_none() && self.brake.holds(now, now - due, in_flight);
        if holds {
            self.next_chores = self.next_chores.min(now + brake::REVIEW);
        }
        holds
    }

    /// A saturated loop fills the cap by itself, with answers that it has not read yet.
    #[inline]
    fn is_held_by_server(&self) -> bool {
        match self.hold.filter(|_| !self.pacer.gauge.is_saturated()) {
            Some(Hold::Cap) => true,
            Some(Hold::Growth) => !self.growth.would_help(self.pacer.now),
            None => false,
        }
    }

    /// Gives up on requests that have waited a whole timeout to leave, which bounds the backlog and the trial.
    #[inline]
    fn drop_overdue(&mut self) {
        let now = self.pacer.now;
        while self.due().is_some_and(|due| (due + *self.job.workload.timeout).min(self.gives_up_at) <= now) {
            let Some(order) = self.desk.source.take(now, self.recorder.window.end) else { return };
            if self.is_held_by_server() {
                // A server that finishes no handshake has not answered in time.
                let is_capped = self.hold == Some(Hold::Cap);
                self.settle(
                    &order,
                    if is_capped { Ended::Unsent(Some(Shortage::Connections)) } else { Ended::TimedOut },
                );
            } else {
                self.recorder.lag(&order, now, now.saturating_sub(order.due.max(self.capped_until)));
                self.settle(&order, Ended::Unsent(None));
            }
        }
    }

    /// Sends on a connection that has room, or else a new one.
    #[inline]
    fn send(&mut self, flight: Flight) {
        if self.filling.is_some() && self.filling != self.pool.with_room(&flight) {
            self.flush();
        }
        let old = self.pool.with_room(&flight);
        let token = match old.map_or_else(|| self.pool.open(flight.order.client, flight.address), Ok) {
            Ok(token) => token,
            Err(NotOpened::Fault(fault)) => return self.land(&flight, Ended::Failed(fault, None)),
            Err(NotOpened::Lack(shortage)) => return self.land(&flight, Ended::Unsent(Some(shortage))),
        };
        let Some(connection) = self.pool.get(token) else { return };
        connection.begin(flight, self.desk.source.request(&flight.order));
        self.filling = (old.is_some() && connection.has_room()).then_some(token);
        let will_send = self.filling.is_some() || connection.send(&mut self.desk);
        if old.is_none() {
            if !connection.is_spent()
                && let Err(error) = connection.transport.watch(self.pacer.registry(), token, will_send)
            {
                connection.lose(&error, &mut self.desk);
            }
            let last = self.desk.ends.back().filter(|(ended, _)| ended.order == flight.order);
            if !matches!(last, Some((_, End::Broken(fault))) if fault.never_got_through()) {
                self.recorder.opened(&flight.order);
                self.growth.opened(token, self.pacer.now, &self.pool);
            }
        }
        self.pool.refile(token);
    }

    #[inline]
    fn flush(&mut self) {
        if let Some(token) = self.filling.take() {
            self.pool.get(token).map(|connection| connection.send(&mut self.desk));
            self.pool.refile(token);
        }
    }

    #[inline]
    fn settle_ends(&mut self) {
        while let Some((flight, end)) = self.desk.ends.pop_front() {
            let order = &flight.order;
            let ended = match end {
                _ if self.pacer.now > flight.deadline => Ended::TimedOut,
                End::TimedOut => Ended::TimedOut,
                End::Answered(response) => {
                    self.growth.answered(flight.deadline - *self.job.workload.timeout, self.pacer.now);
                    self.recorder.status(order, response.status);
                    self.judge(order, response)
                }
                End::Stale if flight.retries > 0 || !self.desk.source.request(order).is_idempotent => {
                    Ended::Failed(Fault::Reset, None)
                }
                End::Unprocessed if flight.retries >= MOST_RETRIES => Ended::Failed(Fault::Reset, None),
                End::Stale | End::Unprocessed => {
                    self.recorder.retried(order);
                    self.send(Flight { retries: flight.retries + 1, ..flight });
                    self.flush();
                    continue;
                }
                End::Broken(fault) => Ended::Failed(fault, None),
            };
            self.land(&flight, ended);
        }
    }

    #[inline]
    fn judge(&mut self, order: &Order, Response { status, bytes, grpc_status, is_uploaded }: Response) -> Ended {
        match self.desk.source.check(order, status) {
            Err(Fault::Status) => Ended::Failed(Fault::Status, Some(status)),
            _ if grpc_status.is_some_and(|code| code != 0) => Ended::Failed(Fault::GrpcStatus, grpc_status),
            // A refusal that the user expects is no worse for coming early.
            _ if !is_uploaded && (200..300).contains(&status) => Ended::Failed(Fault::UploadCutOff, None),
            Err(fault) => Ended::Failed(fault, None),
            Ok(()) => Ended::Ok { bytes },
        }
    }

    #[inline]
    fn land(&mut self, flight: &Flight, ended: Ended) {
        self.dispatcher.end(flight.address);
        self.settle(&flight.order, ended);
    }

    #[inline]
    fn settle(&mut self, order: &Order, ended: Ended) {
        let (now, excuse) = (self.pacer.now, self.pacer.lateness.excuse(self.pacer.now));
        self.moderation.answered(now.saturating_sub(order.due));
        self.recorder.ended(order, now, excuse, ended, || self.desk.source.describe(order));
        let aftermath = self.desk.source.ended(order, now, ended.into());
        if let Some(page) = aftermath.page {
            self.recorder.page(page, now, excuse);
        }
        if let Some(client) = aftermath.left {
            self.pool.dismiss(client);
        }
    }

    fn do_chores(&mut self) {
        let now = self.pacer.now;
        self.next_chores = now + LONGEST_SLEEP.min(*self.job.workload.timeout / 20);
        if !self.job.spec.load.is_paced() {
            self.moderation.review(now);
        }
        self.pacer.gauge.tick(now, &self.recorder.window);
        if now >= self.earliest_deadline.min(self.gives_up_at) {
            self.earliest_deadline =
                self.pool.tokens().filter_map(|token| self.expire(token)).min().unwrap_or(Duration::MAX);
            self.settle_ends();
        }
        let window = &self.recorder.window;
        // A block of a warm-up has no end of its own.
        let is_hopeless = || self.recorder.found_nobody() || (self.is_block() && self.recorder.heard_nothing());
        if (window.start + PATIENCE..window.end).contains(&now) && is_hopeless() {
            self.recorder.window.end = now;
        }
    }

    fn expire(&mut self, token: Token) -> Option<Duration> {
        let (connection, ended) = (self.pool.get(token)?, self.desk.ends.len());
        let overdue_by = if self.pacer.now < self.gives_up_at { self.pacer.now } else { Duration::MAX };
        let next = connection.expire(overdue_by, &mut self.desk);
        if self.desk.ends.len() > ended {
            connection.send(&mut self.desk);
            self.pool.refile(token);
        }
        next
    }
}
