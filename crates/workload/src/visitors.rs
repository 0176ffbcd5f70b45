//! The request source for visits. A visitor (a virtual user) requests a page, then its embedded files a few at a time,
//! and then waits for its think time.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use corewise_model::failure::{FailureCause, Halt};
use corewise_model::load::Load;
use corewise_model::load_profile::LoadProfile;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::{Count, Rate, Span};
use rand::RngExt;
use rand_pcg::Pcg64Mcg;
use slab::Slab;

use crate::Visits;
use crate::browsing::{Navigator, VisitPosition};
use crate::exchange::Exchanges;
use crate::page::ThinkTime;
use crate::prepared_step::PreparedStep;
use crate::request::EncodedRequest;
use crate::schedule::{Arrivals, LoadShare, Schedule};
use crate::setup::users::{IdleUser, IdleUsers};
use crate::source::{
    Activity, Completion, EndEffects, FinishedPage, Inspection, NextMove, Preparation, ScheduledRequest, Source,
};
use crate::visitor::Visitor;

/// The limit on concurrent visitors: more than a host has descriptors for, and few enough to fit in its memory.
const MAX_VISITORS: f64 = 5e6;

/// The fewest visitors who fast-forward at the same time. That keeps one core of the server busy.
const MIN_FAST_FORWARDING: usize = 2;

/// So many users run their set-ups at the same time. A login can take a core for a third of a second.
const SETUPS_AT_ONCE: usize = 4;
/// After so many set-ups have failed in a row, the rest are left to the measured load, which reports their failures.
const MAX_FAILED_SETUPS: usize = 4;
/// The think time after a set-up that failed.
const RETRY_THINK: ThinkTime = ThinkTime::Fixed(1.0);

/// Visitors by the scheduled time of their next request, the earliest first.
type TimerQueue = BinaryHeap<Reverse<(Duration, usize)>>;

pub struct Visitors {
    navigator: Navigator,
    exchanges: Exchanges,
    users: IdleUsers,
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
    /// How many visitors the load has at its peak: exactly, or on average if it is open.
    at_once: f64,
    /// The stages of a load of users.
    profile: Option<Arc<LoadProfile>>,
    preparing: Option<Box<Preparing>>,
}

/// The state of a turn that prepares visitors, and is not measured.
struct Preparing {
    queue: PreparationQueue,
    /// The load itself, which waits meanwhile.
    paused: (TimerQueue, NewVisits),
}

/// Who has yet to begin.
enum PreparationQueue {
    /// Users whose set-ups are to run, and how many have failed in a row.
    Setup(Vec<IdleUser>, usize),
    /// Visitors who are behind their places in their scripts.
    FastForward(Vec<usize>),
}

/// Where new visits come from.
enum NewVisits {
    Arrivals(Schedule),
    /// A visitor whose visit ends begins another. The number is how many more may begin.
    Returns(usize),
}

/// The visits that one event loop generates.
pub struct VisitLoad<'a> {
    pub visits: &'a Visits,
    pub load: Load,
    pub profile: Option<&'a Arc<LoadProfile>>,
    pub arrivals: Arrivals,
    pub share: LoadShare,
    pub probe_count: usize,
    pub page_class: usize,
}

impl Visitors {
    pub fn new(
        visit_load: &VisitLoad,
        exchanges: Exchanges,
        navigator: Navigator,
        random: Pcg64Mcg,
    ) -> Result<Self, BadInput> {
        let VisitLoad { visits, load, page_class, .. } = *visit_load;
        let (visitors, thinking, parked, fetching) = Default::default();
        let mut new = Self {
            navigator,
            users: IdleUsers::new(&visits.setups, exchanges.setups.clone()),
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
            at_once: 0.0,
            profile: None,
            preparing: None,
        };
        new.set_load(visit_load, random).map(|_| new)
    }

