//! The lab that runs real trials, through an agent on this host.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::deployment::Deployment;
use corewise_model::trial::{Mishap, Outcome, Trial, TrialSpec};
use corewise_model::units::Span;
use corewise_question::Lab;
use tempfile::TempDir;

use crate::link::{Ending, Link};
use crate::protocol::{Greeting, Order, Report, Setup, Started, VERSION};

/// How often a wait for the agent looks for an interruption.
const GLANCE: Duration = Duration::from_millis(100);

/// Dropping it stops the stack.
pub struct RealLab<F> {
    program: PathBuf,
    set_up: F,
    /// What the agent was last told to run.
    deployment: Option<Deployment>,
    interrupted: Arc<AtomicBool>,
    /// The agent goes before its folder does.
    agent: Option<(Link, TempDir)>,
    started: Option<Started>,
    /// Whether an agent was let change the host, and none has yet said what became of that.
    tunes_host: bool,
}

impl<F: Fn(&Deployment) -> Result<Setup, Problem>> RealLab<F> {
    /// `program` is the corewise to run as the agent. Nothing starts before the first trial.
    pub fn new(program: PathBuf, set_up: F, interrupted: Arc<AtomicBool>) -> Self {
        Self { program, set_up, deployment: None, interrupted, agent: None, started: None, tunes_host: false }
    }

    /// What the stack was started with, if the last trial started it.
    pub fn take_started(&mut self) -> Option<Started> {
        self.started.take()
    }

    /// Stops the stack and waits until the host is restored. It fails if a setting is left changed.
    pub fn finish(&mut self) -> Result<(), Problem> {
        let cleaned = self.agent.take().and_then(|(link, _scratch)| link.close().cleaned);
        if !self.tunes_host {
            return Ok(());
        }
        // An agent that was killed has left its journal, which a new one plays as it starts.
        let cleaned = cleaned.unwrap_or_else(|| {
            let (link, _scratch) = self.launch().map_err(unlaunched)?;
            let Ending { status, cleaned } = link.close();
            let message = format!("the agent ended ({status}) before it restored this host; run corewise host restore");
            cleaned.unwrap_or(Err(ProblemCode::Internal.because(message)))
        });
        self.tunes_host = false;
        // Should another run have taken the lock since, it has restored the host.
        cleaned.or_else(|problem| if problem.code == ProblemCode::Internal { Err(problem) } else { Ok(()) })
    }

    fn launch(&self) -> io::Result<(Link, TempDir)> {
        let scratch = tempfile::Builder::new().prefix("corewise-").tempdir()?;
        let mut command = Command::new(&self.program);
        command.arg("agent");
        let mut link = Link::launch(command)?;
        link.send(&Greeting { protocol: VERSION, scratch: scratch.path().to_owned(), tunes_host: self.tunes_host })?;
        Ok((link, scratch))
    }
}

fn unlaunched(error: io::Error) -> Problem {
    ProblemCode::Internal.because(format!("cannot start the agent: {error}"))
}

impl<F: Fn(&Deployment) -> Result<Setup, Problem>> Lab for RealLab<F> {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, Problem> {
        let began = Instant::now();
        let is_new = self.agent.is_none() || self.deployment.as_ref() != Some(&spec.deployment);
        let setup = match is_new.then(|| (self.set_up)(&spec.deployment)).transpose() {
            Ok(setup) => setup,
            // A question may think of a deployment that cannot be, and goes on without it.
            Err(Problem { message, .. }) => {
                let refused = Outcome::FailedToStart(Mishap { message, output: String::new() });
                return Ok(Trial::new(spec.clone(), refused, Span(began.elapsed())));
            }
        };
        let plan = setup.as_ref().map(|setup| setup.plan.clone());
        self.deployment = Some(spec.deployment.clone());
        self.tunes_host |= setup.as_ref().is_some_and(|setup| setup.host.is_some());
        let (mut link, scratch) = self.agent.take().map_or_else(|| self.launch(), Ok).map_err(unlaunched)?;
        // Should the agent be gone, the wait below finds that out.
        drop(link.send(&Order { setup, spec: spec.clone() }));
        loop {
            if self.interrupted.load(Ordering::Relaxed) {
                self.agent = Some((link, scratch));
                return Err(ProblemCode::Interrupted.because("interrupted"));
            }
            match link.receive(GLANCE) {
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Report::Trial(trial, started)) => {
                    (self.agent, self.started) = (Some((link, scratch)), started);
                    return trial.map(|trial| Trial { plan, took: Span(began.elapsed()), ..trial });
                }
                Ok(Report::End(Err(problem))) => {
                    self.tunes_host = false;
                    drop(link);
                    return Err(problem);
                }
                Ok(Report::End(Ok(()))) | Err(RecvTimeoutError::Disconnected) => {
                    let how = link.close().status;
                    let lost = Mishap { message: format!("the agent ended ({how})"), output: String::new() };
                    corewise_stack::remove_data_folders(scratch.path());
                    return Ok(Trial::new(spec.clone(), Outcome::Lost(lost), Span(began.elapsed())));
                }
            }
        }
    }
}
