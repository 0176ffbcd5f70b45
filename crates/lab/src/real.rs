//! The lab that runs real trials, through the agents of a cluster. It keeps the deployments of each round running.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use corewise_model::deployment::Deployment;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::trial::{Instrument, Trial, TrialOutcome, TrialPurpose, TrialSpec};

use crate::client::AgentError;
use crate::cluster::Cluster;
use crate::deploy::ActiveDeployment;
use crate::protocol::{ServerResult, Slot, StackMetadata};
use crate::round::Round;
use crate::setup::DeploymentSetup;
use crate::trial::OnReading;

/// Gives the setup of a deployment that is to be started, or the reason why there can be none.
pub type SetupFor<'a> = &'a dyn Fn(&Deployment) -> Result<DeploymentSetup, CommandError>;

pub struct RealLab<'a> {
    cluster: &'a Cluster,
    interrupted: Arc<AtomicBool>,
    active: Vec<ActiveDeployment>,
    last_slot: Slot,
    /// The last start with the profiler's options. That server runs inspections only, so that they affect no capacity.
    profiled_slot: Option<Slot>,
    started: Vec<(Deployment, StackMetadata)>,
    /// The deployments that have failed to start with no other running.
    fails_alone: BTreeSet<Deployment>,
    /// When the last round ended. The time between two rounds counts for the second.
    idle_since: Instant,
    /// Whether any agent was allowed to change its host.
    has_tuned: bool,
    /// Whether the last round was lost because a remote host failed.
    has_lost_host: bool,
}

impl<'a> RealLab<'a> {
    pub fn new(cluster: &'a Cluster, interrupted: Arc<AtomicBool>) -> Self {
        let (active, last_slot, started, fails_alone, has_tuned, has_lost_host) = Default::default();
        let idle_since = Instant::now();
        Self {
            cluster,
            interrupted,
            active,
            last_slot,
            profiled_slot: None,
            started,
            fails_alone,
            idle_since,
            has_tuned,
            has_lost_host,
        }
    }

    /// What each stack that has been started since the last call was started with.
    pub fn take_started(&mut self) -> Vec<(Deployment, StackMetadata)> {
        std::mem::take(&mut self.started)
    }

    /// Stops the stacks and waits until the hosts are restored. Returns the run's error: a setting that is left changed,
    /// or else `error`.
    pub fn finish(&mut self, error: Option<CommandError>) -> Option<CommandError> {
        // A question knows only that trials were lost.
        let blamed = |error: CommandError| match error.code {
            ErrorCode::Internal if self.has_lost_host => CommandError { code: ErrorCode::HostFailed, ..error },
            _ => error,
        };
        self.cluster.finish(self.has_tuned).err().or(error.map(blamed))
    }

    /// Runs a trial on each of some deployments, which are kept running together. Any others are stopped.
    pub fn run(
        &mut self,
        specs: &[TrialSpec],
        setup_for: SetupFor,
        on_reading: OnReading,
    ) -> Result<Vec<Trial>, CommandError> {
        self.has_lost_host = false;
        let (cluster, interrupted) = (self.cluster, self.interrupted.clone());
        cluster.reconnect(&interrupted)?;
        let mut round = Round::new(cluster, &interrupted, specs, self.idle_since);
        round.on_reading = on_reading;
        let lost = match self.attempt(&mut round, setup_for).inspect_err(|_| round.stop_agents()) {
            Ok(()) => "the round has two trials of one deployment".to_owned(),
            Err(AgentError::Command(error)) => return Err(error),
            Err(AgentError::Lost { message, is_remote }) => {
                self.has_lost_host = is_remote;
                message
            }
        };
        let trials = round.finish(&lost);
        self.idle_since = Instant::now();
        for crashed in trials.iter().filter(|trial| matches!(trial.outcome, TrialOutcome::Crashed(_))) {
            self.active.retain(|active| active.deployment != crashed.spec.deployment);
        }
        Ok(trials)
    }

    fn attempt(&mut self, round: &mut Round, setup_for: SetupFor) -> Result<(), AgentError> {
        let (cluster, specs) = (self.cluster, round.specs);
        let place_of = |active: &ActiveDeployment| specs.iter().position(|spec| spec.deployment == active.deployment);
        let profiled_slot = self.profiled_slot;
        let may_run = |active: &ActiveDeployment, spec: &TrialSpec| {
            !spec.restart && (spec.purpose == TrialPurpose::Inspect || Some(active.slot) != profiled_slot)
        };
        self.retain(|it| place_of(it).is_some_and(|place| may_run(it, &specs[place])) && cluster.is_up(it))?;
        if let Some(conflict) = self.start_all(round, setup_for)? {
            return self.run_apart(round, setup_for, conflict);
        }
        round.has_rivals = self.active.len() > 1;
        let mut sides = Vec::from_iter(self.active.iter_mut().filter_map(|active| Some((place_of(active)?, active))));
        sides.sort_by_key(|side| side.0);
        match round.turn() {
            Some(length) => round.run_interleaved(sides, length),
            None => sides.into_iter().try_for_each(|(place, active)| round.run_whole(place, active)),
        }
    }

