//! The lab's end of the connection to one agent.

use std::io::{self, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use corewise_model::answer::Problem;
use serde::Serialize;

use crate::protocol::{self, Report};

/// Dropping it closes the agent's input, and waits until the agent has cleaned up.
pub struct Link {
    agent: Child,
    reports: Receiver<Report>,
}

impl Link {
    pub fn launch(mut command: Command) -> io::Result<Self> {
        // In a group of its own it is out of reach of Ctrl-C, and of a kill of the command's whole group.
        let mut agent = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn()?;
        let mut output = BufReader::new(agent.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let (sender, reports) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            while let Ok(Some(report)) = protocol::receive(&mut output) {
                drop(sender.send(report));
            }
        })?;
        Ok(Self { agent, reports })
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        protocol::send(self.agent.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?, message)
    }

    pub fn receive(&self, patience: Duration) -> Result<Report, RecvTimeoutError> {
        self.reports.recv_timeout(patience)
    }

    pub fn close(mut self) -> Ending {
        let status = self.agent.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let end = |report| if let Report::End(cleaned) = report { Some(cleaned) } else { None };
        Ending { status, cleaned: self.reports.iter().find_map(end) }
    }
}

/// How an agent ended.
pub struct Ending {
    pub status: String,
    /// Its last report, if it lived to send that and it was not yet received.
    pub cleaned: Option<Result<(), Problem>>,
}

impl Drop for Link {
    fn drop(&mut self) {
        // Waiting closes its input first.
        drop(self.agent.wait());
    }
}
