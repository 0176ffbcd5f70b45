//! Sends commands to a host's agent and waits for its replies. A lost agent is started again on a new connection.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corewise_model::results::{CommandError, ErrorCode};
use serde::de::DeserializeOwned;

use crate::connection::{AgentConnection, AgentExit, Disconnect, Outgoing};
use crate::folder::positions::RunPositions;
use crate::launch::AgentEndpoint;
use crate::protocol::{AgentCommand, LoadSummary, Slot, Update, internal};
use crate::wire::IDLE_TIMEOUT;

/// How often a wait checks for an interruption, and polls the other agents.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long after timing out an agent has certainly finished cleaning up.
const CLEANUP_TIME: Duration = Duration::from_secs(4);

/// How an agent is started.
pub enum AgentLaunch {
    /// As a child process of this program. The name tells the two agents on one host apart.
    Child(PathBuf, &'static str),
    Remote(AgentEndpoint),
}

/// One agent, started on demand, and the state that it has been sent.
pub struct AgentClient {
    pub name: String,
    /// Declared before `launch`, so that the agent ends before its allocation is released.
    connection: RefCell<Option<AgentConnection>>,
    launch: AgentLaunch,
    positions: RunPositions,
    /// The deployments whose stack or target the agent has.
    pub slots: RefCell<BTreeSet<Slot>>,
    files: RefCell<BTreeSet<PathBuf>>,
    /// Set if the agent ended without cleaning up: the time from which another may take over.
    pub needs_cleanup: Cell<Option<Instant>>,
}

/// Why a trial cannot continue.
pub enum AgentError {
    Lost { message: String, is_remote: bool },
    Command(CommandError),
}

impl From<CommandError> for AgentError {
    fn from(error: CommandError) -> Self {
        Self::Command(error)
    }
}

impl From<AgentError> for CommandError {
    fn from(error: AgentError) -> Self {
        match error {
            AgentError::Lost { message, is_remote: true } => ErrorCode::HostFailed.with_message(message),
            AgentError::Lost { message, .. } => internal(message),
            AgentError::Command(error) => error,
        }
    }
}

impl AgentClient {
    pub fn new(name: String, launch: AgentLaunch, positions: RunPositions) -> Self {
        let (connection, slots, files, needs_cleanup) = Default::default();
        Self { name, connection, launch, positions, slots, files, needs_cleanup }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.launch, AgentLaunch::Remote(_))
    }

    pub fn is_slurm_task(&self) -> bool {
        matches!(&self.launch, AgentLaunch::Remote(endpoint) if endpoint.is_slurm_task())
    }

    pub fn named(&self, message: impl std::fmt::Display) -> String {
        if self.is_remote() { format!("{}: {message}", self.name) } else { message.to_string() }
    }

    pub fn send_command(&self, command: AgentCommand) -> Result<(), CommandError> {
        self.send(Outgoing::Command(command))
    }

    /// Ends its part in a trial, if it has one.
    pub fn stop(&self, load: LoadSummary) {
        if let Some(connection) = &mut *self.connection.borrow_mut() {
            connection.send(Outgoing::Command(AgentCommand::Stop(load)));
        }
    }

    /// Sends a remote agent a copy of a file, unless it already has one.
    pub fn upload(&self, path: &Path) -> Result<(), CommandError> {
        if !self.is_remote() || !self.files.borrow_mut().insert(path.to_owned()) {
            return Ok(());
        }
        let file = File::open(path).map_err(internal)?;
        self.send(Outgoing::File(path.to_owned(), file))
    }

    fn send(&self, outgoing: Outgoing) -> Result<(), CommandError> {
        match &mut *self.connection.borrow_mut() {
            Some(connection) => connection.send(outgoing),
            vacant => vacant.insert(self.connect()?).send(outgoing),
        }
        Ok(())
    }

    fn connect(&self) -> Result<AgentConnection, CommandError> {
        let command = match &self.launch {
            AgentLaunch::Remote(endpoint) => endpoint.agent(),
            AgentLaunch::Child(program, name) => {
                let mut command = Command::new(program);
                command.arg0(name).arg("agent");
                command
            }
        };
        let failed = |error| self.lost(format!("cannot start the agent: {error}")).into();
        AgentConnection::launch(command, self.is_remote(), self.positions.clone()).map_err(failed)
    }

    fn lost(&self, how: impl std::fmt::Display) -> AgentError {
        AgentError::Lost { message: self.named(how), is_remote: self.is_remote() }
    }

