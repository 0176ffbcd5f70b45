//! The lab that runs real trials, through an agent on this host.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::trial::{Mishap, Outcome, Trial, TrialSpec};
use corewise_model::units::Span;
use corewise_question::Lab;
use tempfile::TempDir;

use crate::link::Link;
use crate::protocol::{Greeting, Setup, Started, VERSION};

/// How often a wait for the agent looks for an interruption.
const GLANCE: Duration = Duration::from_millis(100);

/// Dropping it stops the stack.
pub struct RealLab {
    program: PathBuf,
    setup: Setup,
    interrupted: Arc<AtomicBool>,
    /// The agent goes before its folder does.
    agent: Option<(Link, TempDir)>,
    started: Option<Started>,
}

impl RealLab {
    /// `program` is the corewise to run as the agent. Nothing starts before the first trial.
    pub fn new(program: PathBuf, setup: Setup, interrupted: Arc<AtomicBool>) -> Self {
        Self { program, setup, interrupted, agent: None, started: None }
    }

    /// What the stack was started with, if the last trial started it.
    pub fn take_started(&mut self) -> Option<Started> {
        self.started.take()
    }

    fn launch(&self) -> io::Result<(Link, TempDir)> {
        let scratch = tempfile::Builder::new().prefix("corewise-").tempdir()?;
        let mut command = Command::new(&self.program);
        command.arg("agent");
        let mut link = Link::launch(command)?;
        link.send(&Greeting { protocol: VERSION, setup: self.setup.clone(), scratch: scratch.path().to_owned() })?;
        Ok((link, scratch))
    }
}

impl Lab for RealLab {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, Problem> {
        let began = Instant::now();
        let agent = self.agent.take().map_or_else(|| self.launch(), Ok);
        let (mut link, scratch) =
            agent.map_err(|error| ProblemCode::Internal.because(format!("cannot start the agent: {error}")))?;
        // Should the agent be gone, the wait below finds that out.
        drop(link.send(spec));
        loop {
            if self.interrupted.load(Ordering::Relaxed) {
                drop(link);
                return Err(ProblemCode::Interrupted.because("interrupted"));
            }
            match link.receive(GLANCE) {
                Err(RecvTimeoutError::Timeout) => {}
                Ok(report) => {
                    (self.agent, self.started) = (Some((link, scratch)), report.started);
                    return report.trial;
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let lost = Mishap { message: format!("the agent ended ({})", link.close()), output: String::new() };
                    corewise_stack::remove_data_folders(scratch.path());
                    let took = Span(began.elapsed());
                    return Ok(Trial { spec: spec.clone(), outcome: Outcome::Lost(lost), took, doubts: Vec::new() });
                }
            }
        }
    }
}
