//! The simulated lab: a generator and a first-come-first-served server, in virtual time. Times are seconds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use corewise_model::failure::{FailureCause, ServerFailure};
use corewise_model::load::Load;
use corewise_model::measurement::{ClassTally, EventLoopStats, Measurement, TierCpuUsage, TimeSlice};
use corewise_model::reading::Reading;
use corewise_model::results::CommandError;
use corewise_model::tally::{RequestOutcome, Tally};
use corewise_model::trial::{Trial, TrialOutcome, TrialSpec};
use corewise_model::units::{Share, Span};
use corewise_question::Lab;
use corewise_stats::Histogram;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rand_pcg::Pcg64Mcg;

use crate::server::{PauseSchedule, Pauses, Server};

const SLICES: usize = 20;
/// The mean think time of a user, whose every page is one request.
pub const THINK_SECONDS: f64 = 6.5;
const TIMEOUT: f64 = 5.0;
/// What the lab itself spends on each trial.
const OVERHEAD: f64 = 0.02;

#[derive(Clone, Copy)]
pub struct Generator {
    /// The most requests that it can send in a second.
    pub limit: f64,
    pub pauses: Pauses,
}

impl Generator {
    pub const PERFECT: Self = Self { limit: f64::INFINITY, pauses: Pauses::Never };
}

pub struct SimulatedLab {
    pub server: Server,
    pub generator: Generator,
    /// May replace a trial's outcome, given its place in the history.
    pub inject: fn(usize, &TrialSpec) -> Option<TrialOutcome>,
    pub history: Vec<Trial>,
    /// Virtual time. It continues from one trial to the next, as do the server's pauses and changes of speed.
    clock: f64,
    seed: u64,
}

pub fn server_failure(message: &str, output: &str) -> ServerFailure {
    ServerFailure { message: message.to_owned(), output: output.to_owned() }
}

impl SimulatedLab {
    pub fn new(server: Server, generator: Generator, seed: u64) -> Self {
        Self { server, generator, inject: |_, _| None, history: Vec::new(), clock: 0.0, seed }
    }

    fn measure(&self, spec: &TrialSpec) -> (Measurement, f64) {
        let mut random = Pcg64Mcg::seed_from_u64(spec.seed);
        let mut queue = self.server.start(self.seed, self.clock);
        let mut stops = PauseSchedule::new(self.generator.pauses, !self.seed);
        let mut record = Recorder::new(self.clock + spec.warmup.as_secs_f64(), spec.duration.as_secs_f64());
        let (mut sent, mut correction) = (self.clock, 0.0);
        let mut request = |scheduled: f64, random: &mut Pcg64Mcg, record: &mut Recorder| {
            let previous = sent;
            sent = stops.finish(scheduled.max(sent + 1.0 / self.generator.limit), 0.0);
            // As in the real generator, the lag correction also applies to requests queued behind a late one, for a
            // while.
            let faded = if queue.is_idle(sent) { 0.0 } else { correction - (sent - previous) / 20.0 };
            correction = f64::max(sent - scheduled, faded);
            let (responded, work) = queue.serve(sent, scheduled + TIMEOUT, random);
            record.add(scheduled, sent, responded, correction, work)
        };
        match spec.load {
            Load::Speed(_) => unreachable!("the simulated lab has no recording"),
            Load::OneOfEach => record.end = request(record.start, &mut random, &mut record),
            Load::Rate(rate) | Load::Visits(rate) => {
                let mut scheduled = self.clock + random.sample::<f64, _>(Exp1) / rate.0;
                while scheduled < record.end {
                    request(scheduled, &mut random, &mut record);
                    scheduled += random.sample::<f64, _>(Exp1) / rate.0;
                }
            }
            Load::Connections(count) | Load::Users(count) => {
                let mean = if spec.load.is_paced() { THINK_SECONDS } else { 0.0 };
                let think = |random: &mut Pcg64Mcg| if mean > 0.0 { mean * random.sample::<f64, _>(Exp1) } else { 0.0 };
                // The bits of positive floats sort as the floats do.
                let first = (0..count.0).map(|_| Reverse((self.clock + think(&mut random)).to_bits()));
                let mut free = BinaryHeap::from_iter(first);
                while let Some(scheduled) =
                    free.pop().map(|bits| f64::from_bits(bits.0)).filter(|&scheduled| scheduled < record.end)
                {
                    free.push(Reverse((request(scheduled, &mut random, &mut record) + think(&mut random)).to_bits()));
                }
            }
        }
        let took = record.end.max(record.drained) - self.clock;
        (record.finish(self.generator.limit), took)
    }
}