    /// Changes the load between two trials, and returns the visitors that this parks.
    pub fn set_load(&mut self, visit_load: &VisitLoad, mut random: Pcg64Mcg) -> Result<Vec<usize>, BadInput> {
        let VisitLoad { visits, load, profile, arrivals, share, probe_count, .. } = *visit_load;
        let means = visits.browsing.means();
        let mut arriving = |rate| {
            let schedule = Schedule::new(Load::Rate(Rate(rate)), arrivals, 0, share, &mut random).following(profile);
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
        (self.new_visits, self.random, self.at_once) = (new_visits, random, share.share(wanted as usize) as f64);
        if previous == load {
            return Ok(Vec::new());
        } else if let Some(profile) = profile.filter(|_| !self.is_open()) {
            self.profile = Some(profile.clone());
            self.add_staged_users(
                (0..wanted as u32).filter(|&rank| share.owns(rank as usize)),
                profile.start,
                &mut seeds,
            );
            return Ok(Vec::new());
        }
        let wanted = wanted * profile.map_or(1.0, |profile| profile.start / profile.peak());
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

    /// Adds all the users of a staged load. Those beyond its `first` level wait until it needs them.
    fn add_staged_users(&mut self, ranks: impl Iterator<Item = u32>, first: f64, seeds: &mut Pcg64Mcg) {
        for rank in ranks {
            let client = self.visitors.insert(Visitor { rank, ..Visitor::new(seeds) });
            if f64::from(rank) < first { self.stagger(client) } else { _ = self.schedule(client, Duration::ZERO) }
        }
        self.at_once = self.visitors.len() as f64;
    }

    /// Schedules a visitor's next page for `time`, or for when a staged load next needs the visitor. Returns whether it does
    /// at that time.
    fn schedule(&mut self, client: usize, time: Duration) -> bool {
        let (seconds, level) = (time.as_secs_f64(), f64::from(self.visitors[client].rank) + 0.5);
        let needed = match self.profile.as_ref().map(|profile| profile.next_at_least(seconds, level)) {
            Some(None) => None,
            Some(Some(later)) if later > seconds => Some(*Span::from_secs(later)),
            _ => Some(time),
        };
        self.thinking.extend(needed.map(|time| Reverse((time, client))));
        needed == Some(time)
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
        self.schedule(client, self.pause(wait));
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
        if self.preparing.is_none() && visitor.position.is_at_end() {
            visitor.position = self.navigator.begin(&mut visitor.random);
        }
        if visitor.position.is_at_start() && visitor.user.is_none() {
            match self.navigator.setup_of(&visitor.position) {
                Some(setup) => visitor.become_user(self.users.take(setup)),
                None => visitor.session.clear(),
            }
        }
        let setup_step = visitor.user.as_ref().and_then(|user| self.users.next_step(user));
        visitor.is_setting_up = setup_step.is_some();
        if let Some(step) = setup_step {
            visitor.page.steps.splice(.., [step]);
            visitor.page.think = ThinkTime::None;
        } else {
            if self.preparing.is_some() {
                visitor.position.catch_up();
            }
            self.navigator.next_page(&mut visitor.position, &mut visitor.page, &mut visitor.random);
            if visitor.page.begins_repeat {
                visitor.reset_values();
            }
        }
        let steps = visitor.page.steps.len();
        (visitor.page_scheduled_at, visitor.taken, visitor.unfinished, visitor.waiting) =
            (scheduled_at, 0, steps, steps - 1);
        visitor.worst = None;
    }

    /// Starts the next set-up of a turn that runs them, with a visitor of its own.
    fn begin_setup(&mut self, now: Duration) {
        if let Some(Preparing { queue: PreparationQueue::Setup(users, ..MAX_FAILED_SETUPS), .. }) =
            self.preparing.as_deref_mut()
            && let Some(user) = users.pop()
        {
            // Its draws must not shift those of the load.
            let mut visitor = Visitor::new(&mut Pcg64Mcg::new(rand::random()));
            visitor.become_user(user);
            self.thinking.push(Reverse((now, self.visitors.insert(visitor))));
        }
    }

    fn end_unmeasured_page(&mut self, client: usize, now: Duration) -> EndEffects {
        let visitor = &mut self.visitors[client];
        visitor.activity = Activity::Begins;
        let has_next_step = visitor.user.as_ref().is_some_and(|user| self.users.next_step(user).is_some());
        match self.preparing.as_deref_mut().map(|preparing| &mut preparing.queue) {
            Some(PreparationQueue::FastForward(queue)) if !visitor.position.is_behind() => {
                if visitor.position.is_at_end() {
                    visitor.release_user(&mut self.users);
                }
                self.thinking.extend(queue.pop().map(|next| Reverse((now, next))));
            }
            Some(PreparationQueue::Setup(_, failures)) if visitor.is_logged_out || !has_next_step => {
                *failures = if visitor.is_logged_out { *failures + 1 } else { 0 };
                self.visitors.remove(client).release_user(&mut self.users);
                self.begin_setup(now);
                return EndEffects { closed_client: Some(client), ..EndEffects::default() };
            }
            _ => self.thinking.push(Reverse((now, client))),
        }
        EndEffects::default()
    }

    fn end_page(&mut self, client: usize, now: Duration) -> EndEffects {
        let visitor = &mut self.visitors[client];
        if visitor.is_setting_up {
            visitor.end_setup_step(visitor.worst == Some(Completion::Ok));
        }
        if visitor.is_logged_out {
            visitor.position = VisitPosition::default();
            visitor.page.think = if visitor.is_setting_up { RETRY_THINK } else { visitor.page.think };
        }
        if self.preparing.is_some() {
            return self.end_unmeasured_page(client, now);
        }
        let is_page = !visitor.is_setting_up && self.exchanges.steps[visitor.page.steps[0]].per_mb_class.is_none();
        let (scheduled_at, class) = (visitor.page_scheduled_at, self.page_class);
        let page = visitor.worst.map(|completion| FinishedPage { scheduled_at, class, completion });
        let (left, think) = (visitor.position.is_at_end(), visitor.page.think.draw(&mut visitor.random));
        if left {
            visitor.release_user(&mut self.users);
        }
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
        // An open load's clock stands still while a turn's last responses are awaited.
        let from = if self.is_open() { now.min(self.end) } else { now };
        let goes_on = stays && self.schedule(client, from + self.pause(think));
        if !stays {
            self.visitors.remove(client);
        }
        EndEffects { page: page.filter(|_| is_page), closed_client: (left || !goes_on).then_some(client), next_move }
    }

    /// Pauses the load for a turn that works through `queue`, and in which the visitors `first` begin.
    fn pause_load(&mut self, queue: PreparationQueue, first: Vec<usize>) {
        let first = first.into_iter().map(|client| Reverse((Duration::ZERO, client))).collect();
        let paused =
            (mem::replace(&mut self.thinking, first), mem::replace(&mut self.new_visits, NewVisits::Returns(0)));
        self.preparing = Some(Box::new(Preparing { queue, paused }));
    }

    fn prepare_setups(&mut self) {
        let present = self.thinking.iter().map(|&Reverse((_, client))| &self.visitors[client]);
        let busy: Vec<_> = present.filter_map(|visitor| Some(visitor.user.as_ref()?.setup)).collect();
        let unready = self.users.take_unready(self.at_once, !self.is_open(), &busy);
        if !unready.is_empty() {
            self.pause_load(PreparationQueue::Setup(unready, 0), Vec::new());
            (0..SETUPS_AT_ONCE).for_each(|_| self.begin_setup(Duration::ZERO));
        }
    }

    /// `latency` is the server's when it is idle.
    fn prepare_fast_forward(&mut self, latency: Duration) {
        let clients = self.thinking.iter().map(|&Reverse((_, client))| client);
        let mut queue: Vec<_> = clients.filter(|&client| self.visitors[client].position.is_behind()).collect();
        // By Little's law, this is twice what the load itself has in flight.
        let at_once = self.thinking.iter().filter(|Reverse((time, _))| *time < 2 * latency).count();
        let first = queue.split_off(queue.len().saturating_sub(at_once.max(MIN_FAST_FORWARDING)));
        if !first.is_empty() {
            self.pause_load(PreparationQueue::FastForward(queue), first);
        }
    }

    fn resume_load(&mut self, Preparing { queue, paused }: Preparing) {
        let cut_off = mem::take(&mut self.thinking);
        (self.thinking, self.new_visits) = paused;
        if let PreparationQueue::Setup(users, _) = queue {
            users.into_iter().for_each(|user| self.users.put_back(user));
            cut_off
                .into_iter()
                .for_each(|Reverse((_, client))| self.visitors.remove(client).release_user(&mut self.users));
        }
    }
}

impl Drop for Visitors {
    fn drop(&mut self) {
        self.visitors.iter_mut().for_each(|(_, visitor)| visitor.release_user(&mut self.users));
    }
}

fn first(queue: &TimerQueue) -> Option<Duration> {
    queue.peek().map(|Reverse((scheduled_at, _))| *scheduled_at)
}

impl Source for Visitors {
    fn next_time(&self, end: Duration) -> Option<Duration> {
        let pages = [first(&self.thinking), self.next_arrival()].into_iter().flatten().filter(|&time| time < end);
        pages.chain(first(&self.fetching)).min().filter(|_| self.exchanges.halt.is_none())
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
        let PreparedStep { class, per_mb_class, .. } = self.exchanges.steps[step];
        let id = self.exchanges.begin(step, &mut visitor.session, &mut visitor.random)?;
        let (activity, is_refill) = (mem::replace(&mut visitor.activity, Activity::Continues), visitor.is_refill);
        Some(ScheduledRequest {
            activity,
            is_refill,
            is_setup: visitor.is_setting_up,
            ..ScheduledRequest::new(scheduled_at, class, per_mb_class, client, id)
        })
    }

    fn encoded(&self, request: &ScheduledRequest) -> &EncodedRequest {
        self.exchanges.encoded(request.id)
    }

    fn describe(&self, request: &ScheduledRequest) -> String {
        self.exchanges.step_of(request.id).describe()
    }

    fn header(&mut self, request: &ScheduledRequest, name: &str, value: &[u8]) {
        self.exchanges.header(request.id, Some(&mut self.visitors[request.client].session), name, value);
    }

    fn content(&mut self, request: &ScheduledRequest, bytes: &[u8]) {
        self.exchanges.content(request.id, bytes);
    }

    fn redirect(&mut self, request: &ScheduledRequest, status: u16) -> bool {
        self.exchanges.redirect(request.id, status, &self.visitors[request.client].session)
    }

    fn check(&mut self, request: &ScheduledRequest, status: u16) -> Result<(), FailureCause> {
        let visitor = &mut self.visitors[request.client];
        visitor.is_logged_out |= visitor.user.is_some() && self.exchanges.step_of(request.id).asks_for_setup(status);
        self.exchanges.check(request.id, status, &mut visitor.session, &mut visitor.random)
    }

    fn inspect(&self, request: &ScheduledRequest, status: Option<u16>) -> Inspection {
        self.exchanges.inspect(request.id, status, &self.visitors[request.client].session)
    }

    fn ended(&mut self, request: &ScheduledRequest, now: Duration, completion: Completion) -> EndEffects {
        let has_captures = !self.exchanges.step_of(request.id).captures.is_empty();
        self.exchanges.end(request.id);
        let before_embedded = self.pause(self.visitors[request.client].page.before_embedded);
        let visitor = &mut self.visitors[request.client];
        let is_first = visitor.worst.is_none();
        (visitor.worst, visitor.unfinished) = (visitor.worst.max(Some(completion)), visitor.unfinished - 1);
        if is_first && completion != Completion::Ok {
            // A failed page has no embedded files, and a visit cannot continue without its captured values.
            (visitor.unfinished, visitor.waiting) = (0, 0);
            if has_captures {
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

    fn halt(&self) -> Option<&Halt> {
        self.exchanges.halt.as_ref()
    }

    fn prepare(&mut self, preparation: Preparation, latency: Duration) -> bool {
        match preparation {
            Preparation::Setup => self.prepare_setups(),
            Preparation::FastForward => self.prepare_fast_forward(latency),
        }
        self.preparing.is_some()
    }

    fn end_turn(&mut self, end: Duration, now: Duration) {
        // `--max-rate` may have held back the rest of some pages, which is dropped.
        let held = BTreeSet::from_iter(self.fetching.drain().map(|Reverse((_, client))| client));
        held.iter().for_each(|&client| self.visitors[client].activity = Activity::Begins);
        if let Some(preparing) = self.preparing.take() {
            return self.resume_load(*preparing);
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
