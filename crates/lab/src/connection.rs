//! The controller's end of the connection to one agent. Separate threads write and read, so that nothing blocks on an
//! unreachable host.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_model::results::CommandError;
use serde_json::value::RawValue;

use crate::clock::ClockOffset;
use crate::folder::positions::RunPositions;
use crate::protocol::{AgentCommand, AgentMessage, Greeting, Update, VERSION};
use crate::wire::{self, HEARTBEAT, IDLE_TIMEOUT, LastReceived};

/// How long a launcher gets to log in or be scheduled.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a remote agent gets to clean up. A stop command alone may take 15 s.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);
const FILE_CHUNK_BYTES: u64 = 256 << 10;

/// Dropping it closes the agent's input, and waits until the agent has cleaned up.
pub struct AgentConnection {
    agent: Child,
    is_remote: bool,
    outbox: Option<Sender<Outgoing>>,
    messages: Receiver<AgentMessage>,
    /// The number of commands without a reply yet. Only the last one's reply is used.
    pending_replies: usize,
    launched: Instant,
    last_received: LastReceived,
    offset: Arc<Mutex<Option<ClockOffset>>>,
    /// Those that have come while replies were awaited, and have not been taken.
    pub updates: Vec<Update>,
    /// The agent's final message.
    end: Option<Result<(), CommandError>>,
}

pub enum Outgoing {
    Command(AgentCommand),
    File(PathBuf, File),
}

/// How the connection was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disconnect {
    Ended,
    /// The agent may still be running.
    Silent,
}

/// How an agent ended.
#[derive(Default)]
pub struct AgentExit {
    pub status: String,
    /// The result of its cleanup, if it lived to report that.
    pub cleaned: Option<Result<(), CommandError>>,
}