impl Lab for SimulatedLab {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, CommandError> {
        let (measured, took) = self.measure(spec);
        let outcome = (self.inject)(self.history.len(), spec).unwrap_or(TrialOutcome::Measured(Box::new(measured)));
        let trial = Trial::new(spec.clone(), outcome, Span::from_secs(took + OVERHEAD));
        self.clock += took + OVERHEAD;
        self.history.push(trial.clone());
        Ok(trial)
    }
}

/// Accumulates the measurement of one trial.
struct Recorder {
    start: f64,
    end: f64,
    drained: f64,
    work: f64,
    lag_corrected: Tally,
    lag: Histogram,
    slices: Vec<TimeSlice>,
    completed: u64,
}

fn time(seconds: f64) -> Duration {
    Duration::from_nanos((seconds * 1e9) as u64)
}

impl Recorder {
    fn new(start: f64, length: f64) -> Self {
        let slices = vec![TimeSlice { classes: vec![Tally::COARSE], lag: Span::default() }; SLICES];
        let (lag_corrected, lag) = (Tally::COARSE, Histogram::COARSE);
        Self { start, end: start + length, drained: start, work: 0.0, lag_corrected, lag, slices, completed: 0 }
    }

    /// Returns when the request ended.
    fn add(&mut self, scheduled: f64, sent: f64, responded: f64, correction: f64, work: f64) -> f64 {
        let ended = responded.min(scheduled + TIMEOUT);
        self.drained = self.drained.max(ended);
        if (self.start..self.end).contains(&responded) {
            self.completed += u64::from(responded == ended);
            self.work += work;
        }
        if scheduled >= self.start {
            let outcome = |latency| {
                if latency < TIMEOUT {
                    RequestOutcome::Ok(time(latency))
                } else {
                    RequestOutcome::TimedOut(time(TIMEOUT))
                }
            };
            let slice =
                |at: f64| (((at - self.start) / (self.end - self.start) * SLICES as f64) as usize).min(SLICES - 1);
            let (sent_in, ended_in, lag) = (slice(sent), slice(ended), time(sent - scheduled));
            self.slices[ended_in].classes[0].record(outcome(responded - scheduled));
            self.slices[sent_in].lag = self.slices[sent_in].lag.max(Span(lag));
            self.lag_corrected.record(outcome(responded - scheduled - correction));
            self.lag.record(lag);
        }
        ended
    }

    fn finish(self, generator_limit: f64) -> Measurement {
        let length = self.end - self.start;
        let observed = Tally::sum(self.slices.iter().map(|slice| &slice.classes[0]));
        let busy = Share((observed.scheduled() as f64 / length / generator_limit).min(1.0));
        let (host, cpu_wait) = ("simulated".to_owned(), Reading::Value(Share(0.0)));
        let cpu = Reading::Value(Share::of(self.work, length));
        Measurement {
            duration: Span::from_secs(length),
            classes: vec![ClassTally {
                name: "page".to_owned(),
                derived: false,
                observed,
                lag_corrected: self.lag_corrected,
            }],
            slices: self.slices,
            completed: self.completed,
            tiers: vec![TierCpuUsage {
                name: "web".to_owned(),
                host: host.clone(),
                cpus: [0].into_iter().collect(),
                cpu,
            }],
            generators: vec![EventLoopStats {
                host,
                cpus: [1].into_iter().collect(),
                lag: self.lag,
                busy,
                cpu_wait,
                started_late: Span::default(),
            }],
            ..Measurement::default()
        }
    }
}

/// The outcome of a trial whose only request ended in `fault`.
pub fn failed_with(fault: FailureCause) -> TrialOutcome {
    let observed = Tally { failed: 1, ..Tally::COARSE };
    TrialOutcome::Measured(Box::new(Measurement {
        duration: Span::from_millis(1),
        classes: vec![ClassTally {
            name: "page".to_owned(),
            derived: false,
            lag_corrected: observed.clone(),
            observed,
        }],
        faults: [(fault, 1)].into(),
        ..Measurement::default()
    }))
}