    /// Stops the deployments that are not to be kept, and what is left of those that crashed or failed to start.
    fn retain(&mut self, keep: impl Fn(&ActiveDeployment) -> bool) -> Result<(), AgentError> {
        self.active.retain(keep);
        self.cluster.retain(&self.active.iter().map(|active| active.slot).collect(), &self.interrupted)
    }

    /// Starts the round's deployments that are not running. If they cannot run together, it returns the reason.
    fn start_all(&mut self, round: &mut Round, setup_for: SetupFor) -> Result<Option<&'static str>, AgentError> {
        let specs = round.specs;
        let is_running =
            |lab: &Self, place: usize| lab.active.iter().any(|it| it.deployment == specs[place].deployment);
        while let Some(place) = (0..specs.len()).find(|&it| round.trials[it].is_none() && !is_running(self, it)) {
            let Some(setup) = set_up(round, place, setup_for)? else { continue };
            if let Some(conflict) = self.active.iter().find_map(|active| active.setup.conflict_with(&setup)) {
                return Ok(Some(conflict));
            }
            let may_start_alone = !self.active.is_empty() && !self.fails_alone.contains(&specs[place].deployment);
            let spare = may_start_alone.then(|| setup.clone());
            if let (false, Some(setup)) = (self.start(round, place, setup)?, spare) {
                round.trials[place] = None;
                self.retain(|_| false)?;
                if self.start(round, place, setup)? {
                    return Ok(Some("one of them starts alone, but not beside another"));
                }
            }
        }
        Ok(None)
    }

    /// Starts a deployment, and returns whether it runs. If not, that is its trial's outcome.
    fn start(&mut self, round: &mut Round, place: usize, setup: DeploymentSetup) -> Result<bool, AgentError> {
        let (deployment, plan) = (&round.specs[place].deployment, Some(setup.plan.clone()));
        self.has_tuned |= setup.host_settings.is_some();
        match self.deploy(&round.specs[place], setup)? {
            Ok((active, started)) => {
                self.started.extend(started.map(|started| (deployment.clone(), started)));
                self.active.push(active);
            }
            Err(failure) => {
                self.fails_alone.extend(self.active.is_empty().then(|| deployment.clone()));
                round.trials[place] =
                    Some(Trial { plan, ..round.unmeasured(place, TrialOutcome::FailedToStart(failure)) });
                self.retain(|_| true)?;
            }
        }
        round.charge(place);
        Ok(round.trials[place].is_none())
    }

    /// A restart for the profiler adds the options that it needs, unless the server does not start with them.
    fn deploy(
        &mut self,
        spec: &TrialSpec,
        setup: DeploymentSetup,
    ) -> Result<ServerResult<(ActiveDeployment, Option<StackMetadata>)>, AgentError> {
        if spec.restart && spec.instrument == Some(Instrument::Profiler) {
            self.last_slot += 1;
            self.profiled_slot = Some(self.last_slot);
            let setup = setup.clone().with_profiling_options();
            match self.cluster.deploy(self.last_slot, &spec.deployment, setup, &self.interrupted)? {
                Ok(started) => return Ok(Ok(started)),
                Err(_) => self.retain(|_| true)?,
            }
        }
        self.last_slot += 1;
        self.cluster.deploy(self.last_slot, &spec.deployment, setup, &self.interrupted)
    }

    /// Runs the round's trials one after the other, each with only its own deployment running.
    fn run_apart(&mut self, round: &mut Round, setup_for: SetupFor, reason: &str) -> Result<(), AgentError> {
        for (place, spec) in round.specs.iter().enumerate() {
            if round.trials[place].is_none() {
                self.retain(|active| active.deployment == spec.deployment && active.is_new)?;
                if self.active.is_empty()
                    && let Some(setup) = set_up(round, place, setup_for)?
                {
                    self.start(round, place, setup)?;
                }
                self.active.iter_mut().try_for_each(|active| round.run_whole(place, active))?;
            }
            round.trials[place].iter_mut().for_each(|trial| trial.doubts.push(Doubt::not_interleaved(reason)));
        }
        Ok(())
    }
}

/// The setup of a trial's deployment. If there can be none, that is the trial's outcome.
fn set_up(round: &mut Round, place: usize, setup_for: SetupFor) -> Result<Option<DeploymentSetup>, AgentError> {
    let setup = setup_for(&round.specs[place].deployment);
    round.charge(place);
    match setup {
        Ok(setup) => Ok(Some(setup)),
        Err(CommandError { code: ErrorCode::HostFailed, message }) => {
            Err(AgentError::Lost { message, is_remote: true })
        }
        // A question may propose an impossible deployment, and continues without it.
        Err(error) => {
            round.trials[place] = Some(round.unmeasured(place, TrialOutcome::FailedToStart(ServerFailure::new(error))));
            Ok(None)
        }
    }
}
