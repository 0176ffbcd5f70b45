//! The request source for visits. A visitor (a virtual user) requests a page, then its embedded files a few at a time,
//! and then waits for its think time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use corewise_model::failure::FailureCause;
use corewise_model::load::Load;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::{Count, Rate, Span};
use jiff::Timestamp;
use rand::RngExt;
use rand_pcg::Pcg64Mcg;
use slab::Slab;

use crate::Visits;
use crate::browsing::{Navigator, VisitPosition};
use crate::capture::Extractor;
use crate::cookies::{CookieJar, RequestUrl};
use crate::exchange::Exchanges;
use crate::page::Page;
use crate::prepared_step::PreparedStep;
use crate::request::EncodedRequest;
use crate::schedule::{Arrivals, LoadShare, Schedule};
use crate::source::{Activity, Completion, EndEffects, FinishedPage, NextMove, ScheduledRequest, Source};
use crate::values::{Bindings, Value, ValueGenerator};

/// The limit on concurrent visitors: more than a host has descriptors for, and few enough to fit in its memory.
const MAX_VISITORS: f64 = 5e6;

/// The fewest visitors who fast-forward at the same time. That keeps one core of the server busy.
const MIN_FAST_FORWARDING: usize = 2;

/// Visitors by the scheduled time of their next request, the earliest first.
type TimerQueue = BinaryHeap<Reverse<(Duration, usize)>>;

pub struct Visitors {
    steps: Arc<[PreparedStep]>,
    navigator: Navigator,
    values: ValueGenerator,
    exchanges: Exchanges,
    /// Draws the arrivals, and seeds each visitor's own generator. So no draw depends on the order of responses, and
    /// two servers get the same visits from the same seed.
    random: Pcg64Mcg,
    visitors: Slab<Visitor>,
    thinking: TimerQueue,
    /// The visitors whom the present load does not need. They keep their cookies, and the last is taken back first.
    parked: Vec<usize>,
    /// Holds a visitor once for each embedded file for which it has a free connection.
    fetching: TimerQueue,
    new_visits: NewVisits,
    load: Load,
    /// When the turn stops sending.
    end: Duration,
    connections: usize,
    /// The workload's factor on every think time.
    think: f64,
    page_class: usize,
    fast_forward: Option<Box<FastForward>>,
}

/// The state of a turn in which visitors catch up with their places in their scripts.
struct FastForward {
    /// The visitors who have yet to begin.
    queue: Vec<usize>,
    /// The load itself, which waits meanwhile.
    paused: (TimerQueue, NewVisits),
}

/// Where new visits come from.
enum NewVisits {
    Arrivals(Schedule),
    /// A visitor whose visit ends begins another. The number is how many more may begin.
    Returns(usize),
}

struct Visitor {
    random: Pcg64Mcg,
    /// What its next request means for the flow.
    activity: Activity,
    is_refill: bool,
    position: VisitPosition,
    page: Page,
    page_scheduled_at: Duration,
    /// How many of the page's steps have been taken, and how many are not over.
    taken: usize,
    unfinished: usize,
    /// How many of the steps not taken have yet to be scheduled.
    waiting: usize,
    worst: Option<Completion>,
    bindings: Bindings,
    jar: CookieJar,
}

impl Visitor {
    fn new(seeds: &mut Pcg64Mcg) -> Self {
        let (activity, is_refill, position, page, page_scheduled_at, worst, bindings, jar) = Default::default();
        Self {
            random: Pcg64Mcg::new(seeds.random()),
            activity,
            is_refill,
            position,
            page,
            page_scheduled_at,
            taken: 0,
            unfinished: 0,
            waiting: 0,
            worst,
            bindings,
            jar,
        }
    }
}

/// The visits that one event loop generates.
pub struct VisitLoad<'a> {
    pub visits: &'a Visits,
    pub load: Load,
    pub arrivals: Arrivals,
    pub share: LoadShare,
    pub probe_count: usize,
    pub page_class: usize,
}

impl Visitors {
    pub fn new(
        visit_load: &VisitLoad,
        steps: Arc<[PreparedStep]>,
        navigator: Navigator,
        values: ValueGenerator,
        random: Pcg64Mcg,
    ) -> Result<Self, BadInput> {
        let VisitLoad { visits, load, page_class, .. } = *visit_load;
        let (exchanges, visitors, thinking, parked, fetching) = Default::default();
        let mut new = Self {
            steps,
            navigator,
            values,
            exchanges,
            random: random.clone(),
            visitors,
            thinking,
            parked,
            fetching,
            new_visits: NewVisits::Returns(0),
            load: Load::Users(Count(0)),
            end: Duration::MAX,
            connections: if load == Load::OneOfEach { 1 } else { visits.connections },
            think: visits.think,
            page_class,
            fast_forward: None,
        };
        new.set_load(visit_load, random).map(|_| new)
    }

