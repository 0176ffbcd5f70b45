//! The readings of one tier.

use std::time::{Duration, Instant};

use corewise_host::{TierProcesses, TierSample};
use corewise_model::measurement::TierCpuUsage;
use corewise_model::reading::Reading;
use corewise_model::telemetry::{Throttling, TierSeries};

use crate::pages::PageCounter;
use crate::series::{ends, gauge, rate_of, reading};
use crate::threads::Threads;
use crate::throttling::ThrottlingLog;

pub struct TierLog {
    processes: TierProcesses,
    began: Instant,
    first: TierSample,
    last: TierSample,
    threads: Threads,
    quota: Result<Option<ThrottlingLog>, String>,
    totals: Vec<Result<Totals, String>>,
}

/// Totals since the first reading, except `memory`, which is a gauge.
struct Totals {
    time: f64,
    cpu: f64,
    run_queue: f64,
    switches: f64,
    memory: f64,
}

impl TierLog {
    pub fn new(processes: &TierProcesses, began: Instant) -> Self {
        let first = processes.sample();
        let quota = first.members().first().map_or(Ok(None), |member| ThrottlingLog::of_process(member.pid));
        let (threads, totals) = Default::default();
        let mut log = Self { processes: processes.clone(), began, last: first.clone(), first, threads, quota, totals };
        log.record_totals();
        log
    }

    /// The tier's first process, which is the likeliest to outlive the trial.
    pub fn pid(&self) -> Option<i32> {
        self.first.members().first().map(|member| member.pid)
    }

    pub fn read(&mut self) {
        self.last = self.processes.sample();
        self.record_totals();
    }

    fn record_totals(&mut self) {
        let time = self.began.elapsed().as_secs_f64();
        let totals = self.last.used_since(&self.first).and_then(|cpu| {
            let (run_queue, switches) = self.threads.read(self.last.members(), time)?;
            let memory = self.last.members().iter().map(|member| member.memory as f64).sum();
            Ok(Totals { time, cpu: cpu.as_secs_f64(), run_queue, switches, memory })
        });
        self.totals.push(totals);
        self.quota.iter_mut().flatten().for_each(ThrottlingLog::read);
    }

    pub fn read_busiest(&mut self) {
        self.threads.read_busiest(self.began.elapsed().as_secs_f64());
    }

    /// Samples the state of this many threads, in turn.
    pub fn sample_states(&mut self, threads: usize) {
        self.threads.sample_states(threads);
    }

    pub fn used(&self, over: Option<Duration>) -> TierCpuUsage {
        over.map_or_else(|| self.last.since(&self.first), |time| self.last.spread_over(&self.first, time))
    }

    /// The tier's name and series. Counting NUMA pages stops after `time_limit`.
    pub fn finish(&self, time_limit: Option<Duration>) -> (String, Reading<TierSeries>) {
        let tier = self.totals.iter().map(Result::as_ref).collect::<Result<Vec<_>, _>>().map(|totals| {
            let column = |figure: fn(&Totals) -> f64| totals.iter().map(|totals| figure(totals)).collect::<Vec<_>>();
            let times = column(|totals| totals.time);
            let (working, states) = self.threads.working();
            TierSeries {
                times: ends(&times),
                cpu: rate_of(&column(|totals| totals.cpu), &times),
                run_queue: rate_of(&column(|totals| totals.run_queue), &times),
                switches: rate_of(&column(|totals| totals.switches), &times),
                memory: gauge(&column(|totals| totals.memory)),
                throttling: reading(self.throttling()),
                working,
                states: reading(states),
                workers: self.threads.busiest(&mut PageCounter::new(time_limit)),
            }
        });
        (self.processes.tier().to_owned(), reading(tier.map_err(String::clone)))
    }

    fn throttling(&self) -> Result<Option<Throttling>, String> {
        self.quota.as_ref()?.as_ref().map(ThrottlingLog::throttling).transpose()
    }
}
