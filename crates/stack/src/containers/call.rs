//! One call of the container engine or the compose program.
//!
//! It does not run under a supervisor. Podman leaves helpers behind, such as its name server, which the user's own
//! containers may come to share.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use corewise_model::failure::ServerFailure;
use rustix::process::{Pid, Signal, kill_process};

use crate::output::last_lines;
use crate::program::{POLL_INTERVAL, ProgramExit};

/// For a call that pulls, builds and starts nothing.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The time between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// Dropping it ends the program.
pub struct Call {
    name: String,
    child: Child,
    /// Files, since a helper that outlives the program would keep a pipe open.
    output: File,
    errors: File,
}

impl Call {
    pub fn start(command: &mut Command) -> Result<Self, ServerFailure> {
        let name = command.get_program().to_string_lossy().into_owned();
        let mut spawn = || -> io::Result<Self> {
            let (output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
            let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?).spawn()?;
            Ok(Self { name: name.clone(), child, output, errors })
        };
        spawn().map_err(|error| ServerFailure::new(format!("cannot run {name}: {error}")))
    }

    /// The standard output of a short call that succeeds.
    pub fn output(command: &mut Command) -> Result<String, ServerFailure> {
        Self::start(command)?.finish(TIMEOUT, || Ok(()))
    }

    /// The last lines that a short call writes to either stream.
    pub fn tail(command: &mut Command) -> String {
        let Ok(mut call) = Self::start(command) else { return String::new() };
        let _ = call.finish(TIMEOUT, || Ok(()));
        call.failure("").output
    }

    /// Waits for the standard output. `meanwhile` is called often, and ends the wait if it fails.
    pub fn finish(
        &mut self,
        limit: Duration,
        mut meanwhile: impl FnMut() -> Result<(), ServerFailure>,
    ) -> Result<String, ServerFailure> {
        let began = Instant::now();
        loop {
            match self.child.try_wait().map_err(ServerFailure::new)? {
                Some(status) if status.success() => return Ok(text(&self.output)),
                Some(status) => return Err(self.failure(&ProgramExit::Failed(status).to_string())),
                None if began.elapsed() > limit => {
                    return Err(self.failure(&format!("had not ended after {} s", limit.as_secs())));
                }
                None => meanwhile()?,
            }
            thread::sleep(POLL_INTERVAL / 4);
        }
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub fn failure(&self, what: &str) -> ServerFailure {
        let output = last_lines(&(text(&self.output) + &text(&self.errors)));
        ServerFailure { message: format!("{} {what}", self.name), output }
    }
}

fn text(mut file: &File) -> String {
    let mut bytes = Vec::new();
    // What cannot be read shows as an empty or unparsable reply.
    let _ = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.has_ended() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            if self.finish(GRACE_PERIOD, || Ok(())).is_err() {
                let _ = self.child.kill().and_then(|()| self.child.wait());
            }
        }
    }
}