    /// Changes the load between two trials, and returns the visitors that this parks.
    pub fn set_load(&mut self, visit_load: &VisitLoad, mut random: Pcg64Mcg) -> Result<Vec<usize>, BadInput> {
        let VisitLoad { visits, load, arrivals, share, probe_count, .. } = *visit_load;
        let means = visits.browsing.means();
        let mut arriving = |rate| {
            let schedule = Schedule::new(Load::Rate(Rate(rate)), arrivals, 0, share, &mut random);
            // Little's law gives the number of visits in progress at any moment.
            (NewVisits::Arrivals(schedule), (rate * means.length * visits.think + random.random::<f64>()).floor())
        };
        let (new_visits, wanted) = match load {
            Load::OneOfEach => (NewVisits::Returns(probe_count.saturating_sub(1)), 1.0),
            Load::Users(Count(count)) | Load::Connections(Count(count)) => {
                (NewVisits::Returns(usize::MAX), count.into())
            }
            Load::Visits(Rate(rate)) | Load::Speed(rate) => arriving(rate),
            Load::Rate(Rate(rate)) => arriving(rate / means.requests),
        };
        if wanted > MAX_VISITORS {
            return refuse!("{load} would be over the limit of 5,000,000 visitors at once");
        }
        // How many visitors are added depends on the earlier trials, which must not change this one's arrivals.
        let mut seeds = Pcg64Mcg::new(random.random());
        let previous = mem::replace(&mut self.load, load);
        (self.new_visits, self.random) = (new_visits, random);
        if previous == load {
            return Ok(Vec::new());
        }
        // Parking goes by number, since any choice by the time of the next page would bias those who stay.
        let (wanted, mut present) = (share.share(wanted as usize), mem::take(&mut self.thinking).into_vec());
        present.sort_unstable_by_key(|&Reverse((_, client))| client);
        let leaving = Vec::from_iter(present.drain(wanted.min(present.len())..).map(|Reverse((_, client))| client));
        self.parked.extend(leaving.iter().rev());
        if mem::discriminant(&previous) == mem::discriminant(&load) {
            self.thinking = present.into();
        } else {
            present.into_iter().for_each(|Reverse((_, client))| self.stagger(client));
        }
        while self.thinking.len() < wanted {
            let client = self.parked.pop().unwrap_or_else(|| self.visitors.insert(Visitor::new(&mut seeds)));
            self.stagger(client);
        }
        Ok(leaving)
    }

    /// Schedules a visitor's next page as in the steady state, with visits in progress.
    fn stagger(&mut self, client: usize) {
        let visitor = &mut self.visitors[client];
        (visitor.activity, visitor.is_refill) = (Activity::Begins, false);
        let (position, wait) = match self.load {
            // A single user needs no staggering.
            Load::OneOfEach | Load::Connections(_) | Load::Users(Count(1)) => Default::default(),
            load => self.navigator.visit_in_progress(matches!(load, Load::Users(_)), &mut visitor.random),
        };
        // One who has requested a page goes on from there.
        if visitor.page.steps.is_empty() {
            visitor.position = position;
        }
        self.thinking.push(Reverse((self.pause(wait), client)));
    }

    fn pause(&self, seconds: f64) -> Duration {
        if self.load.is_paced() { *Span::from_secs(seconds * self.think) } else { Duration::ZERO }
    }

    fn is_open(&self) -> bool {
        matches!(self.new_visits, NewVisits::Arrivals(_))
    }

    fn next_arrival(&self) -> Option<Duration> {
        if let NewVisits::Arrivals(schedule) = &self.new_visits { schedule.next_time() } else { None }
    }

    fn begin_page(&mut self, client: usize, scheduled_at: Duration) {
        let visitor = &mut self.visitors[client];
        if self.fast_forward.is_some() {
            visitor.position.catch_up();
        } else if visitor.position.is_at_end() {
            visitor.position = self.navigator.begin(&mut visitor.random);
        }
        if visitor.position.is_at_start() {
            visitor.jar.clear();
            visitor.bindings.clear();
        }
        self.navigator.next_page(&mut visitor.position, &mut visitor.page, &mut visitor.random);
        let steps = visitor.page.steps.len();
        (visitor.page_scheduled_at, visitor.taken, visitor.unfinished, visitor.waiting) =
            (scheduled_at, 0, steps, steps - 1);
        visitor.worst = None;
    }

