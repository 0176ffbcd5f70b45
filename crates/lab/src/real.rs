//! The lab that runs real trials, through the agents of a cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::deployment::Deployment;
use corewise_model::trial::{Load, Mishap, Outcome, Purpose, Trial, TrialSpec};
use corewise_model::units::Span;
use corewise_question::Lab;

use crate::cluster::Cluster;
use crate::line::Trouble;
use crate::protocol::Started;
use crate::setup::Setup;
use crate::staging::Stage;
use crate::trial::Upset;

/// The longest wait for a server to work off requests that timed out.
const DRAIN_PATIENCE: Duration = Duration::from_secs(60);

pub struct RealLab<'a, F> {
    cluster: &'a Cluster,
    set_up: F,
    interrupted: Arc<AtomicBool>,
    stage: Option<Stage>,
    started: Option<Started>,
    /// Whether an agent was let change its host.
    has_tuned: bool,
    /// Whether the last trial was lost to another host.
    has_lost_host: bool,
}

impl<'a, F: Fn(&Deployment) -> Result<Setup, Problem>> RealLab<'a, F> {
    pub fn new(cluster: &'a Cluster, set_up: F, interrupted: Arc<AtomicBool>) -> Self {
        Self { cluster, set_up, interrupted, stage: None, started: None, has_tuned: false, has_lost_host: false }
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

    fn attempt(&mut self, spec: &TrialSpec) -> Result<Trial, Trouble> {
        let (cluster, interrupted) = (self.cluster, &*self.interrupted);
        let ended = |outcome| Ok(Trial::new(spec.clone(), outcome, Span::default()));
        cluster.reconnect(interrupted)?;
        let is_up = cluster.servers.iter().all(|host| host.line.deployment.borrow().as_ref() == Some(&spec.deployment));
        let (stage, plan) = match &mut self.stage {
            Some(stage) if is_up => (stage, None),
            old => {
                let setup = match (self.set_up)(&spec.deployment) {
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

impl<F: Fn(&Deployment) -> Result<Setup, Problem>> Lab for RealLab<'_, F> {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, Problem> {
        let began = Instant::now();
        self.has_lost_host = false;
        let trial = match self.attempt(spec) {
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
}
