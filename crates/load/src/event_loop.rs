//! The one loop behind every kind of load: it sends what is due, reads what has come, and waits for either.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corewise_model::cpus::CpuList;
use corewise_model::measurement::{Fault, GeneratorUse, Measurement, Shortage};
use corewise_model::tally::Fate;
use corewise_model::trial::Load;
use corewise_sys::timer::Timer;
use corewise_workload::source::{Order, Source};
use mio::event::Event;
use mio::{Events, Poll, Token};

use crate::Job;
use crate::connection::{BUFFER_BYTES, End, Flight, Progress};
use crate::gauge::Gauge;
use crate::lateness::Lateness;
use crate::pool::{Limits, NotOpened, Pool};
use crate::recorder::Recorder;

const TIMER: Token = Token(usize::MAX);
const EVENTS_PER_TURN: usize = 256;

/// Requests sent between two looks at the answers. A loop that is behind would otherwise open a connection for each,
/// while its own lie idle with their answers unread.
const SENDS_PER_TURN: usize = 8;

/// A sleep that ends this long before a request is due leaves the rest to spinning. Waking takes 50-300 µs in a VM.
const SPIN_AHEAD: Duration = Duration::from_millis(1);

/// Bounds how long a stop of the process can go unnoticed, and how late a timeout is seen.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// After this long with every connection refused, the trial ends.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct EventLoop<'a, S> {
    job: &'a Job,
    source: S,
    pool: Pool,
    poll: Poll,
    timer: Timer,
    buffer: Vec<u8>,
    recorder: Recorder,
    gauge: Gauge,
    lateness: Lateness,
    began: Instant,
    /// The last reading of the clock, and the time before it that the loop was not looking.
    now: Duration,
    away: Duration,
    /// Since the last request left.
    longest_away: Duration,
    timer_set_for: Duration,
    next_chores: Duration,
    /// No request times out before this.
    earliest_deadline: Duration,
    /// Whether the next request waits for the connection cap, and when one last did.
    capped: bool,
    capped_until: Duration,
}

impl<'a, S: Source> EventLoop<'a, S> {
    pub fn new(job: &'a Job, source: S, limits: Limits, began: Instant) -> io::Result<Self> {
        let poll = Poll::new()?;
        Ok(Self {
            job,
            source,
            pool: Pool::new(job.target.address, limits),
            timer: Timer::new(poll.registry(), TIMER)?,
            poll,
            buffer: vec![0; BUFFER_BYTES],
            recorder: Recorder::new(&job.spec, job.workload.classes()),
            gauge: Gauge::new(),
            lateness: Lateness::default(),
            began,
            now: Duration::ZERO,
            away: Duration::ZERO,
            longest_away: Duration::ZERO,
            timer_set_for: Duration::ZERO,
            next_chores: Duration::ZERO,
            earliest_deadline: Duration::ZERO,
            capped: false,
            capped_until: Duration::ZERO,
        })
    }

    pub fn run(mut self, stop: &AtomicBool, cpus: CpuList) -> io::Result<Measurement> {
        let mut events = Events::with_capacity(EVENTS_PER_TURN);
        std::thread::sleep(self.began.saturating_duration_since(Instant::now()));
        self.read_clock(self.now);
        while !self.is_done() && !stop.load(Ordering::Relaxed) {
            self.send_due(SENDS_PER_TURN);
            self.wait(&mut events)?;
            for event in &events {
                self.handle(event);
            }
            if self.now >= self.next_chores {
                self.do_chores();
            }
        }
        self.gauge.sample(self.now, &self.recorder.window);
        let (host, busy, displaced) = (self.job.host.clone(), self.gauge.busy(), self.gauge.displaced());
        Ok(self.recorder.finish(|lag| GeneratorUse { host, cpus, lag, busy, displaced }))
    }

    /// A schedule that runs out ends the trial early; any other lasts its whole interval.
    fn is_done(&self) -> bool {
        let over = self.now >= self.recorder.window.end || self.source.due().is_none();
        over && self.pool.in_flight() == 0 && self.due().is_none()
    }

    /// When the next request of this trial is due.
    #[inline]
    fn due(&self) -> Option<Duration> {
        self.source.due().filter(|&due| due < self.recorder.window.end)
    }