    fn end_page(&mut self, client: usize, now: Duration) -> EndEffects {
        let visitor = &mut self.visitors[client];
        if let Some(FastForward { queue, .. }) = self.fast_forward.as_deref_mut() {
            visitor.activity = Activity::Begins;
            let next = if visitor.position.is_behind() { Some(client) } else { queue.pop() };
            self.thinking.extend(next.map(|next| Reverse((now, next))));
            return EndEffects::default();
        }
        let is_page = self.steps[visitor.page.steps[0]].per_mb_class.is_none();
        let (scheduled_at, class) = (visitor.page_scheduled_at, self.page_class);
        let page = visitor.worst.map(|completion| FinishedPage { scheduled_at, class, completion });
        let (left, think) = (visitor.position.is_at_end(), visitor.page.think.draw(&mut visitor.random));
        let next_move = if left || think * self.think > 0.0 { NextMove::Departs } else { NextMove::NextPage };
        if next_move == NextMove::Departs {
            (visitor.activity, visitor.is_refill) = (Activity::Begins, false);
        }
        let stays = match &mut self.new_visits {
            _ if !left => true,
            NewVisits::Returns(returns @ 1..) => {
                *returns -= 1;
                true
            }
            _ => false,
        };
        if stays {
            // An open load's clock stands still while a turn's last responses are awaited.
            let from = if self.is_open() { now.min(self.end) } else { now };
            self.thinking.push(Reverse((from + self.pause(think), client)));
        } else {
            self.visitors.remove(client);
        }
        EndEffects { page: page.filter(|_| is_page), closed_client: left.then_some(client), next_move }
    }
}

fn first(queue: &TimerQueue) -> Option<Duration> {
    queue.peek().map(|Reverse((scheduled_at, _))| *scheduled_at)
}

impl Source for Visitors {
    fn next_time(&self, end: Duration) -> Option<Duration> {
        let pages = [first(&self.thinking), self.next_arrival()].into_iter().flatten().filter(|&time| time < end);
        pages.chain(first(&self.fetching)).min()
    }

    fn take(&mut self, now: Duration, end: Duration) -> Option<ScheduledRequest> {
        self.end = end;
        let mut scheduled_at = self.next_time(end)?;
        let client = if first(&self.fetching) == Some(scheduled_at) {
            self.fetching.pop()?.0.1
        } else {
            let client = match &mut self.new_visits {
                NewVisits::Arrivals(schedule) if schedule.next_time() == Some(scheduled_at) => {
                    schedule.take(now, &mut self.random);
                    self.visitors.insert(Visitor::new(&mut self.random))
                }
                _ => self.thinking.pop()?.0.1,
            };
            // Visitors who start at time zero have no schedule, so their latency runs from when they are sent.
            scheduled_at = if scheduled_at.is_zero() { now } else { scheduled_at };
            self.begin_page(client, scheduled_at);
            client
        };
        let visitor = &mut self.visitors[client];
        let step = visitor.page.steps[visitor.taken];
        visitor.taken += 1;
        let PreparedStep { class, per_mb_class, ref variables, .. } = self.steps[step];
        self.values.draw(&mut visitor.bindings, variables, &mut visitor.random);
        let id = self.exchanges.begin(&self.steps, step, &self.values, &visitor.bindings, &visitor.jar);
        let (activity, is_refill) = (mem::replace(&mut visitor.activity, Activity::Continues), visitor.is_refill);
        Some(ScheduledRequest {
            activity,
            is_refill,
            ..ScheduledRequest::new(scheduled_at, class, per_mb_class, client, id)
        })
    }

    fn encoded(&self, request: &ScheduledRequest) -> &EncodedRequest {
        &self.exchanges.get(request.id).encoded
    }

    fn describe(&self, request: &ScheduledRequest) -> String {
        self.steps[self.exchanges.get(request.id).step].describe()
    }

