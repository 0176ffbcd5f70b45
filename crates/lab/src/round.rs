//! Runs the trials of a round on deployments that are up: one after the other, or interleaved in turns.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corewise_load::Turn;
use corewise_model::failure::ServerFailure;
use corewise_model::load::Load;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::Span;
use corewise_workload::schedule::LoadShare;
use rand::seq::SliceRandom;

use crate::client::{AgentError, call_all};
use crate::cluster::Cluster;
use crate::deploy::ActiveDeployment;
use crate::protocol::{AgentCommand, LoadSummary};
use crate::trial::{HostResults, OnReading, PreparedTrial, TrialAbort};

/// The longest wait for a server to finish the requests that timed out.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// A round in progress. Its trials are known by their places in it.
pub struct Round<'a> {
    cluster: &'a Cluster,
    interrupted: &'a AtomicBool,
    pub specs: &'a [TrialSpec],
    /// The trials that have ended.
    pub trials: Vec<Option<Trial>>,
    took: Vec<Duration>,
    fast_forwards: Vec<Option<Duration>>,
    /// The moment up to which the time has been charged to a trial.
    pub charged_until: Instant,
    /// Whether more than one deployment is running, so that stacks are suspended while they wait.
    pub has_rivals: bool,
    pub on_reading: OnReading<'a>,
}

impl<'a> Round<'a> {
    pub fn new(cluster: &'a Cluster, interrupted: &'a AtomicBool, specs: &'a [TrialSpec], began: Instant) -> Self {
        let (trials, took) = (vec![None; specs.len()], vec![Duration::ZERO; specs.len()]);
        let fast_forwards = vec![None; specs.len()];
        Self {
            cluster,
            interrupted,
            specs,
            trials,
            took,
            fast_forwards,
            charged_until: began,
            has_rivals: false,
            on_reading: &drop,
        }
    }

    /// The length of a turn, if the trials are to be interleaved. A probe or a replay cannot be.
    pub fn turn(&self) -> Option<Duration> {
        let can_pause = self.specs.iter().all(|spec| !spec.ends_when_sent() && spec.segment.is_none());
        self.specs.first()?.turn.filter(|_| can_pause).map(|turn| *turn)
    }

    /// Charges a trial with the time since the last charge.
    pub fn charge(&mut self, place: usize) {
        let now = Instant::now();
        self.took[place] += now - std::mem::replace(&mut self.charged_until, now);
    }

    /// A trial that has no measurement.
    pub fn unmeasured(&self, place: usize, outcome: TrialOutcome) -> Trial {
        Trial::new(self.specs[place].clone(), outcome, Span::default())
    }

    /// All the trials. Those that have not ended were `lost`.
    pub fn finish(mut self, lost: &str) -> Vec<Trial> {
        let unended = self.trials.iter().position(Option::is_none);
        unended.or(self.specs.len().checked_sub(1)).into_iter().for_each(|place| self.charge(place));
        let trials = std::mem::take(&mut self.trials);
        let whole = |(place, trial): (usize, Option<Trial>)| {
            let trial = trial.unwrap_or_else(|| self.unmeasured(place, TrialOutcome::Lost(ServerFailure::new(lost))));
            Trial { took: Span(self.took[place]), ..trial }
        };
        trials.into_iter().enumerate().map(whole).collect()
    }

    pub fn run_whole(&mut self, place: usize, active: &mut ActiveDeployment) -> Result<(), AgentError> {
        let spec = &self.specs[place];
        let results = self.prepare(place, active).and_then(|mut prepared| {
            let results = prepared.run_whole(spec, self.interrupted, self.on_reading)?;
            active.is_backlogged = prepared.has_timeout;
            Ok(results)
        });
        self.end(place, active, results)
    }

    /// Gives each side turns of this `length`, in a random order in each cycle, until it has had its warm-up and its
    /// duration.
    pub fn run_interleaved(
        &mut self,
        sides: Vec<(usize, &mut ActiveDeployment)>,
        length: Duration,
    ) -> Result<(), AgentError> {
        let (specs, mut running) = (self.specs, Vec::new());
        let Some(first) = specs.first() else { return Ok(()) };
        for (place, active) in sides {
            match self.prepare(place, active) {
                Ok(prepared) => running.push(Side { place, active, prepared, takes_turns: true }),
                Err(abort) => self.end(place, active, Err(abort))?,
            }
            self.charge(place);
        }
        let (mut random, mut is_measuring) = (LoadShare::WHOLE.random(!first.seed), false);
        for turn in Turn::split(first, length) {
            if turn.warmup.is_zero() && !std::mem::replace(&mut is_measuring, true) {
                self.count_cpu_time(&running)?;
                running.iter_mut().for_each(|side| side.takes_turns = self.trials[side.place].is_none());
            }
            running.shuffle(&mut random);
            running.iter_mut().filter(|side| side.takes_turns).try_for_each(|side| self.run_turn(side, turn))?;
        }
        for side in running {
            if self.trials[side.place].is_none() {
                let results = side.prepared.finish_turns(self.interrupted);
                side.active.is_backlogged = side.prepared.has_timeout;
                self.end(side.place, side.active, results)?;
            }
        }
        Ok(())
    }