    /// `expected` is until when the loop meant to be away.
    #[inline]
    fn read_clock(&mut self, expected: Duration) {
        self.now = self.began.elapsed();
        self.away = self.now.saturating_sub(expected);
        self.longest_away = self.longest_away.max(self.away);
        let behind = self.due().filter(|_| !self.capped).map_or(Duration::ZERO, |due| self.lag(due));
        self.lateness.note(self.now, self.away.max(behind));
    }

    /// How late the generator is with a request: waiting for the connection cap is not its doing.
    #[inline]
    fn lag(&self, due: Duration) -> Duration {
        self.now.saturating_sub(due.max(self.capped_until))
    }

    fn wait(&mut self, events: &mut Events) -> io::Result<()> {
        let before = self.now;
        let due = self.due().filter(|_| !self.capped).unwrap_or(Duration::MAX);
        if self.pool.in_flight() == 0 && due > self.now {
            self.lateness.caught_up();
        }
        let spins = self.job.may_spin && matches!(self.job.spec.load, Load::Rate(_)) && self.gauge.has_core(self.now);
        let wake = match spins {
            true if self.pool.in_flight() > 0 => self.now,
            true => due.saturating_sub(SPIN_AHEAD).min(self.next_chores),
            false => due.min(self.next_chores),
        };
        let sleeps = wake > self.now;
        if sleeps && (wake < self.timer_set_for || self.timer_set_for <= self.now) {
            self.timer.set(wake.saturating_sub(self.began.elapsed()))?;
            self.timer_set_for = wake;
        }
        match self.poll.poll(events, (!sleeps).then_some(Duration::ZERO)) {
            // A process that is stopped and continued gets this.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => result?,
        }
        self.read_clock(wake.max(before));
        if !sleeps && events.is_empty() && self.away < SPIN_AHEAD && due > before {
            self.gauge.spun(self.away);
        }
        Ok(())
    }

    #[inline]
    fn handle(&mut self, event: &Event) {
        let token = event.token();
        let Some(connection) = self.pool.get(token) else { return };
        let Some(flight) = connection.flight else {
            if !connection.is_quiet() {
                self.pool.close_idle(token);
            }
            return;
        };
        let closing = event.is_read_closed() || event.is_error();
        match connection.advance(self.source.request(&flight.order), closing, &mut self.buffer) {
            Progress::Waiting => {}
            // Should this fail, the request times out.
            Progress::Yielded => _ = connection.transport.watch_again(self.poll.registry(), token),
            Progress::Ended(end) => {
                self.read_clock(self.now);
                self.end(token, if self.now > flight.deadline { End::TimedOut } else { end });
                if self.pool.has_idle() {
                    self.send_due(1);
                }
            }
        }
    }

    #[inline]
    fn send_due(&mut self, most: usize) {
        for _ in 0..most {
            self.drop_overdue();
            if self.due().is_none_or(|due| due > self.now) {
                self.capped = false;
                return;
            }
            // A saturated loop fills the cap by itself, with answers that it has not read yet.
            if self.capped && !self.gauge.is_saturated() {
                self.capped_until = self.now;
            }
            self.capped = self.pool.is_at_cap();
            let Some(order) = (!self.capped).then(|| self.source.take(self.now)).flatten() else { return };
            if order.due < self.capped_until {
                self.recorder.held_back(&order, Shortage::Connections);
            }
            // A closed loop has no schedule to fall behind: it is late by the time that it was away.
            let away = std::mem::take(&mut self.longest_away);
            let lag = if let Load::Rate(_) = self.job.spec.load { self.lag(order.due) } else { away };
            self.recorder.lag(&order, self.now, lag);
            let deadline = self.now.min(self.recorder.window.end) + *self.job.workload.timeout;
            let idle = self.pool.take_idle();
            self.send(Flight { order, deadline }, idle);
            self.read_clock(self.now);
        }
    }

    /// Gives up on requests that have waited a whole timeout to leave, which bounds the backlog and the trial.
    #[inline]
    fn drop_overdue(&mut self) {
        while self.due().is_some_and(|due| due + *self.job.workload.timeout <= self.now) {
            let Some(order) = self.source.take(self.now) else { return };
            if self.capped && !self.gauge.is_saturated() {
                self.recorder.held_back(&order, Shortage::Connections);
                self.give_up(&order, Fault::NoConnection, Fate::Unsent, Some(Fate::Unsent));
            } else {
                self.recorder.lag(&order, self.now, self.lag(order.due));
                self.give_up(&order, Fault::GeneratorBehind, Fate::Unsent, None);
            }
        }
    }

