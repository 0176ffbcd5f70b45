//! The lab that runs real trials, through the agents of a cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::deployment::Deployment;
use corewise_model::trial::{Load, Mishap, Outcome, Purpose, Trial, TrialSpec};
use corewise_model::units::Span;

use crate::cluster::Cluster;
use crate::line::Trouble;
use crate::protocol::Started;
use crate::setup::Setup;
use crate::staging::Stage;
use crate::trial::Upset;

/// The longest wait for a server to work off requests that timed out.
const DRAIN_PATIENCE: Duration = Duration::from_secs(60);

pub struct RealLab<'a> {
    cluster: &'a Cluster,
    interrupted: Arc<AtomicBool>,
    stage: Option<Stage>,
    started: Option<Started>,
    /// Whether an agent was let change its host.
    has_tuned: bool,
    /// Whether the last trial was lost to another host.
    has_lost_host: bool,
}

impl<'a> RealLab<'a> {
    pub fn new(cluster: &'a Cluster, interrupted: Arc<AtomicBool>) -> Self {
        Self { cluster, interrupted, stage: None, started: None, has_tuned: false, has_lost_host: false }
    }

    /// What the stack was started with, if the last trial started it.
    pub fn take_started(&mut self) -> Option<Started> {
        self.started.take()
    }

    /// Stops the stack and waits until the hosts are restored. Gives what went wrong with the run: a setting that is left
    /// changed, or else the `problem` of its answer.
    pub fn finish(&mut self, problem: Option<Problem>) -> Option<Problem> {
        // A question knows only that trials were lost.
        let blamed = |problem: Problem| match problem.code {
            ProblemCode::Internal if self.has_lost_host => Problem { code: ProblemCode::HostFailed, ..problem },
            _ => problem,
        };
        self.cluster.finish(self.has_tuned).err().or(problem.map(blamed))
    }

    /// Reconnects to lost hosts, and tells whether `deployment` has to be started before its next trial.
    pub fn needs_setup(&mut self, deployment: &Deployment) -> Result<bool, Problem> {
        self.has_lost_host = false;
        self.cluster.reconnect(&self.interrupted)?;
        let is_up = self.cluster.servers.iter().all(|host| host.line.deployment.borrow().as_ref() == Some(deployment));
        Ok(self.stage.is_none() || !is_up)
    }

    /// Runs one trial. If [`needs_setup`](Self::needs_setup), `setup` is the deployment to start first, or the reason
    /// why there can be none.
    pub fn run(&mut self, spec: &TrialSpec, setup: Option<Result<Setup, Problem>>) -> Result<Trial, Problem> {
        let began = Instant::now();
        let trial = match self.attempt(spec, setup) {
            Ok(trial) => trial,
            Err(Trouble::Problem(problem)) => return Err(problem),
            Err(Trouble::Lost { message, is_remote }) => {
                self.has_lost_host = is_remote;
                Trial::new(spec.clone(), Outcome::Lost(Mishap::new(message)), Span::default())
            }
        };
        if let Outcome::Crashed(_) = trial.outcome {
            self.stage = None;
        }
        Ok(Trial { took: Span(began.elapsed()), ..trial })
    }

    fn attempt(&mut self, spec: &TrialSpec, setup: Option<Result<Setup, Problem>>) -> Result<Trial, Trouble> {
        let (cluster, interrupted) = (self.cluster, &*self.interrupted);
        let ended = |outcome| Ok(Trial::new(spec.clone(), outcome, Span::default()));
        let (stage, plan) = match (&mut self.stage, setup) {
            (Some(stage), None) => (stage, None),
            (None, None) => return Err(ProblemCode::Internal.because("no deployment has been started").into()),
            (old, Some(setup)) => {
                let setup = match setup {
                    Ok(setup) => setup,
                    Err(Problem { code: ProblemCode::HostFailed, message }) => {
                        return Err(Trouble::Lost { message, is_remote: true });
                    }
                    // A question may think of a deployment that cannot be, and goes on without it.
                    Err(problem) => return ended(Outcome::FailedToStart(Mishap::new(problem))),
                };
                self.has_tuned |= setup.host.is_some();
                let plan = Some(setup.plan.clone());
                match cluster.stage(&spec.deployment, setup, interrupted)? {
                    Ok((stage, started)) => {
                        self.started = started;
                        (old.insert(stage), plan)
                    }
                    Err(mishap) => return ended(Outcome::FailedToStart(mishap)).map(|trial| Trial { plan, ..trial }),
                }
            }
        };
        cluster.aim(stage, interrupted)?;
        let trial = match drain_and_measure(cluster, stage, spec, interrupted) {
            Ok(trial) => trial,
            Err(Upset::Crash(crash)) => Trial::new(spec.clone(), Outcome::Crashed(crash), Span::default()),
            Err(Upset::Trouble(trouble)) => return Err(trouble),
        };
        stage.is_backlogged = times_out(&trial);
        let is_unanswered =
            trial.measurement().is_some_and(|it| it.faults.keys().any(|fault| fault.never_got_through()));
        if (stage.is_backlogged || is_unanswered)
            && !interrupted.load(Ordering::Relaxed)
            && let Some(message) = cluster.cut_off(stage, interrupted)?
        {
            return Err(Trouble::Lost { message, is_remote: true });
        }
        Ok(Trial { plan, ..trial })
    }
}

fn drain_and_measure(
    cluster: &Cluster,
    stage: &mut Stage,
    spec: &TrialSpec,
    interrupted: &AtomicBool,
) -> Result<Trial, Upset> {
    let measure = |stage: &Stage, spec: &TrialSpec| {
        Ok::<_, Upset>(cluster.merge(&stage.setup, spec, cluster.measure(stage, spec, interrupted)?))
    };
    // It waits until a new request gets through, behind those that the last trial gave up on.
    let probe = TrialSpec::new(Purpose::Probe, Load::OneOfEach, Span::default(), Span(DRAIN_PATIENCE), 0);
    let began = Instant::now();
    while stage.is_backlogged && began.elapsed() < DRAIN_PATIENCE {
        stage.is_backlogged = times_out(&measure(stage, &probe)?);
    }
    // A trial that is cut short leaves its requests behind too.
    stage.is_backlogged = true;
    measure(stage, spec)
}

fn times_out(trial: &Trial) -> bool {
    trial.measurement().is_some_and(|it| it.observed(None).timed_out.count() > 0)
}
