//! The simulated load generator: one deployment's trial, turn by turn. Times are in seconds on that deployment's clock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use corewise_model::failure::{Failure, FailureCause};
use corewise_model::flow::FlowRecorder;
use corewise_model::load::Load;
use corewise_model::measurement::{ClassTally, EventLoopStats, Measurement, SendBlocker, TierCpuUsage, TimeSlice};
use corewise_model::reading::Reading;
use corewise_model::tally::{RequestOutcome, Tally};
use corewise_model::trial::TrialSpec;
use corewise_model::units::{Share, Span};
use corewise_stats::Histogram;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rand_pcg::Pcg64Mcg;

use crate::server::{PauseSchedule, Pauses, Queue, Request, Speed, TIMEOUT};

const SLICES: usize = 20;

#[derive(Clone, Copy)]
pub struct Generator {
    /// The most requests that it can send in a second.
    pub limit: f64,
    pub pauses: Pauses,
    /// The mean think time of a user, whose every page is one request.
    pub think: f64,
    /// Whether requests arrive, and users think, at even intervals.
    pub is_uniform: bool,
    /// Whether its load is split over several event loops, so that it records no flow.
    pub is_split: bool,
    /// The rate that it holds a closed loop to.
    pub max_rate: f64,
    /// The share of its requests, chosen at random, that also count in the class `rare`.
    pub rare: f64,
}

impl Generator {
    pub const PERFECT: Self = Self {
        limit: f64::INFINITY,
        pauses: Pauses::Never,
        think: 6.5,
        is_uniform: false,
        is_split: false,
        max_rate: f64::INFINITY,
        rare: 0.0,
    };
}

/// A started deployment, with the users who stay from one trial to the next.
pub struct Side {
    pub queue: Queue,
    pub generator: Generator,
    pauses: PauseSchedule,
    /// When each client that is not active sends next. The bits of positive floats sort as the floats do.
    due: BinaryHeap<Reverse<u64>>,
    last_load: Load,
}

/// A trial in progress.
pub struct Sending<'a> {
    pub side: &'a mut Side,
    spec: &'a TrialSpec,
    random: Pcg64Mcg,
    flow: FlowRecorder,
    /// The time sent so far, with the warm-up, and the time spent waiting for the last responses of each turn.
    pub sent: f64,
    drained: f64,
    last_send: f64,
    correction: f64,
    work_before: f64,
    completed: u64,
    was_throttled: bool,
    lag: Histogram,
    lag_corrected: Tally,
    rare: Tally,
    slices: Vec<TimeSlice>,
}

fn time(seconds: f64) -> Duration {
    Duration::from_nanos((seconds * 1e9) as u64)
}

impl Side {
    pub fn new(queue: Queue, generator: Generator, seed: u64) -> Self {
        Self {
            queue,
            generator,
            pauses: PauseSchedule::new(generator.pauses, !seed),
            due: BinaryHeap::new(),
            last_load: Load::OneOfEach,
        }
    }
}

impl<'a> Sending<'a> {
    pub fn new(side: &'a mut Side, spec: &'a TrialSpec) -> Self {
        let (mut random, now, think) = (Pcg64Mcg::seed_from_u64(spec.seed), side.queue.now, side.generator.think);
        let mut due = std::mem::take(&mut side.due).into_vec();
        due.retain(|_| matches!((side.last_load, spec.load), (Load::Users(_), Load::Users(_))));
        let clients = if let Load::Users(count) | Load::Connections(count) = spec.load { count.0 as usize } else { 1 };
        while due.len() > clients {
            due.swap_remove(random.random_range(0..due.len()));
        }
        let mut first = || match spec.load {
            Load::Users(_) if side.generator.is_uniform => think * random.random::<f64>(),
            Load::Users(_) => think * random.sample::<f64, _>(Exp1),
            Load::Rate(rate) => random.sample::<f64, _>(Exp1) / rate.0,
            _ => 0.0,
        };
        due.resize_with(clients, || Reverse((now + first()).to_bits()));
        (side.due, side.last_load) = (due.into(), spec.load);
        Self {
            work_before: side.queue.work,
            side,
            spec,
            random,
            flow: FlowRecorder::new(&spec.flow.clone().unwrap_or_default()),
            sent: 0.0,
            drained: 0.0,
            last_send: 0.0,
            correction: 0.0,
            completed: 0,
            was_throttled: false,
            lag: Histogram::COARSE,
            lag_corrected: Tally::COARSE,
            rare: Tally::COARSE,
            slices: vec![TimeSlice { classes: vec![Tally::COARSE], lag: Span::default() }; SLICES],
        }
    }

