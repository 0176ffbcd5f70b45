//! The source for visits. A visitor asks for a page, then for its embedded files a few at a time, and then thinks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use corewise_model::measurement::Fault;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::trial::Load;
use corewise_model::units::{Count, Rate, Span};
use jiff::Timestamp;
use rand::RngExt;
use rand_pcg::Pcg64Mcg;
use slab::Slab;

use crate::Visits;
use crate::capture::Finder;
use crate::cookies::{Jar, RequestUrl};
use crate::exchange::Exchanges;
use crate::request::Request;
use crate::route::{Page, Place, Route};
use crate::schedule::{Arrivals, Part, Schedule};
use crate::source::{self, Aftermath, Ending, Order, Source};
use crate::values::{Dealer, Hand, Value};
use crate::wire::Wire;

/// More than a host has descriptors for, and few enough to fit in its memory.
const MOST_VISITORS: f64 = 5e6;

/// Visitors by when they are due, the earliest first.
type Agenda = BinaryHeap<Reverse<(Duration, usize)>>;

pub struct Visitors {
    wires: Arc<[Wire]>,
    route: Route,
    dealer: Dealer,
    exchanges: Exchanges,
    random: Pcg64Mcg,
    visitors: Slab<Visitor>,
    thinking: Agenda,
    /// A visitor is here once for each embedded file that it has a connection free for.
    fetching: Agenda,
    coming: Coming,
    connections: usize,
    think: f64,
    page_class: usize,
}

/// Where new visits come from.
enum Coming {
    Arrivals(Schedule),
    /// A visitor whose visit ends begins another, so many times in all.
    Returns(usize),
}

#[derive(Default)]
struct Visitor {
    place: Place,
    page: Page,
    page_due: Duration,
    /// How many of the page's steps have been taken, and how many are not over.
    taken: usize,
    unfinished: usize,
    /// How many of those not taken are yet to be put on the agenda.
    waiting: usize,
    worst: Option<Ending>,
    hand: Hand,
    jar: Jar,
}

/// Who comes to one loop.
pub struct Crowd<'a> {
    pub visits: &'a Visits,
    pub load: Load,
    pub arrivals: Arrivals,
    pub part: Part,
    pub in_probe: usize,
    pub page_class: usize,
}

impl Visitors {
    pub fn new(
        crowd: &Crowd,
        wires: Arc<[Wire]>,
        route: Route,
        dealer: Dealer,
        mut random: Pcg64Mcg,
    ) -> Result<Self, BadInput> {
        let Crowd { visits, load, part, .. } = *crowd;
        let (shape, think) = (visits.browsing.shape(), if load.is_paced() { visits.think } else { 0.0 });
        let mut arriving = |rate| {
            let schedule = Schedule::new(Load::Rate(Rate(rate)), crowd.arrivals, 0, part, &mut random);
            // By Little's law so many are under way at any moment.
            (Coming::Arrivals(schedule), (rate * shape.length * think + random.random::<f64>()).floor())
        };
        let (coming, present) = match load {
            Load::OneOfEach => (Coming::Returns(crowd.in_probe.saturating_sub(1)), 1.0),
            Load::Users(Count(count)) | Load::Connections(Count(count)) => (Coming::Returns(usize::MAX), count.into()),
            Load::Visits(Rate(rate)) | Load::Speed(rate) => arriving(rate),
            Load::Rate(Rate(rate)) => arriving(rate / shape.requests),
        };
        if present > MOST_VISITORS {
            return refuse!("{load} would be over the limit of 5,000,000 visitors at once");
        }
        let connections = if load == Load::OneOfEach { 1 } else { visits.connections };
        let (exchanges, visitors, thinking, fetching) = Default::default();
        let page_class = crowd.page_class;
        let mut new = Self {
            wires,
            route,
            dealer,
            exchanges,
            random,
            visitors,
            thinking,
            fetching,
            coming,
            connections,
            think,
            page_class,
        };
        // A lone user has nobody to be staggered with.
        let are_under_way = load.is_paced() && load != Load::Users(Count(1));
        for _ in 0..part.share(present as usize) {
            let (place, wait) = if are_under_way { new.route.under_way(&mut new.random) } else { Default::default() };
            let client = new.visitors.insert(Visitor { place, ..Visitor::default() });
            new.thinking.push(Reverse((new.pause(wait), client)));
        }
        Ok(new)
    }

    fn pause(&self, seconds: f64) -> Duration {
        *Span::from_secs(seconds * self.think)
    }

    fn next_arrival(&self) -> Option<Duration> {
        if let Coming::Arrivals(schedule) = &self.coming { schedule.due() } else { None }
    }

    fn begin_page(&mut self, client: usize, due: Duration) {
        let visitor = &mut self.visitors[client];
        if visitor.place.is_at_end() {
            visitor.place = self.route.begin(&mut self.random);
        }
        if visitor.place.is_at_start() {
            visitor.jar.clear();
            visitor.hand.clear();
        }
        self.route.turn(&mut visitor.place, &mut visitor.page, &mut self.random);
        let steps = visitor.page.steps.len();
        (visitor.page_due, visitor.taken, visitor.unfinished, visitor.waiting) = (due, 0, steps, steps - 1);
        visitor.worst = None;
    }