    fn header(&mut self, request: &ScheduledRequest, name: &str, value: &[u8]) {
        let (visitor, exchange) = (&mut self.visitors[request.client], self.exchanges.get(request.id));
        let step = &self.steps[exchange.step];
        if name.eq_ignore_ascii_case("set-cookie") {
            visitor.jar.set(value, &RequestUrl::of(&exchange.encoded.bytes, step.is_tls), Timestamp::now());
        }
        for capture in &step.captures {
            if matches!(&capture.from, Extractor::Header(header) if header.eq_ignore_ascii_case(name)) {
                *visitor.bindings.captured_mut(capture.index) = Some(Value::untyped(value));
            }
        }
    }

    fn content(&mut self, request: &ScheduledRequest, bytes: &[u8]) {
        self.exchanges.append_body(request.id, bytes);
    }

    fn check(&mut self, request: &ScheduledRequest, status: u16) -> Result<(), FailureCause> {
        let exchange = self.exchanges.get(request.id);
        exchange.check(&self.steps[exchange.step], status)?;
        exchange.capture(&self.steps[exchange.step], &self.values, &mut self.visitors[request.client].bindings)
    }

    fn ended(&mut self, request: &ScheduledRequest, now: Duration, completion: Completion) -> EndEffects {
        let step = &self.steps[self.exchanges.get(request.id).step];
        self.exchanges.end(request.id);
        let before_embedded = self.pause(self.visitors[request.client].page.before_embedded);
        let visitor = &mut self.visitors[request.client];
        let is_first = visitor.worst.is_none();
        (visitor.worst, visitor.unfinished) = (visitor.worst.max(Some(completion)), visitor.unfinished - 1);
        if is_first && completion != Completion::Ok {
            // A failed page has no embedded files, and a visit cannot continue without its captured values.
            (visitor.unfinished, visitor.waiting) = (0, 0);
            if !step.captures.is_empty() {
                visitor.position = VisitPosition::default();
            }
        }
        let (free, scheduled_at) = if is_first { (self.connections, now + before_embedded) } else { (1, now) };
        for _ in 0..free.min(visitor.waiting) {
            visitor.waiting -= 1;
            self.fetching.push(Reverse((scheduled_at, request.client)));
        }
        match visitor.unfinished {
            0 => self.end_page(request.client, now),
            _ => EndEffects { next_move: NextMove::SamePage, ..EndEffects::default() },
        }
    }

    fn fast_forward(&mut self, latency: Duration) -> bool {
        let clients = self.thinking.iter().map(|&Reverse((_, client))| client);
        let mut queue: Vec<_> = clients.filter(|&client| self.visitors[client].position.is_behind()).collect();
        if queue.is_empty() {
            return false;
        }
        // By Little's law, this is twice what the load itself has in flight.
        let at_once = self.thinking.iter().filter(|Reverse((time, _))| *time < 2 * latency).count();
        let first = queue.split_off(queue.len().saturating_sub(at_once.max(MIN_FAST_FORWARDING)));
        let first = first.into_iter().map(|client| Reverse((Duration::ZERO, client))).collect();
        let paused =
            (mem::replace(&mut self.thinking, first), mem::replace(&mut self.new_visits, NewVisits::Returns(0)));
        self.fast_forward = Some(Box::new(FastForward { queue, paused }));
        true
    }

    fn end_turn(&mut self, end: Duration, now: Duration) {
        // `--max-rate` may have held back the rest of some pages, which is dropped.
        let held = BTreeSet::from_iter(self.fetching.drain().map(|Reverse((_, client))| client));
        held.iter().for_each(|&client| self.visitors[client].activity = Activity::Begins);
        if let Some(fast_forward) = self.fast_forward.take() {
            (self.thinking, self.new_visits) = fast_forward.paused;
            return;
        }
        self.thinking.extend(held.into_iter().map(|client| Reverse((Duration::ZERO, client))));
        if let NewVisits::Arrivals(schedule) = &mut self.new_visits {
            schedule.end_turn(end);
        }
        // Users go on thinking while the last responses are awaited, or a slow server would get fewer of them.
        let elapsed = if self.is_open() { end } else { now };
        let mut timers = mem::take(&mut self.thinking).into_vec();
        for Reverse((time, client)) in &mut timers {
            if *time <= elapsed {
                let visitor = &mut self.visitors[*client];
                (visitor.activity, visitor.is_refill) = match visitor.activity {
                    Activity::Continues | Activity::Resumes => (Activity::Resumes, false),
                    _ if matches!(self.load, Load::Users(_)) => (Activity::Refills, true),
                    _ => (Activity::Begins, false),
                };
            }
            *time = time.saturating_sub(elapsed);
        }
        self.thinking = timers.into();
    }
}