    fn pause(&mut self, mean: f64) -> f64 {
        mean * if self.side.generator.is_uniform { 1.0 } else { self.random.sample(Exp1) }
    }

    /// Sends for `length`, and waits for the last responses. `wall` is the machine's time, which this advances.
    pub fn turn(&mut self, length: f64, wall: &mut f64, speed: &mut Speed) {
        let (begin, load, generator) = (self.side.queue.now, self.spec.load, self.side.generator);
        let (end, measured_from) = (begin + length, begin + self.spec.warmup.as_secs_f64() - self.sent);
        let (offset, mut is_open) = (*wall - begin, None);
        loop {
            let next = self.side.due.peek().map(|bits| f64::from_bits(bits.0)).filter(|&next| next < end);
            let limit = if load.is_paced() { generator.limit } else { generator.limit.min(generator.max_rate) };
            let earliest = next.map(|next| next.max(self.last_send + 1.0 / limit).max(self.side.queue.now));
            let send = earliest.map(|at| {
                Some(self.side.pauses.next(at)).filter(|pause| pause.contains(&at)).map_or(at, |pause| pause.end)
            });
            // Users who came due between two turns refill the queue unmeasured.
            if is_open.is_none()
                && next.is_none_or(|next| next >= begin)
                && self.side.queue.now >= measured_from.min(end)
            {
                is_open = Some(true);
                self.flow.open(time(self.side.queue.now));
            }
            let until = send.unwrap_or(if is_open == Some(false) { f64::INFINITY } else { end });
            if until == f64::INFINITY && self.side.queue.len() == 0 {
                break;
            }
            let speed = speed.at(offset + self.side.queue.now);
            match (self.side.queue.advance(until, speed), next) {
                (Some(request), _) => self.receive(request, measured_from..end),
                (None, Some(next)) => self.send(next, (begin, measured_from), speed),
                (None, None) if load == Load::OneOfEach && self.side.queue.len() == 0 => break,
                (None, None) if is_open.is_none() => {}
                (None, None) => {
                    is_open = Some(false);
                    self.flow.close(time(self.side.queue.now));
                }
            }
            if load == Load::OneOfEach && self.lag_corrected.scheduled() > 0 {
                break;
            }
        }
        let (now, drained) = (self.side.queue.now, (self.side.queue.now - end).max(0.0));
        (*wall, self.sent, self.drained) = (offset + now, self.sent + length, self.drained + drained);
        match load {
            Load::Users(_) => {}
            Load::Rate(_) => {
                self.side.due =
                    self.side.due.drain().map(|bits| Reverse((f64::from_bits(bits.0) + drained).to_bits())).collect()
            }
            _ => self.side.due = self.side.due.drain().map(|_| Reverse(now.to_bits())).collect(),
        }
    }

    fn send(&mut self, due: f64, (begin, measured_from): (f64, f64), speed: f64) {
        let now = self.side.queue.now;
        self.side.due.pop();
        if let Load::Rate(rate) = self.spec.load {
            let next = due + self.pause(1.0 / rate.0);
            self.side.due.push(Reverse(next.to_bits()));
        }
        self.was_throttled |= !self.spec.load.is_paced() && now > due && self.side.generator.max_rate.is_finite();
        let scheduled = if self.spec.load.is_paced() { due.max(begin) } else { now };
        // As in the real generator, the lag correction also applies to requests queued behind a late one, for a while.
        let faded = if self.side.queue.len() == 0 { 0.0 } else { self.correction - (now - self.last_send) / 20.0 };
        (self.correction, self.last_send) = (faded.max(now - scheduled), now);
        let found = Some(self.flow.arrive(time(now))).filter(|_| due >= begin.max(measured_from));
        if found.is_some() {
            let slice = self.slice(measured_from);
            self.slices[slice].lag = self.slices[slice].lag.max(Span(time(now - scheduled)));
            self.lag.record(time(now - scheduled));
        }
        self.side.queue.accept(Request { scheduled, correction: self.correction, found, fails: false }, speed);
    }