    /// Sends on an idle connection, or else a new one.
    #[inline]
    fn send(&mut self, flight: Flight, idle: Option<Token>) {
        let token = match idle.map_or_else(|| self.pool.open(), Ok) {
            Ok(token) => token,
            Err(cause) => return self.not_opened(&flight.order, cause),
        };
        let Some(connection) = self.pool.get(token) else { return };
        let request = self.source.request(&flight.order);
        self.earliest_deadline = self.earliest_deadline.min(flight.deadline);
        if let Progress::Ended(end) = connection.begin(flight, request) {
            self.end(token, end);
        } else if idle.is_none() {
            self.recorder.opened(&flight.order);
            let will_send = connection.will_send(request);
            if let Err(error) = connection.transport.watch(self.poll.registry(), token, will_send) {
                self.pool.release(token, false);
                self.not_opened(&flight.order, error.into());
            }
        }
    }

    fn not_opened(&mut self, order: &Order, cause: NotOpened) {
        match cause {
            NotOpened::Fault(fault) => self.fail(order, fault),
            NotOpened::Lack(shortage) => {
                self.recorder.held_back(order, shortage);
                self.give_up(order, Fault::NoConnection, Fate::Unsent, None);
            }
        }
    }

    #[inline]
    fn end(&mut self, token: Token, end: End) {
        let Some(flight) = self.pool.release(token, matches!(end, End::Answered { reusable: true, .. })) else {
            return;
        };
        let order = &flight.order;
        let (latency, excuse) = (self.now.saturating_sub(order.due), self.lateness.excuse(self.now));
        match end {
            End::Answered { status, bytes, .. } => {
                self.recorder.status(order, status);
                if !self.job.workload.accepts(status) {
                    return self.fail(order, Fault::Status);
                }
                self.recorder.completed(self.now, bytes);
                self.settle(order, Fate::Ok(latency), Some(Fate::Ok(latency.saturating_sub(excuse))));
            }
            // A new connection cannot be stale, so this happens once at most.
            End::Stale if self.source.request(order).is_idempotent => {
                self.recorder.retried(order);
                self.send(flight, None);
            }
            End::Stale => self.fail(order, Fault::Reset),
            End::Broken(fault) => self.fail(order, fault),
            End::TimedOut => {
                let servers = excuse < *self.job.workload.timeout / 2;
                self.settle(
                    order,
                    Fate::TimedOut(latency),
                    servers.then(|| Fate::TimedOut(latency - excuse.min(latency))),
                );
            }
        }
    }

    fn fail(&mut self, order: &Order, fault: Fault) {
        self.give_up(order, fault, Fate::Failed, Some(Fate::Failed));
    }

    fn give_up(&mut self, order: &Order, fault: Fault, fate: Fate, excused: Option<Fate>) {
        self.recorder.fault(order, fault);
        self.settle(order, fate, excused);
    }

    #[inline]
    fn settle(&mut self, order: &Order, fate: Fate, excused: Option<Fate>) {
        self.recorder.ended(order, self.now, fate, excused);
        self.source.ended(order, self.now);
    }

    fn do_chores(&mut self) {
        self.next_chores = self.now + LONGEST_SLEEP.min(*self.job.workload.timeout / 20);
        self.gauge.tick(self.now, &self.recorder.window);
        if self.now >= self.earliest_deadline {
            let overdue: Vec<_> = self.pool.deadlines().filter(|&(_, deadline)| deadline <= self.now).collect();
            overdue.into_iter().for_each(|(token, _)| self.end(token, End::TimedOut));
            self.earliest_deadline = self.pool.deadlines().map(|(_, deadline)| deadline).min().unwrap_or(Duration::MAX);
        }
        let window = &self.recorder.window;
        if (window.start + PATIENCE..window.end).contains(&self.now) && self.recorder.found_nobody() {
            self.recorder.window.end = self.now;
        }
    }
}
