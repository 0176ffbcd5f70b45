//! One started program: its processes, its output, and how it ended.

use std::io;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use corewise_host::process;
use corewise_model::failure::ServerFailure;
use corewise_sys::memory_policy;
use corewise_sys::supervisor::SupervisedProcess;

use crate::launch::{Invocation, ProcessPlacement};
use crate::output::OutputTail;

pub const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Program {
    name: String,
    supervised: SupervisedProcess,
    output: OutputTail,
}

impl Program {
    pub fn start(invocation: &Invocation, place: &ProcessPlacement) -> Result<Self, ServerFailure> {
        let cpus = &place.cpus;
        let spawn = || -> io::Result<Self> {
            let (output, writer) = OutputTail::capture(cpus)?;
            let mut command = Command::new(&invocation.program);
            command.args(&invocation.arguments).envs(&invocation.env);
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
            if !place.nodes.is_empty() {
                memory_policy::bind_at_start(&mut command, &place.nodes);
            }
            Ok(Self { name: invocation.name(), supervised: SupervisedProcess::spawn(command, cpus)?, output })
        };
        spawn().map_err(|error| {
            // The program itself was found a moment ago.
            let hint =
                if error.kind() == io::ErrorKind::NotFound { "; check its #! line, and its line ends" } else { "" };
            ServerFailure::new(format!("cannot run {} on CPU {cpus}: {error}{hint}", invocation.program.display()))
        })
    }

    /// Runs a short program for at most `limit`, and returns its output if it succeeded.
    pub fn run(
        invocation: &Invocation,
        place: &ProcessPlacement,
        limit: Duration,
        cancelled: &AtomicBool,
    ) -> Result<String, ServerFailure> {
        let (mut program, began) = (Self::start(invocation, place)?, Instant::now());
        while program.supervised.status().is_none() && began.elapsed() < limit && !cancelled.load(Ordering::Relaxed) {
            thread::sleep(POLL_INTERVAL / 4);
        }
        match program.supervised.status() {
            Some(status) if status.success() => Ok(program.output.text()),
            Some(status) => Err(program.failure(&ProgramExit::Failed(status).to_string())),
            None => Err(program.failure(&format!("had not ended after {} s", began.elapsed().as_secs()))),
        }
    }

    pub fn supervisor(&self) -> i32 {
        self.supervised.supervisor_pid()
    }

    /// All its processes, each after its parent.
    pub fn pids(&self) -> Vec<i32> {
        process::tree(&process::children(self.supervisor()))
    }

    /// How it ended, if it has. A program that succeeds and leaves processes behind has only daemonised.
    pub fn exit(&mut self) -> Option<ProgramExit> {
        match (self.supervised.is_gone(), self.supervised.status()) {
            (_, Some(status)) if !status.success() => Some(ProgramExit::Failed(status)),
            (true, _) => Some(ProgramExit::Clean),
            (false, _) => None,
        }
    }

    /// A failure that says `what` happened to the program, with its last output.
    pub fn failure(&self, what: &str) -> ServerFailure {
        ServerFailure { message: format!("{} {what}", self.name), output: self.output.text() }
    }
}

pub enum ProgramExit {
    Failed(ExitStatus),
    /// No process is left, although the first one did not fail.
    Clean,
}

impl std::fmt::Display for ProgramExit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Failed(status) => match status.code() {
                Some(code) => write!(out, "exited with status {code}"),
                None => write!(out, "was killed by {}", status.to_string().replace(':', "")),
            },
            Self::Clean => out.write_str("exited"),
        }
    }
}
