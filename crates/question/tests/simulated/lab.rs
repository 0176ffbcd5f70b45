//! The simulated lab: rounds of trials on queues that share one machine, in virtual time. Times are in seconds.

use std::collections::BTreeMap;

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::failure::{FailureCause, ServerFailure};
use corewise_model::measurement::{ClassTally, Measurement};
use corewise_model::placement::{Core, PlacementPlan};
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::tally::Tally;
use corewise_model::trial::{Trial, TrialOutcome, TrialSpec};
use corewise_model::units::Span;
use corewise_question::{Lab, Question};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;

use crate::generator::{Generator, Sending, Side};
use crate::server::{Queue, Server, Speed, Wander};

type Servers = Box<dyn Fn(&Deployment) -> Option<Server>>;

/// What the lab itself spends on each trial.
const OVERHEAD: f64 = 0.015;

pub struct SimulatedLab {
    /// None for a deployment that does not start.
    servers: Servers,
    pub generator: Generator,
    /// May replace a trial's outcome, given its place in the history.
    pub inject: fn(usize, &TrialSpec) -> Option<TrialOutcome>,
    /// The time that a start takes, and after which one that fails is given up.
    pub start_seconds: (f64, f64),
    /// Whether only one deployment can run at a time.
    pub is_exclusive: bool,
    trials: usize,
    pub clock: f64,
    speed: Speed,
    running: BTreeMap<Deployment, Side>,
    starts: BTreeMap<Deployment, usize>,
    seed: u64,
}

pub fn server_failure(message: &str, output: &str) -> ServerFailure {
    ServerFailure { message: message.to_owned(), output: output.to_owned() }
}

impl SimulatedLab {
    pub fn new(server: Server, generator: Generator, seed: u64) -> Self {
        Self { generator, ..Self::of(move |_| Some(server), seed) }
    }

    pub fn of(servers: impl Fn(&Deployment) -> Option<Server> + 'static, seed: u64) -> Self {
        let (trials, clock, running, starts) = Default::default();
        let (servers, speed, generator) = (Box::new(servers), Speed::new(Wander::Never, seed), Generator::PERFECT);
        Self {
            servers,
            generator,
            inject: |_, _| None,
            start_seconds: (0.2, 0.0),
            is_exclusive: false,
            trials,
            clock,
            speed,
            running,
            starts,
            seed,
        }
    }

    pub fn with(self, wander: Wander) -> Self {
        Self { speed: Speed::new(wander, self.seed), ..self }
    }

    pub fn ask(&mut self, question: &dyn Question) -> (CommandResult, Vec<Trial>) {
        let mut history = Vec::new();
        (corewise_question::ask(question, self, &mut history), history)
    }

    pub fn run_one(&mut self, spec: TrialSpec) -> Trial {
        self.run(&[spec], &[]).unwrap().remove(0)
    }

    /// The trial of a deployment that has not yet been measured. It has a plan if that has just been started.
    fn start(&mut self, spec: &TrialSpec) -> Trial {
        let failed = TrialOutcome::FailedToStart(server_failure("it ended", "no such mode"));
        let trial = Trial::new(spec.clone(), failed, Span::default());
        if self.running.contains_key(&spec.deployment) && !spec.restart {
            return trial;
        }
        let (server, seed) =
            ((self.servers)(&spec.deployment), self.seed << 20 ^ self.starts.values().sum::<usize>() as u64);
        self.running.extend(
            server.map(|it| (spec.deployment.clone(), Side::new(Queue::start(it, seed), self.generator, seed))),
        );
        *self.starts.entry(spec.deployment.clone()).or_default() += 1;
        let seconds = if server.is_some() { self.start_seconds.0 } else { self.start_seconds.1 };
        self.clock += seconds;
        Trial {
            plan: Some(plan(&spec.deployment)),
            controls: Some(Default::default()),
            took: Span::from_secs(seconds),
            ..trial
        }
    }

    fn run_together(&mut self, round: &[TrialSpec]) -> Vec<Trial> {
        self.running.retain(|deployment, _| round.iter().any(|spec| spec.deployment == *deployment));
        let mut trials: Vec<_> = round.iter().map(|spec| self.start(spec)).collect();
        let place = |deployment: &Deployment| round.iter().position(|spec| spec.deployment == *deployment).unwrap();
        let mut sides: Vec<_> =
            self.running.iter_mut().map(|(it, side)| (place(it), Sending::new(side, &round[place(it)]), 0.0)).collect();
        let (length, mut random) =
            ((*round[0].warmup + *round[0].duration).as_secs_f64(), Pcg64Mcg::seed_from_u64(round[0].seed));
        let turn = round[0].turn.map_or(length, |turn| turn.as_secs_f64());
        while sides.first().is_some_and(|(_, side, _)| side.sent < length - 1e-9) {
            sides.shuffle(&mut random);
            for (_, side, took) in &mut sides {
                let began = self.clock;
                side.turn(turn.min(length - side.sent), &mut self.clock, &mut self.speed);
                *took += self.clock - began;
            }
        }
        for (index, side, took) in sides {
            let Queue { server, served, .. } = side.side.queue;
            let is_doomed = |(after, every): (u64, usize)| {
                served > after && self.starts[&round[index].deployment].is_multiple_of(every)
            };
            trials[index].outcome = match server.crash.is_some_and(is_doomed) {
                true => TrialOutcome::Crashed(server_failure("signal 11", "out of buffers")),
                false => TrialOutcome::Measured(side.finish().into()),
            };
            trials[index].took = Span::from_secs(trials[index].took.as_secs_f64() + took + OVERHEAD);
            self.clock += OVERHEAD;
        }
        for (index, trial) in trials.iter_mut().enumerate() {
            if let Some(outcome) = (self.inject)(self.trials + index, &trial.spec) {
                trial.outcome = outcome;
            }
            self.running.retain(|deployment, _| *deployment != trial.spec.deployment || trial.measurement().is_some());
        }
        trials
    }
}

/// The machine has two sockets of four cores.
fn plan(deployment: &Deployment) -> PlacementPlan {
    let first = deployment.server_cpus.as_ref().map_or(0, |cpus| cpus[0]);
    let core =
        |cpu: usize| Core { package: cpu as i32 / 4, node: None, cache: None, cpus: [cpu].into_iter().collect() };
    let server = (first..first + deployment.cores.map_or(1, |cores| cores.0 as usize)).collect();
    PlacementPlan { server, cores: (0..8).map(core).collect(), ..PlacementPlan::default() }
}

impl Lab for SimulatedLab {
    fn run(&mut self, round: &[TrialSpec], _: &[Trial]) -> Result<Vec<Trial>, CommandError> {
        assert!(self.trials < 20_000 && round.len() <= 4, "{round:?}");
        let is_apart = self.is_exclusive && round.len() > 1;
        let mut trials: Vec<_> =
            round.chunks(if is_apart { 1 } else { 4 }).flat_map(|part| self.run_together(part)).collect();
        trials
            .iter_mut()
            .for_each(|trial| trial.doubts.extend(is_apart.then(|| Doubt::not_interleaved("they have one port"))));
        self.trials += trials.len();
        Ok(trials)
    }
}

/// The outcome of a trial whose only request ended in `fault`.
pub fn failed_with(fault: FailureCause) -> TrialOutcome {
    let observed = Tally { failed: 1, ..Tally::COARSE };
    TrialOutcome::Measured(Box::new(Measurement {
        duration: Span::from_millis(1),
        classes: vec![ClassTally::new("page", observed)],
        faults: [(fault, 1)].into(),
        ..Measurement::default()
    }))
}