impl AgentConnection {
    pub fn launch(mut command: Command, is_remote: bool, positions: RunPositions) -> io::Result<Self> {
        // Its own process group protects it from Ctrl-C, and from a kill of the controller's whole group.
        let mut agent = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn()?;
        let (input, output) = agent.stdin.take().zip(agent.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (launched, last_received, offset) =
            (Instant::now(), LastReceived::default(), Arc::<Mutex<Option<ClockOffset>>>::default());
        let ((outbox, outgoing), (sender, messages)) = (mpsc::channel(), mpsc::channel());
        let (mut output, best) = (last_received.listen(output), offset.clone());
        thread::Builder::new().spawn(move || write(input, is_remote, &outgoing, launched))?;
        thread::Builder::new().spawn(move || {
            while let Ok(Some(message)) = wire::receive(&mut output) {
                match message {
                    AgentMessage::Pong { sent, theirs } => {
                        let new = ClockOffset { sent, theirs, received: launched.elapsed() };
                        let mut best = best.lock().unwrap_or_else(PoisonError::into_inner);
                        *best = Some(best.map_or(new, |old| old.or_better(new)));
                    }
                    AgentMessage::Reached(reached) => positions.advance_to(&reached),
                    message => drop(sender.send(message)),
                }
            }
        })?;
        Ok(Self {
            agent,
            is_remote,
            outbox: Some(outbox),
            messages,
            pending_replies: 0,
            launched,
            last_received,
            offset,
            updates: Vec::new(),
            end: None,
        })
    }

    /// Queues a message. If the agent is gone, the wait for its reply reports that.
    pub fn send(&mut self, outgoing: Outgoing) {
        self.pending_replies += usize::from(matches!(&outgoing, Outgoing::Command(command) if command.has_reply()));
        if let Some(outbox) = &self.outbox {
            drop(outbox.send(outgoing));
        }
    }

    /// The reply to the last command, if it arrives within `timeout`.
    pub fn reply(&mut self, timeout: Duration) -> Result<Option<Result<Box<RawValue>, CommandError>>, Disconnect> {
        loop {
            match self.messages.recv_timeout(timeout) {
                Ok(AgentMessage::Update(update)) => self.updates.push(update),
                Ok(AgentMessage::Reply(_)) if self.pending_replies > 1 => self.pending_replies -= 1,
                Ok(AgentMessage::Reply(reply)) => {
                    self.pending_replies = 0;
                    return Ok(Some(reply));
                }
                Ok(AgentMessage::End(cleaned)) => {
                    self.end = Some(cleaned);
                    return Err(Disconnect::Ended);
                }
                Err(RecvTimeoutError::Disconnected) => return Err(Disconnect::Ended),
                _ if self.is_silent() => return Err(Disconnect::Silent),
                _ => return Ok(None),
            }
        }
    }

    fn is_silent(&self) -> bool {
        let is_long = |last: Instant| last.elapsed() > IDLE_TIMEOUT;
        self.is_remote && self.last_received.last().map_or(self.launched.elapsed() > STARTUP_TIMEOUT, is_long)
    }

    pub fn round_trip(&self) -> Duration {
        self.offset().map_or(Duration::ZERO, ClockOffset::round_trip)
    }

    /// The agent's clock at that moment, and the error bound of that estimate.
    pub fn their_time(&self, moment: Instant) -> (Duration, Duration) {
        let ours = moment.saturating_duration_since(self.launched);
        // A ping precedes the first command, so there is an offset once there has been a reply.
        self.offset().map_or((Duration::ZERO, ours), |offset| (offset.their_time(ours), offset.error(ours)))
    }

    fn offset(&self) -> Option<ClockOffset> {
        *self.offset.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Closes the agent's input, which makes it clean up and exit.
    pub fn close_input(&mut self) {
        self.outbox = None;
    }

    /// Closes the agent's input, and waits for it to exit.
    pub fn close(&mut self) -> AgentExit {
        let is_cut_off = self.outbox.is_some() && self.is_silent();
        self.close_input();
        let timeout = if self.is_remote { SHUTDOWN_TIMEOUT } else { Duration::MAX };
        while self.end.is_none() && !is_cut_off {
            match self.messages.recv_timeout(timeout) {
                Ok(AgentMessage::End(cleaned)) => self.end = Some(cleaned),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        // A launcher that has lost its host may wait for it for ever.
        let began = Instant::now();
        while self.is_remote && matches!(self.agent.try_wait(), Ok(None)) {
            if is_cut_off || began.elapsed() > IDLE_TIMEOUT {
                drop(self.agent.kill());
                break;
            }
            thread::sleep(Duration::from_millis(2));
        }
        let status = self.agent.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        AgentExit { status, cleaned: self.end.clone() }
    }
}

impl Drop for AgentConnection {
    fn drop(&mut self) {
        if matches!(self.agent.try_wait(), Ok(None)) {
            self.close();
        }
    }
}

/// Writes until the connection is closed. A ping precedes each message, and is also sent as a heartbeat.
fn write(mut input: ChildStdin, is_remote: bool, outgoing: &Receiver<Outgoing>, launched: Instant) -> io::Result<()> {
    wire::send(&mut input, &Greeting { protocol: VERSION, is_remote })?;
    let mut last_ping = Instant::now();
    let mut send = |command: Option<AgentCommand>| {
        // A pong would delay the change of turns.
        let is_turn = matches!(command, Some(AgentCommand::Activate(_) | AgentCommand::Send(..)));
        if !is_turn || last_ping.elapsed() > HEARTBEAT {
            last_ping = Instant::now();
            wire::send(&mut input, &AgentCommand::Ping(launched.elapsed()))?;
        }
        command.map_or(Ok(()), |command| wire::send(&mut input, &command))
    };
    loop {
        match outgoing.recv_timeout(HEARTBEAT) {
            Ok(Outgoing::Command(command)) => send(Some(command))?,
            Ok(Outgoing::File(path, file)) => loop {
                let mut chunk = Vec::new();
                let is_last = (&file).take(FILE_CHUNK_BYTES).read_to_end(&mut chunk)? < FILE_CHUNK_BYTES as usize;
                let (path, bytes) = (path.display().to_string(), BASE64_STANDARD.encode(chunk));
                send(Some(AgentCommand::File { path, bytes }))?;
                if is_last {
                    break;
                }
            },
            Err(RecvTimeoutError::Timeout) => send(None)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