    /// The reply to the last command, if it arrives within `timeout`.
    pub fn poll<T: DeserializeOwned>(&self, timeout: Duration) -> Result<Option<T>, AgentError> {
        let reply = self.connection.borrow_mut().as_mut().map_or(Ok(None), |connection| connection.reply(timeout));
        match reply {
            Ok(None) => Ok(None),
            Ok(Some(Ok(value))) => Ok(Some(parse_reply(&value)?)),
            Ok(Some(Err(CommandError { code, message }))) => Err(code.with_message(self.named(message)).into()),
            Err(how) => {
                let AgentExit { status, cleaned } = self.close().unwrap_or_default();
                if how == Disconnect::Silent {
                    self.needs_cleanup.set(Some(Instant::now() + CLEANUP_TIME));
                }
                Err(match (how, cleaned) {
                    (_, Some(Err(CommandError { code, message }))) => code.with_message(self.named(message)).into(),
                    (Disconnect::Silent, _) => {
                        self.lost(format!("the agent was silent for {} s", IDLE_TIMEOUT.as_secs()))
                    }
                    (_, Some(Ok(()))) => self.lost("the agent gave up, on a signal or because it heard nothing"),
                    (Disconnect::Ended, _) => self.lost(format!("the agent ended ({status})")),
                })
            }
        }
    }

    /// Waits for a reply. `on_poll` is called periodically, and its error ends the wait.
    pub fn wait<T: DeserializeOwned, E: From<AgentError>>(
        &self,
        interrupted: &AtomicBool,
        mut on_poll: impl FnMut() -> Result<(), E>,
    ) -> Result<T, E> {
        loop {
            if interrupted.load(Ordering::Relaxed) {
                return Err(AgentError::from(ErrorCode::Interrupted.with_message("interrupted")).into());
            }
            match self.poll(POLL_INTERVAL)? {
                Some(reply) => return Ok(reply),
                None => on_poll()?,
            }
        }
    }

    /// Reads a value from the connection, or returns the default if there is none.
    pub fn read<T: Default>(&self, read: impl FnOnce(&AgentConnection) -> T) -> T {
        self.connection.borrow().as_ref().map(read).unwrap_or_default()
    }

    pub fn take_updates(&self) -> Vec<Update> {
        self.connection
            .borrow_mut()
            .as_mut()
            .map(|connection| std::mem::take(&mut connection.updates))
            .unwrap_or_default()
    }

    pub fn close_input(&self) {
        self.connection.borrow_mut().iter_mut().for_each(AgentConnection::close_input);
    }

    /// Closes the connection, if there is one, and waits until the agent has exited.
    pub fn close(&self) -> Option<AgentExit> {
        let exit = self.connection.take()?.close();
        drop((self.slots.take(), self.files.take()));
        self.needs_cleanup.set(exit.cleaned.is_none().then(Instant::now));
        Some(exit)
    }
}

/// The replies of all `clients` to their last commands. A lost agent is noticed even while another is awaited.
pub fn gather<T: DeserializeOwned, E: From<AgentError>>(
    clients: &[&AgentClient],
    interrupted: &AtomicBool,
    mut on_poll: impl FnMut() -> Result<(), E>,
) -> Result<Vec<T>, E> {
    let mut replies: Vec<Option<T>> = clients.iter().map(|_| None).collect();
    while let Some(first) = replies.iter().position(Option::is_none) {
        let reply = clients[first].wait(interrupted, || {
            for (client, reply) in clients.iter().zip(&mut replies).skip(first + 1).filter(|(_, reply)| reply.is_none())
            {
                *reply = client.poll(Duration::ZERO)?;
            }
            on_poll()
        })?;
        replies[first] = Some(reply);
    }
    Ok(replies.into_iter().flatten().collect())
}

/// Sends each agent its command, and gathers the replies.
pub fn call_all<'a, T: DeserializeOwned>(
    commands: impl IntoIterator<Item = (&'a AgentClient, AgentCommand)>,
    interrupted: &AtomicBool,
) -> Result<Vec<T>, AgentError> {
    let sent = commands.into_iter().map(|(client, command)| client.send_command(command).map(|()| client));
    gather(&sent.collect::<Result<Vec<_>, _>>()?, interrupted, || Ok(()))
}

pub fn parse_reply<T: DeserializeOwned>(json: &serde_json::value::RawValue) -> Result<T, CommandError> {
    serde_json::from_slice(json.get().as_bytes()).map_err(|error| internal(format!("an agent's reply: {error}")))
}
