//! The source for recorded traffic: it completes each entry for the target, and holds the answer against the recorded one.

use std::fs::File;
use std::io;
use std::time::Duration;

use corewise_model::measurement::Fault;
use corewise_model::replay::Fidelity;
use corewise_model::trial::Load;
use corewise_model::units::Rate;

use super::Playlist;
use super::clients::Jars;
use super::drawn::Drawn;
use super::entry::{Entry, Expected};
use super::in_order::{Cue, InOrder};
use crate::Workload;
use crate::cookies::{self, RequestUrl};
use crate::request::{
    FILLED_IN, Origin, Request, end_with_body, is_idempotent, is_success, method_and_path, takes_body,
};
use crate::schedule::{Part, Schedule};
use crate::source::{Aftermath, Ending, Order, Source};

/// A size is like the recorded one within one part in this many.
const LIKE_SIZE: u64 = 20;
/// The bytes of a response's status line and its empty line, with the shortest reason and with the longest.
const STATUS_LINE_BYTES: [u64; 2] = [17, 48];
/// A larger buffer is given back, or a few uploads would in time swell them all.
const MOST_IDLE_BYTES: usize = 16 << 10;

pub(super) struct Taken<'a> {
    pub due: Duration,
    /// Whose connections it uses, and whose cookies.
    pub seat: usize,
    pub jar: u64,
    pub entry: Entry<'a>,
}

/// A seat whose connections close, and the cookies that go with it.
pub(super) struct Gone {
    pub seat: usize,
    pub jar: Option<u64>,
}

enum Feed {
    InOrder(InOrder),
    Drawn(Drawn),
}

#[derive(Default)]
struct Exchange {
    request: Request,
    expected: Expected,
    jar: u64,
    /// Of the answer's content so far.
    size: u64,
    /// Of its header lines, as HTTP/1.1 writes them.
    header_bytes: u64,
}

/// What the user adds to every request.
struct Common {
    /// Host and the other header lines.
    headers: Vec<u8>,
    cookie: Vec<u8>,
    closes: bool,
    is_tls: bool,
}

pub struct Player {
    feed: Feed,
    common: Common,
    expect_status: Vec<u16>,
    /// By ticket.
    exchanges: Vec<Exchange>,
    free: Vec<usize>,
    jars: Jars,
    /// What the target has done so far.
    has_answered: bool,
    has_set_cookie: bool,
    fidelity: Fidelity,
    error: Option<io::Error>,
}

/// One loop's part in one trial.
pub struct Performance<'a> {
    pub workload: &'a Workload,
    pub origin: Origin<'a>,
    pub stretch: Option<usize>,
    pub load: Load,
    pub part: Part,
    pub seed: u64,
}

impl Player {
    pub fn new(playlist: &Playlist, performance: &Performance) -> io::Result<Self> {
        let &Performance { workload, origin, stretch, load, part, seed } = performance;
        let (entries, arrivals) = (File::open(&playlist.entries)?, workload.arrivals);
        let cue = |place, requests| Cue { place, requests, load, arrivals, part, seed };
        let feed = match (&playlist.index, load) {
            (_, Load::OneOfEach) => Feed::InOrder(InOrder::new(entries, cue(playlist.probe.clone(), 1))?),
            (None, _) => {
                let stretch = stretch.unwrap_or(playlist.warm_up_blocks);
                let (place, stretch) =
                    playlist.places.get(stretch).zip(playlist.stretches.get(stretch)).ok_or(io::ErrorKind::NotFound)?;
                Feed::InOrder(InOrder::new(entries, cue(place.clone(), stretch.requests))?)
            }
            (Some(index), _) => {
                let load = if let Load::Speed(times) = load {
                    Load::Rate(Rate(times * playlist.recorded.peak_rate))
                } else {
                    load
                };
                let mut random = part.random(seed);
                let schedule = Schedule::new(load, arrivals, 0, part, &mut random);
                Feed::Drawn(Drawn::new(entries, File::open(index)?, playlist, schedule, random)?)
            }
        };
        let (common, expect_status) = (Common::new(workload, origin), workload.expect_status.clone());
        let (exchanges, free, jars, has_answered, has_set_cookie, fidelity, error) = Default::default();
        Ok(Self { feed, common, expect_status, exchanges, free, jars, has_answered, has_set_cookie, fidelity, error })
    }
}

impl Common {
    fn new(Workload { template, .. }: &Workload, Origin { authority, is_tls }: Origin) -> Self {
        let given = |name| template.headers.iter().filter(move |header| header.is(name)).map(|header| header.value());
        let mut headers = format!("Host: {}\r\n", given("host").next_back().unwrap_or(authority));
        let others = template
            .headers
            .iter()
            .filter(|header| !["host", "cookie", "connection"].iter().any(|name| header.is(name)));
        headers.extend(others.map(|header| format!("{header}\r\n")));
        let connection = if template.new_connection { Some("close") } else { given("connection").next_back() };
        headers.extend(connection.map(|how| format!("Connection: {how}\r\n")));
        let closes = connection.is_some_and(|how| how.eq_ignore_ascii_case("close"));
        Self { headers: headers.into(), cookie: given("cookie").collect::<Vec<_>>().join("; ").into(), closes, is_tls }
    }

