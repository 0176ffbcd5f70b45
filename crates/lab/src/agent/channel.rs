//! The agent's end of the connection to the controller. Separate threads read and write, so that it notices a
//! disconnection during a trial, and never blocks on a controller that has stopped reading.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use corewise_model::results::CommandError;
use corewise_workload::sequences::SequencePositions;
use corewise_workload::setup::store::SetupState;
use serde::Serialize;

use crate::protocol::{AgentCommand, AgentMessage, Greeting, LoadSummary, Slot, Update, VERSION};
use crate::query::reply;
use crate::wire::{self, HEARTBEAT, IDLE_TIMEOUT, LastReceived};

/// How often a wait checks for a signal.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The most queued commands, which bounds the memory that a large file takes on its way to disk.
const MAX_QUEUED_COMMANDS: usize = 64;

pub struct ControlChannel {
    /// The zero of the agent's clock.
    epoch: Instant,
    /// None only ends a wait.
    commands: Receiver<Option<AgentCommand>>,
    inbox: SyncSender<Option<AgentCommand>>,
    outbox: Sender<AgentMessage>,
    /// Signalled when the final message has been written.
    ended: Receiver<()>,
    cancelled: Arc<AtomicBool>,
    /// What the controller has last passed on of each shared set-up.
    setups: Arc<Mutex<BTreeMap<Slot, SetupState>>>,
}

/// The trial is over, because the controller said so or disconnected.
pub struct Stopped {
    pub load: LoadSummary,
    /// Whether the controller is waiting for the partial measurement.
    pub wants_result: bool,
}

impl ControlChannel {
    /// None if the controller disconnects before its greeting. A later disconnection sets `cancelled`.
    pub fn open(cancelled: &Arc<AtomicBool>) -> io::Result<Option<Self>> {
        let (last_received, epoch) = (LastReceived::default(), Instant::now());
        let mut input = last_received.listen(io::stdin());
        let Some(Greeting { protocol, is_remote }) = wire::receive(&mut input)? else { return Ok(None) };
        if protocol != VERSION {
            return Err(io::Error::other(format!("this agent speaks protocol {VERSION}, not {protocol}")));
        }
        let ((inbox, commands), (outbox, messages)) = (mpsc::sync_channel(MAX_QUEUED_COMMANDS), mpsc::channel());
        let ((written, ended), pongs, closed) = (mpsc::channel(), outbox.clone(), cancelled.clone());
        let (received, setups) = (inbox.clone(), Arc::<Mutex<BTreeMap<_, _>>>::default());
        let passed_on = setups.clone();
        thread::Builder::new().spawn(move || {
            while let Ok(Some(command)) = wire::receive(&mut input) {
                match command {
                    AgentCommand::Ping(sent) => drop(pongs.send(AgentMessage::Pong { sent, theirs: epoch.elapsed() })),
                    AgentCommand::Setup(slot, state) => {
                        passed_on.lock().unwrap_or_else(PoisonError::into_inner).insert(slot, *state);
                    }
                    command => drop(received.send(Some(command))),
                }
            }
            closed.store(true, Ordering::Relaxed);
            drop(received.try_send(None));
        })?;
        thread::Builder::new().spawn(move || {
            for message in messages.iter().take_while(|message| wire::send(&mut io::stdout(), message).is_ok()) {
                if let AgentMessage::End(_) = message {
                    _ = written.send(());
                    break;
                }
            }
        })?;
        if is_remote {
            let silent = cancelled.clone();
            thread::Builder::new().spawn(move || {
                while let Some(left) = last_received.last().and_then(|last| IDLE_TIMEOUT.checked_sub(last.elapsed())) {
                    thread::sleep(left);
                }
                silent.store(true, Ordering::Relaxed);
            })?;
        }
        Ok(Some(Self { epoch, commands, inbox, outbox, ended, cancelled: cancelled.clone(), setups }))
    }

    /// The next command, or None when the agent should exit.
    pub fn next(&self) -> Option<AgentCommand> {
        loop {
            match self.next_within(POLL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                command => return command.ok(),
            }
        }
    }

    fn next_within(&self, timeout: Duration) -> Result<AgentCommand, RecvTimeoutError> {
        let command = if self.is_cancelled() { None } else { self.commands.recv_timeout(timeout)? };
        command
            .ok_or_else(|| if self.is_cancelled() { RecvTimeoutError::Disconnected } else { RecvTimeoutError::Timeout })
    }

    /// A function by which another thread ends a [`pause`](Self::pause) early.
    pub fn waker(&self) -> impl Fn() + Send + Sync + use<> {
        let inbox = self.inbox.clone();
        move || drop(inbox.try_send(None))
    }

    /// The moment at which the agent's clock shows `time`.
    pub fn instant(&self, time: Duration) -> Option<Instant> {
        self.epoch.checked_add(time)
    }

    fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// Sends a reply, unless the agent was cancelled, in which case the result may be incomplete.
    pub fn reply<T: Serialize>(&self, result: Result<T, CommandError>) {
        if !self.is_cancelled() {
            drop(self.outbox.send(AgentMessage::Reply(result.and_then(reply))));
        }
    }

    /// Reports the generator's sequence positions, which the controller needs even if the trial is aborted.
    pub fn reached(&self, positions: SequencePositions) {
        drop(self.outbox.send(AgentMessage::Reached(positions)));
    }

    pub fn update(&self, update: Update) {
        drop(self.outbox.send(AgentMessage::Update(update)));
    }

    /// What other generators have said of a shared set-up since the last call.
    pub fn take_setup(&self, slot: Slot) -> Option<SetupState> {
        self.setups.lock().unwrap_or_else(PoisonError::into_inner).remove(&slot)
    }

    /// Reports readiness for a trial, and returns its start time. None if it is cancelled.
    pub fn ready(&self) -> Option<Instant> {
        self.reply(Ok(()));
        if let Some(AgentCommand::Go(time)) = self.next() { self.instant(time) } else { None }
    }

    /// Waits for `length`, or until the trial is stopped.
    pub fn pause(&self, length: Duration) -> Result<(), Stopped> {
        match self.next_within(length) {
            Err(RecvTimeoutError::Timeout) => Ok(()),
            command => Err(Stopped {
                load: if let Ok(AgentCommand::Stop(load)) = command { load } else { LoadSummary::default() },
                wants_result: matches!(command, Ok(AgentCommand::EndEarly)),
            }),
        }
    }

    /// Sends a trial's final reply. A cancelled trial has none.
    pub fn finish_trial<T: Serialize>(&self, result: Result<Option<T>, CommandError>) {
        result.transpose().into_iter().for_each(|result| self.reply(result));
    }

    /// Sends the final message, and returns whether it was written.
    pub fn end(self, restored: Result<(), CommandError>) -> bool {
        self.outbox.send(AgentMessage::End(restored)).is_ok() && self.ended.recv_timeout(HEARTBEAT).is_ok()
    }
}
