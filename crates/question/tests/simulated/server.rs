//! The simulated server: workers that share cores, with the pauses, changes of speed and warm-up of real ones. Times are in
//! seconds.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use rand_pcg::Pcg64Mcg;

pub const TIMEOUT: f64 = 5.0;

#[derive(Clone, Copy)]
pub struct Server {
    /// Requests served in a second by all its cores.
    pub rate: f64,
    pub service: Service,
    pub cores: usize,
    /// So many requests are in service at once, and share the cores. The others wait in order.
    pub workers: usize,
    /// Added to each response's latency without holding up the others.
    pub delay: f64,
    pub pauses: Pauses,
    /// Service takes twice as long for a request that has waited this long.
    pub collapse: f64,
    /// A request that finds this many waiting is dropped and comes through a second later.
    pub backlog: usize,
    /// A request that finds this many unanswered is refused.
    pub slots: usize,
    /// It starts at a fifth of its speed, and gains the rest over so many requests.
    pub warm_up: f64,
    /// The standard deviation of its speed from one start to the next.
    pub luck: f64,
    /// The share of its requests that fail at any load, and the rate above which all further ones do.
    pub failures: f64,
    pub rate_limit: f64,
    /// It crashes after so many requests, in every start whose number is a multiple of the second.
    pub crash: Option<(u64, usize)>,
    pub response_bytes: u64,
    /// The share of its requests that are of the class `dynamic`.
    pub dynamic: f64,
}

#[derive(Clone, Copy)]
pub enum Service {
    /// This share of a service time is exponential. The rest is constant.
    Exponential(f64),
    /// This share of the requests cost so many times as much as the others, each give or take 30%.
    Mixed(f64, f64),
}

#[derive(Clone, Copy)]
pub enum Pauses {
    Never,
    Once {
        at: f64,
        length: f64,
    },
    Every {
        period: f64,
        length: f64,
    },
    /// Lengths are uniform on a log scale.
    Random {
        per_second: f64,
        shortest: f64,
        longest: f64,
    },
}

/// How the speed of the machine moves.
#[derive(Clone, Copy)]
pub enum Wander {
    Never,
    /// With this standard deviation and correlation time.
    Drift(f64, f64),
    /// Between full speed and this share of it, each for one to twenty seconds.
    TwoStates(f64),
}

impl Server {
    /// The M/M/1 queue, whose capacities are known exactly.
    pub const fn exponential(rate: f64) -> Self {
        Self {
            rate,
            service: Service::Exponential(1.0),
            cores: 1,
            workers: 1,
            delay: 0.0,
            pauses: Pauses::Never,
            collapse: f64::INFINITY,
            backlog: usize::MAX,
            slots: usize::MAX,
            warm_up: 0.0,
            luck: 0.0,
            failures: 0.0,
            rate_limit: f64::INFINITY,
            crash: None,
            response_bytes: 2000,
            dynamic: 0.0,
        }
    }

    pub const fn steady(rate: f64) -> Self {
        Self { service: Service::Exponential(0.1), ..Self::exponential(rate) }
    }
}

/// The machine's speed over time.
pub struct Speed {
    wander: Wander,
    random: Pcg64Mcg,
    state: f64,
    until: f64,
}

impl Speed {
    pub fn new(wander: Wander, seed: u64) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(seed ^ 0x5eed);
        Self { wander, state: random.sample(StandardNormal), until: -30.0 * random.random::<f64>(), random }
    }

    pub fn at(&mut self, time: f64) -> f64 {
        while self.until <= time {
            (self.state, self.until) = match self.wander {
                Wander::Never => (0.0, f64::INFINITY),
                Wander::Drift(_, correlation) => {
                    let kept = (-0.1 / correlation).exp();
                    (
                        kept * self.state + (1.0 - kept * kept).sqrt() * self.random.sample::<f64, _>(StandardNormal),
                        self.until + 0.1,
                    )
                }
                Wander::TwoStates(_) => (-self.state, self.until + 20_f64.powf(self.random.random())),
            };
        }
        match self.wander {
            Wander::Drift(deviation, _) => (deviation * self.state).exp(),
            Wander::TwoStates(slow) if self.state < 0.0 => slow,
            _ => 1.0,
        }
    }
}

/// A request as the generator knows it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Request {
    pub scheduled: f64,
    pub correction: f64,
    /// The level that it found, if it is measured.
    pub found: Option<usize>,
    pub fails: bool,
}

/// A request with a time, the earliest first.
#[derive(PartialEq, PartialOrd)]
struct Timed(Reverse<f64>, Request);

impl Eq for Timed {}

#[expect(clippy::derive_ord_xor_partial_ord, reason = "no time is NaN")]
impl Ord for Timed {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.partial_cmp(other).unwrap()
    }
}

/// A started server. Its clock stands still between its turns.
pub struct Queue {
    pub server: Server,
    pub now: f64,
    /// The CPU time that it has used.
    pub work: f64,
    pub served: u64,
    /// The work that each request in service has had since the start. They end when this reaches their key.
    progress: f64,
    in_service: BinaryHeap<Timed>,
    waiting: VecDeque<(f64, Request)>,
    on_their_way: BinaryHeap<Timed>,
    pauses: PauseSchedule,
    luck: f64,
    /// When the rate limit has room again.
    allowance: f64,
    random: Pcg64Mcg,
}