    #[inline]
    fn write(&self, Taken { entry, jar, .. }: &Taken, jars: &mut Jars, request: &mut Request) {
        let out = &mut request.bytes;
        out.clear();
        [entry.line, &self.headers, entry.headers].iter().for_each(|part| out.extend_from_slice(part));

        let recorded = if self.cookie.is_empty() { entry.cookie } else { &self.cookie };
        let cookies = jars.cookie_header(*jar, recorded, out, self.is_tls);
        cookies::write_header(out, cookies);

        let method = entry.line.split(|&byte| byte == b' ').next().unwrap_or_default();
        end_with_body(out, entry.body, !entry.body.is_empty() || takes_body(method));
        request.is_idempotent = is_idempotent(method);
        (request.is_head, request.closes) = (method == b"HEAD", self.closes);
    }
}

impl Source for Player {
    fn due(&self, end: Duration) -> Option<Duration> {
        let due = match &self.feed {
            Feed::InOrder(feed) => feed.due(),
            Feed::Drawn(feed) => feed.due(),
        };
        due.filter(|&due| due < end && self.error.is_none())
    }

    fn take(&mut self, now: Duration, _: Duration) -> Option<Order> {
        let begin = |taken: Taken| {
            let ticket = self.free.pop().unwrap_or_else(|| {
                self.exchanges.push(Exchange::default());
                self.exchanges.len() - 1
            });
            let exchange = &mut self.exchanges[ticket];
            self.common.write(&taken, &mut self.jars, &mut exchange.request);
            (exchange.expected, exchange.jar, exchange.size) = (taken.entry.expected, taken.jar, 0);
            exchange.header_bytes = 0;
            Order { due: taken.due, class: 0, pace_class: None, client: taken.seat, ticket }
        };
        let taken = match &mut self.feed {
            Feed::InOrder(feed) => feed.take(now, begin),
            Feed::Drawn(feed) => feed.take(now, self.has_answered && !self.has_set_cookie, begin),
        };
        taken.map_err(|error| self.error = Some(error)).ok()?
    }

    fn request(&self, order: &Order) -> &Request {
        &self.exchanges[order.ticket].request
    }

    fn describe(&self, order: &Order) -> String {
        // Any part of a recorded path may be a token or a name, so only short words and file names are shown.
        let is_word = |part: &str| {
            part.len() <= 20 && part.bytes().all(|byte| byte.is_ascii_lowercase() || b"._-".contains(&byte))
        };
        let line = method_and_path(&self.request(order).bytes);
        let (method, path) = line.split_once(' ').unwrap_or_default();
        let parts: Vec<_> = path.split('/').map(|part| if is_word(part) { part } else { FILLED_IN }).collect();
        format!("{method} {}", parts.join("/"))
    }

    fn reads_headers(&self) -> bool {
        true
    }

    fn header(&mut self, order: &Order, name: &str, value: &[u8]) {
        self.exchanges[order.ticket].header_bytes += (name.len() + value.len() + 4) as u64;
        if name.eq_ignore_ascii_case("set-cookie") {
            let exchange = &self.exchanges[order.ticket];
            self.jars.set(exchange.jar, value, &RequestUrl::of(&exchange.request.bytes, self.common.is_tls));
            self.has_set_cookie = true;
        }
    }

    fn content(&mut self, order: &Order, bytes: &[u8]) {
        self.discarded(order, bytes.len());
    }

    fn discarded(&mut self, order: &Order, count: usize) {
        self.exchanges[order.ticket].size += count as u64;
    }

    fn check(&mut self, order: &Order, status: u16) -> Result<(), Fault> {
        let Exchange { expected, size, header_bytes, .. } = self.exchanges[order.ticket];
        self.has_answered = true;
        if let Some(recorded) = expected.status {
            self.fidelity.status.count(status == recorded);
        }
        if let Some(recorded) = expected.size {
            // Many logs count the response's head in its size, and nothing in a line says so.
            let [least, most] = STATUS_LINE_BYTES.map(|line| line + header_bytes + size);
            let is_alike = |size: u64| size.abs_diff(recorded) <= recorded / LIKE_SIZE;
            self.fidelity.size.count(is_alike(size) || is_alike(recorded.clamp(least, most)));
        }
        let is_ok = is_success(status)
            || expected.status == Some(status)
            || self.expect_status.contains(&status)
            || (expected.takes_any_status && matches!(status, 0..=499 | 501));
        is_ok.then_some(()).ok_or(Fault::Status)
    }

    fn ended(&mut self, order: &Order, now: Duration, _: Ending) -> Aftermath {
        let bytes = &mut self.exchanges[order.ticket].request.bytes;
        bytes.clear();
        bytes.shrink_to(MOST_IDLE_BYTES);
        self.free.push(order.ticket);
        let gone = match &mut self.feed {
            Feed::InOrder(feed) => feed.ended(order.client, now),
            Feed::Drawn(feed) => feed.ended(order.client, now),
        };
        gone.iter().filter_map(|gone| gone.jar).for_each(|jar| self.jars.forget(jar));
        Aftermath { page: None, left: gone.map(|gone| gone.seat) }
    }

    fn finish(&mut self) -> io::Result<Option<Fidelity>> {
        self.error.take().map_or(Ok(Some(self.fidelity)), Err)
    }
}
