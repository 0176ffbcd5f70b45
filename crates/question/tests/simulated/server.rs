//! The simulated server: one queue, with the pauses, drift and overload behaviour of real servers. Times are in
//! seconds.

use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use rand_pcg::Pcg64Mcg;

/// The speed changes this often.
const TICK: f64 = 0.1;

#[derive(Clone, Copy)]
pub struct Server {
    /// Requests served in a second.
    pub rate: f64,
    /// The share of a service time that is exponential. The rest is constant.
    pub variable: f64,
    /// Added to each response's latency without holding up the others.
    pub delay: f64,
    /// The standard deviation of the speed, as a share of it.
    pub drift: f64,
    /// The correlation time of the speed.
    pub correlation_time: f64,
    pub pauses: Pauses,
    /// Service takes twice as long for a request that has waited this long.
    pub collapse: f64,
    /// A request that finds this many waiting is dropped and comes through a second later.
    pub backlog: f64,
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

impl Server {
    /// The M/M/1 queue, whose capacities are known exactly.
    pub const fn exponential(rate: f64) -> Self {
        let never = f64::INFINITY;
        Self {
            rate,
            variable: 1.0,
            delay: 0.0,
            drift: 0.0,
            correlation_time: 2.0,
            pauses: Pauses::Never,
            collapse: never,
            backlog: never,
        }
    }

    pub const fn steady(rate: f64) -> Self {
        Self { variable: 0.1, ..Self::exponential(rate) }
    }

    /// An empty queue at time `now`. The same `seed` gives the same pauses and drift in every trial.
    pub fn start(self, seed: u64, now: f64) -> Queue {
        let mut drift_random = Pcg64Mcg::seed_from_u64(seed);
        let stops = PauseSchedule::new(self.pauses, drift_random.random());
        Queue {
            server: self,
            free: now,
            stops,
            slowness: drift_random.sample(StandardNormal),
            drift_random,
            next_tick: 0.0,
        }
    }
}

pub struct Queue {
    server: Server,
    free: f64,
    stops: PauseSchedule,
    drift_random: Pcg64Mcg,
    /// In standard deviations.
    slowness: f64,
    next_tick: f64,
}

impl Queue {
    pub fn is_idle(&self, now: f64) -> bool {
        self.free <= now
    }

    /// When a request completes, and the work that it took. It takes none if its client has given up before its turn.
    pub fn serve(&mut self, arrival: f64, deadline: f64, random: &mut Pcg64Mcg) -> (f64, f64) {
        let Server { rate, variable, delay, drift, correlation_time, collapse, backlog, .. } = self.server;
        let start = arrival.max(self.free);
        if start > deadline {
            return (start, 0.0);
        } else if (start - arrival) * rate > backlog {
            return (arrival + 1.0, 0.0);
        }
        while self.next_tick < start {
            let kept = (-TICK / correlation_time).exp();
            let change = (1.0 - kept * kept).sqrt() * self.drift_random.sample::<f64, _>(StandardNormal);
            (self.slowness, self.next_tick) = (kept * self.slowness + change, self.next_tick + TICK);
        }
        let size = 1.0 - variable + variable * random.sample::<f64, _>(Exp1);
        let work = size / rate * (1.0 + drift * self.slowness) * (1.0 + ((start - arrival) / collapse).min(3.0));
        self.free = self.stops.finish(start, work);
        (self.free + delay, work)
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
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let before = -100.0 * random.random::<f64>();
        Self { pauses, random, next: before..before }
    }

    /// When `work` that could begin at `start` is done.
    pub fn finish(&mut self, mut start: f64, work: f64) -> f64 {
        while self.next.start < start + work {
            start += (self.next.end - self.next.start.max(start)).max(0.0);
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
        start + work
    }
}