    fn slice(&self, measured_from: f64) -> usize {
        (((self.side.queue.now - measured_from) / self.spec.duration.as_secs_f64() * SLICES as f64) as usize)
            .min(SLICES - 1)
    }

    fn receive(&mut self, request: Request, interval: Range<f64>) {
        let (now, measured_from) = (self.side.queue.now, interval.start);
        self.flow.depart(time(now));
        let (latency, think) = (now - request.scheduled, self.side.generator.think);
        match self.spec.load {
            Load::Users(_) => {
                let next = now + self.pause(think);
                self.side.due.push(Reverse(next.to_bits()));
            }
            Load::Connections(_) => self.side.due.push(Reverse(now.to_bits())),
            _ => {}
        }
        let is_in_time = now >= measured_from && (now < interval.end || !matches!(self.spec.load, Load::Rate(_)));
        self.completed += u64::from(is_in_time && !request.fails && latency < TIMEOUT);
        let Some(found) = request.found else { return };
        let outcome = |latency: f64| match latency {
            _ if request.fails => RequestOutcome::Failed,
            ..TIMEOUT => RequestOutcome::Ok(time(latency)),
            _ => RequestOutcome::TimedOut(time(TIMEOUT)),
        };
        let slice = self.slice(measured_from);
        self.slices[slice].classes[0].record(outcome(latency));
        self.lag_corrected.record(outcome(latency - request.correction));
        let is_rare = self.side.generator.rare > 0.0 && self.random.random_bool(self.side.generator.rare);
        if is_rare {
            self.rare.record(outcome(latency - request.correction));
        }
        for table in (0..=usize::from(is_rare)).filter(|_| !request.fails) {
            self.flow.record(table, found, time((latency - request.correction).min(TIMEOUT)));
        }
    }

    pub fn finish(self) -> Measurement {
        let (server, generator) = (self.side.queue.server, self.side.generator);
        let length = self.spec.duration.as_secs_f64() + if self.spec.load.is_paced() { 0.0 } else { self.drained };
        let observed = Tally::sum(self.slices.iter().map(|slice| &slice.classes[0]));
        let busy = Share((observed.scheduled() as f64 / length / generator.limit).min(1.0));
        let work = (self.side.queue.work - self.work_before) * self.spec.duration.as_secs_f64() / self.sent
            * (self.completed as f64 / observed.ok.count().max(1) as f64).min(1.0);
        let (host, cpu) = ("simulated".to_owned(), Reading::Value(Share::of(work / server.cores as f64, length)));
        let (name, example) = (if server.dynamic > 0.0 { "dynamic" } else { "page" }.to_owned(), "GET /".to_owned());
        let failure = Failure {
            examples: Vec::new(),
            class: name.clone(),
            cause: FailureCause::Status,
            status: Some(500),
            count: observed.failed,
            example,
        };
        let all = ClassTally { lag_corrected: self.lag_corrected, ..ClassTally::new(name, observed.clone()) };
        let rare = (generator.rare > 0.0).then(|| ClassTally { derived: true, ..ClassTally::new("rare", self.rare) });
        let size = 1 << server.response_bytes.ilog2();
        let (cpus, cpu_wait, started_late) =
            ([server.cores].into_iter().collect(), Reading::Value(Share(0.0)), Span::default());
        Measurement {
            duration: Span::from_secs(length),
            slices: self.slices,
            completed: self.completed,
            bytes: self.completed * server.response_bytes,
            sizes: [(size, observed.ok.clone())].into(),
            statuses: [(200, observed.ok.count()), (500, observed.failed)].into_iter().filter(|it| it.1 > 0).collect(),
            faults: (observed.failed > 0).then_some((FailureCause::Status, observed.failed)).into_iter().collect(),
            failures: Vec::from_iter((observed.failed > 0).then_some(failure)),
            held_back: self.was_throttled.then_some((SendBlocker::MaxRate, 1)).into_iter().collect(),
            classes: [all].into_iter().chain(rare).collect(),
            tiers: vec![TierCpuUsage {
                name: "web".to_owned(),
                host: host.clone(),
                cpus: (0..server.cores).collect(),
                cpu,
            }],
            generators: vec![EventLoopStats { host, cpus, lag: self.lag, busy, cpu_wait, started_late }],
            flow: (self.spec.flow.is_some() && !generator.is_split).then(|| self.flow.finish()),
            ..Measurement::default()
        }
    }
}