impl Queue {
    pub fn start(server: Server, seed: u64) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let (luck, pauses) =
            ((server.luck * random.sample::<f64, _>(StandardNormal)).exp(), PauseSchedule::new(server.pauses, seed));
        let (now, work, served, progress, in_service, waiting, on_their_way, allowance) = Default::default();
        Self { server, now, work, served, progress, in_service, waiting, on_their_way, pauses, luck, allowance, random }
    }

    pub fn len(&self) -> usize {
        self.in_service.len() + self.waiting.len() + self.on_their_way.len()
    }

    pub fn accept(&mut self, request: Request, speed: f64) {
        let is_over_limit = self.allowance > self.now + 0.05 || self.len() >= self.server.slots;
        self.allowance = self.allowance.max(self.now) + if is_over_limit { 0.0 } else { 1.0 / self.server.rate_limit };
        let request = Request { fails: is_over_limit || self.random.random_bool(self.server.failures), ..request };
        if is_over_limit || self.waiting.len() >= self.server.backlog {
            self.on_their_way.push(Timed(Reverse(self.now + if is_over_limit { 1e-4 } else { 1.0 }), request));
        } else {
            self.waiting.push_back((self.now, request));
            self.fill_workers(speed);
        }
    }

    fn fill_workers(&mut self, speed: f64) {
        let Server { rate, cores, collapse, warm_up, .. } = self.server;
        while self.in_service.len() < self.server.workers
            && let Some((arrived, request)) = self.waiting.pop_front()
        {
            let size = match self.server.service {
                // Its client has given up.
                _ if self.now > request.scheduled + TIMEOUT => 0.0,
                Service::Exponential(share) => 1.0 - share + share * self.random.sample::<f64, _>(Exp1),
                Service::Mixed(share, times) => {
                    let spread = (0.3 * self.random.sample::<f64, _>(StandardNormal) - 0.045).exp();
                    spread * if self.random.random_bool(share) { times } else { 1.0 } / (1.0 + share * (times - 1.0))
                }
            };
            let warmth = 0.2 + 0.8 * ((self.served + 1) as f64 / warm_up).min(1.0);
            let slowness = (1.0 + ((self.now - arrived) / collapse).min(3.0)) / (speed * self.luck * warmth);
            self.in_service.push(Timed(Reverse(self.progress + size * slowness * cores as f64 / rate), request));
        }
    }

    /// Runs until a response arrives, but not beyond `until`.
    pub fn advance(&mut self, until: f64, speed: f64) -> Option<Request> {
        loop {
            let busy = self.in_service.len().min(self.server.cores) as f64;
            let pause = self.pauses.next(self.now);
            let (is_paused, change) = if pause.contains(&self.now) { (true, pause.end) } else { (false, pause.start) };
            let pace = if is_paused || busy == 0.0 { 0.0 } else { busy / self.in_service.len() as f64 };
            let first = self.in_service.peek().filter(|_| pace > 0.0);
            let done = first.map_or(f64::INFINITY, |first| self.now + (first.0.0 - self.progress).max(0.0) / pace);
            let arrival = self.on_their_way.peek().map_or(f64::INFINITY, |first| first.0.0);
            let next = done.min(arrival).min(change).min(until).max(self.now);
            (self.progress, self.work) =
                (self.progress + pace * (next - self.now), self.work + busy * (next - self.now));
            self.now = next;
            if arrival <= next {
                return self.on_their_way.pop().map(|first| first.1);
            } else if done <= next {
                let Timed(_, request) = self.in_service.pop()?;
                self.served += 1;
                self.fill_workers(speed);
                if self.server.delay == 0.0 {
                    return Some(request);
                }
                self.on_their_way.push(Timed(Reverse(next + self.server.delay), request));
            } else if next >= until {
                return None;
            }
        }
    }
}

/// The pauses of one process, in order of time.
pub struct PauseSchedule {
    pauses: Pauses,
    random: Pcg64Mcg,
    next: std::ops::Range<f64>,
}

impl PauseSchedule {
    pub fn new(pauses: Pauses, seed: u64) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(!seed);
        let before = -100.0 * random.random::<f64>();
        Self { pauses, random, next: before..before }
    }

    /// The first pause that ends after `time`.
    pub fn next(&mut self, time: f64) -> std::ops::Range<f64> {
        while self.next.end <= time {
            let (at, length) = match self.pauses {
                Pauses::Once { at, length } if self.next.start < at => (at, length),
                Pauses::Never | Pauses::Once { .. } => (f64::INFINITY, 0.0),
                Pauses::Every { period, length } => (self.next.start + period, length),
                Pauses::Random { per_second, shortest, longest } => (
                    self.next.end + self.random.sample::<f64, _>(Exp1) / per_second,
                    shortest * (longest / shortest).powf(self.random.random()),
                ),
            };
            self.next = at..at + length;
        }
        self.next.clone()
    }
}