    fn end_page(&mut self, client: usize, now: Duration) -> Aftermath {
        let visitor = &self.visitors[client];
        let is_page = self.wires[visitor.page.steps[0]].pace_class.is_none();
        let page = visitor.worst.map(|ending| source::Page { due: visitor.page_due, class: self.page_class, ending });
        let (left, think) = (visitor.place.is_at_end(), visitor.page.think.draw(&mut self.random));
        let stays = match &mut self.coming {
            _ if !left => true,
            Coming::Returns(returns @ 1..) => {
                *returns -= 1;
                true
            }
            _ => false,
        };
        if stays {
            self.thinking.push(Reverse((now + self.pause(think), client)));
        } else {
            self.visitors.remove(client);
        }
        Aftermath { page: page.filter(|_| is_page), left: left.then_some(client) }
    }
}

fn first(agenda: &Agenda) -> Option<Duration> {
    agenda.peek().map(|Reverse((due, _))| *due)
}

impl Source for Visitors {
    fn due(&self, end: Duration) -> Option<Duration> {
        let pages = [first(&self.thinking), self.next_arrival()].into_iter().flatten().filter(|&due| due < end);
        pages.chain(first(&self.fetching)).min()
    }

    fn take(&mut self, now: Duration, end: Duration) -> Option<Order> {
        let mut due = self.due(end)?;
        let client = if first(&self.fetching) == Some(due) {
            self.fetching.pop()?.0.1
        } else {
            let client = match &mut self.coming {
                Coming::Arrivals(schedule) if schedule.due() == Some(due) => {
                    schedule.take(now, &mut self.random);
                    self.visitors.insert(Visitor::default())
                }
                _ => self.thinking.pop()?.0.1,
            };
            // Those who start without a pause keep no appointment: they are due when their turn comes.
            due = if due.is_zero() { now } else { due };
            self.begin_page(client, due);
            client
        };
        let visitor = &mut self.visitors[client];
        let wire = visitor.page.steps[visitor.taken];
        visitor.taken += 1;
        let Wire { class, pace_class, ref variables, .. } = self.wires[wire];
        self.dealer.deal(&mut visitor.hand, variables, &mut self.random);
        let ticket = self.exchanges.begin(&self.wires, wire, &self.dealer, &visitor.hand, &visitor.jar);
        Some(Order { due, class, pace_class, client, ticket })
    }

    fn request(&self, order: &Order) -> &Request {
        &self.exchanges.get(order.ticket).request
    }

    fn describe(&self, order: &Order) -> String {
        self.wires[self.exchanges.get(order.ticket).wire].describe()
    }

    fn reads_headers(&self) -> bool {
        true
    }

    fn header(&mut self, order: &Order, name: &str, value: &[u8]) {
        let (visitor, exchange) = (&mut self.visitors[order.client], self.exchanges.get(order.ticket));
        let wire = &self.wires[exchange.wire];
        if name.eq_ignore_ascii_case("set-cookie") {
            visitor.jar.set(value, &RequestUrl::of(&exchange.request.bytes, wire.is_tls), Timestamp::now());
        }
        for capture in &wire.captures {
            if matches!(&capture.from, Finder::Header(wanted) if wanted.eq_ignore_ascii_case(name)) {
                *visitor.hand.captured_mut(capture.index) = Some(Value::untyped(value));
            }
        }
    }

    fn content(&mut self, order: &Order, bytes: &[u8]) {
        self.exchanges.keep(order.ticket, bytes);
    }

    fn check(&mut self, order: &Order, status: u16) -> Result<(), Fault> {
        let exchange = self.exchanges.get(order.ticket);
        exchange.check(&self.wires[exchange.wire], status)?;
        exchange.capture(&self.wires[exchange.wire], &self.dealer, &mut self.visitors[order.client].hand)
    }

    fn ended(&mut self, order: &Order, now: Duration, ending: Ending) -> Aftermath {
        let wire = &self.wires[self.exchanges.get(order.ticket).wire];
        self.exchanges.end(order.ticket);
        let before_embedded = self.pause(self.visitors[order.client].page.before_embedded);
        let visitor = &mut self.visitors[order.client];
        let is_first = visitor.worst.is_none();
        (visitor.worst, visitor.unfinished) = (visitor.worst.max(Some(ending)), visitor.unfinished - 1);
        if is_first && ending != Ending::Ok {
            // Without its page nobody knows of the embedded files, and without a captured value the visit cannot go on.
            (visitor.unfinished, visitor.waiting) = (0, 0);
            if !wire.captures.is_empty() {
                visitor.place = Place::default();
            }
        }
        let (free, due) = if is_first { (self.connections, now + before_embedded) } else { (1, now) };
        for _ in 0..free.min(visitor.waiting) {
            visitor.waiting -= 1;
            self.fetching.push(Reverse((due, order.client)));
        }
        if visitor.unfinished == 0 { self.end_page(order.client, now) } else { Aftermath::default() }
    }
}
