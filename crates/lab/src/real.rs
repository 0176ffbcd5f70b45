//! The lab that runs real trials, through the agents of a cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corewise_model::deployment::Deployment;
use corewise_model::failure::ServerFailure;
use corewise_model::load::Load;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::Span;

use crate::client::AgentError;
use crate::cluster::Cluster;
use crate::deploy::ActiveDeployment;
use crate::protocol::StackMetadata;
use crate::setup::DeploymentSetup;
use crate::trial::TrialAbort;

/// The longest wait for a server to finish the requests that timed out.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct RealLab<'a> {
    cluster: &'a Cluster,
    interrupted: Arc<AtomicBool>,
    active: Option<ActiveDeployment>,
    started: Option<StackMetadata>,
    /// Whether any agent was allowed to change its host.
    has_tuned: bool,
    /// Whether the last trial was lost because a remote host failed.
    has_lost_host: bool,
}

impl<'a> RealLab<'a> {
    pub fn new(cluster: &'a Cluster, interrupted: Arc<AtomicBool>) -> Self {
        Self { cluster, interrupted, active: None, started: None, has_tuned: false, has_lost_host: false }
    }

    /// What the stack was started with, if the last trial started it.
    pub fn take_started(&mut self) -> Option<StackMetadata> {
        self.started.take()
    }

    /// Stops the stack and waits until the hosts are restored. Returns the run's error: a setting that is left changed,
    /// or else `error`.
    pub fn finish(&mut self, error: Option<CommandError>) -> Option<CommandError> {
        // A question knows only that trials were lost.
        let blamed = |error: CommandError| match error.code {
            ErrorCode::Internal if self.has_lost_host => CommandError { code: ErrorCode::HostFailed, ..error },
            _ => error,
        };
        self.cluster.finish(self.has_tuned).err().or(error.map(blamed))
    }

    /// Reconnects to lost hosts, and tells whether `deployment` has to be started before its next trial.
    pub fn needs_setup(&mut self, deployment: &Deployment) -> Result<bool, CommandError> {
        self.has_lost_host = false;
        self.cluster.reconnect(&self.interrupted)?;
        let is_up =
            self.cluster.servers.iter().all(|host| host.client.deployment.borrow().as_ref() == Some(deployment));
        Ok(self.active.is_none() || !is_up)
    }

    /// Runs one trial. If [`needs_setup`](Self::needs_setup), `setup` is the deployment to start first, or the reason
    /// why there can be none.
    pub fn run(
        &mut self,
        spec: &TrialSpec,
        setup: Option<Result<DeploymentSetup, CommandError>>,
    ) -> Result<Trial, CommandError> {
        let began = Instant::now();
        let trial = match self.attempt(spec, setup) {
            Ok(trial) => trial,
            Err(AgentError::Command(error)) => return Err(error),
            Err(AgentError::Lost { message, is_remote }) => {
                self.has_lost_host = is_remote;
                Trial::new(spec.clone(), TrialOutcome::Lost(ServerFailure::new(message)), Span::default())
            }
        };
        if let TrialOutcome::Crashed(_) = trial.outcome {
            self.active = None;
        }
        Ok(Trial { took: Span(began.elapsed()), ..trial })
    }

    fn attempt(
        &mut self,
        spec: &TrialSpec,
        setup: Option<Result<DeploymentSetup, CommandError>>,
    ) -> Result<Trial, AgentError> {
        let (cluster, interrupted) = (self.cluster, &*self.interrupted);
        let ended = |outcome| Ok(Trial::new(spec.clone(), outcome, Span::default()));
        let (active, plan) = match (&mut self.active, setup) {
            (Some(active), None) => (active, None),
            (None, None) => return Err(ErrorCode::Internal.with_message("no deployment has been started").into()),
            (old, Some(setup)) => {
                let setup = match setup {
                    Ok(setup) => setup,
                    Err(CommandError { code: ErrorCode::HostFailed, message }) => {
                        return Err(AgentError::Lost { message, is_remote: true });
                    }
                    // A question may propose an impossible deployment, and continues without it.
                    Err(error) => return ended(TrialOutcome::FailedToStart(ServerFailure::new(error))),
                };
                self.has_tuned |= setup.host_settings.is_some();
                let plan = Some(setup.plan.clone());
                match cluster.deploy(&spec.deployment, setup, interrupted)? {
                    Ok((active, started)) => {
                        self.started = started;
                        (old.insert(active), plan)
                    }
                    Err(failure) => {
                        return ended(TrialOutcome::FailedToStart(failure)).map(|trial| Trial { plan, ..trial });
                    }
                }
            }
        };
        cluster.set_target(active, interrupted)?;
        let trial = match drain_and_measure(cluster, active, spec, interrupted) {
            Ok(trial) => trial,
            Err(TrialAbort::Crash(crash)) => Trial::new(spec.clone(), TrialOutcome::Crashed(crash), Span::default()),
            Err(TrialAbort::Agent(error)) => return Err(error),
        };
        active.is_backlogged = times_out(&trial);
        let has_connect_failures =
            trial.measurement().is_some_and(|it| it.faults.keys().any(|fault| fault.is_connect_failure()));
        if (active.is_backlogged || has_connect_failures)
            && !interrupted.load(Ordering::Relaxed)
            && let Some(message) = cluster.find_unreachable(active, interrupted)?
        {
            return Err(AgentError::Lost { message, is_remote: true });
        }
        Ok(Trial { plan, ..trial })
    }
}

fn drain_and_measure(
    cluster: &Cluster,
    active: &mut ActiveDeployment,
    spec: &TrialSpec,
    interrupted: &AtomicBool,
) -> Result<Trial, TrialAbort> {
    let measure = |active: &ActiveDeployment, spec: &TrialSpec| {
        let stop_all = |_: &TrialAbort| cluster.hosts().for_each(|host| host.client.stop(false));
        let results = cluster.run_trial(active, spec, interrupted).inspect_err(stop_all)?;
        Ok::<_, TrialAbort>(cluster.merge(&active.setup, spec, results))
    };
    // Wait until a new request succeeds, behind those that the last trial abandoned.
    let probe = TrialSpec::new(TrialPurpose::Probe, Load::OneOfEach, Span::default(), Span(DRAIN_TIMEOUT), 0);
    let began = Instant::now();
    while active.is_backlogged && began.elapsed() < DRAIN_TIMEOUT {
        active.is_backlogged = times_out(&measure(active, &probe)?);
    }
    // Set now, since an aborted trial leaves its requests behind too.
    active.is_backlogged = true;
    measure(active, spec)
}

fn times_out(trial: &Trial) -> bool {
    trial.measurement().is_some_and(|it| it.observed(None).timed_out.count() > 0)
}