    fn count_cpu_time(&self, sides: &[Side]) -> Result<(), AgentError> {
        let slots = Vec::from_iter(sides.iter().map(|side| side.active.slot));
        let used = self.cluster.servers_in_use();
        call_all::<()>(used.map(|host| (&host.client, AgentCommand::Count(slots.clone()))), self.interrupted).map(drop)
    }

    fn run_turn(&mut self, side: &mut Side, turn: Turn) -> Result<(), AgentError> {
        match self.cluster.activate(side.prepared.slot, self.interrupted)? {
            // A server that has frozen would otherwise take a whole timeout for each of its turns.
            Ok(()) => side.takes_turns = !side.prepared.run_turn(turn, self.interrupted)?,
            Err(crash) => {
                side.takes_turns = false;
                self.end(side.place, side.active, Err(TrialAbort::Crash(crash)))?;
            }
        }
        self.charge(side.place);
        Ok(())
    }

    fn prepare(&mut self, place: usize, active: &mut ActiveDeployment) -> Result<PreparedTrial<'a>, TrialAbort> {
        let (cluster, interrupted, spec) = (self.cluster, self.interrupted, &self.specs[place]);
        let (slot, preparations) = (active.slot, Turn::preparations(spec, &active.setup.workload));
        let activate = || cluster.activate(slot, interrupted)?.map_err(TrialAbort::Crash);
        // A drain or a preparation may take longer than a rival's own watchdogs allow its workers to be suspended.
        let resumes_rivals = self.has_rivals && (active.is_backlogged || !preparations.is_empty());
        if resumes_rivals {
            cluster.resume_all(interrupted)?;
        } else if self.has_rivals {
            activate()?;
        }
        cluster.set_target(active, interrupted)?;
        // Wait until a new request succeeds, behind those that the last trial abandoned.
        let probe = TrialSpec::new(TrialPurpose::Probe, Load::OneOfEach, Span::default(), Span(DRAIN_TIMEOUT), 0);
        let began = Instant::now();
        while active.is_backlogged && began.elapsed() < DRAIN_TIMEOUT {
            let mut prepared = cluster.prepare(active, &probe, interrupted)?;
            prepared.run_whole(&probe, interrupted, &drop)?;
            active.is_backlogged = prepared.has_timeout;
        }
        // Set now, since an aborted trial leaves its requests behind too.
        active.is_backlogged = true;
        let mut prepared = cluster.prepare(active, spec, interrupted)?;
        let began = Instant::now();
        for turn in preparations {
            prepared.run_turn(turn, interrupted)?;
            self.fast_forwards[place] = Some(began.elapsed());
        }
        if resumes_rivals {
            activate()?;
        }
        Ok(prepared)
    }

    /// Records how a trial has ended.
    fn end(
        &mut self,
        place: usize,
        active: &mut ActiveDeployment,
        results: Result<HostResults, TrialAbort>,
    ) -> Result<(), AgentError> {
        let trial = match results {
            Ok(results) => self.cluster.merge(&active.setup, &self.specs[place], results),
            Err(TrialAbort::Crash(crash)) => {
                self.stop_agents();
                active.is_backlogged = false;
                self.unmeasured(place, TrialOutcome::Crashed(crash))
            }
            Err(TrialAbort::Agent(error)) => return Err(error),
        };
        let has_connect_failures =
            trial.measurement().is_some_and(|it| it.faults.keys().any(|fault| fault.is_connect_failure()));
        if (active.is_backlogged || has_connect_failures)
            && !self.interrupted.load(Ordering::Relaxed)
            && let Some(message) = self.cluster.find_unreachable(active, self.interrupted)?
        {
            return Err(AgentError::Lost { message, is_remote: true });
        }
        let plan = std::mem::take(&mut active.is_new).then(|| active.setup.plan.clone());
        self.trials[place] = Some(Trial { plan, fast_forward: self.fast_forwards[place].map(Span), ..trial });
        self.charge(place);
        Ok(())
    }

    /// Ends each agent's part in a trial that has been aborted.
    pub fn stop_agents(&self) {
        self.cluster.hosts().for_each(|host| host.client.stop(LoadSummary::default()));
    }
}

/// One of the interleaved trials.
struct Side<'a, 'b> {
    place: usize,
    active: &'b mut ActiveDeployment,
    prepared: PreparedTrial<'a>,
    /// False after a crash, and for the rest of the warm-up or of the trial after a timeout.
    takes_turns: bool,
}
