//! The lab's end of the connection to one agent. A thread writes and a thread reads, so that nothing waits on a host
//! that has been cut off.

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
use corewise_model::answer::Problem;
use serde_json::Value;

use crate::clock::Offset;
use crate::folder::positions::RunPositions;
use crate::protocol::{Greeting, Order, Report, VERSION};
use crate::wire::{self, HEARTBEAT, Heard, SILENCE};

/// For a launcher to log in, or to get its turn.
const FIRST_WORD: Duration = Duration::from_secs(30);
/// For an agent elsewhere to clean up: a stop command alone may take 15 s.
const LAST_WORD: Duration = Duration::from_secs(30);
const FILE_PIECE: u64 = 256 << 10;

/// Dropping it closes the agent's input, and waits until the agent has cleaned up.
pub struct Link {
    agent: Child,
    is_remote: bool,
    outbox: Option<Sender<Outgoing>>,
    reports: Receiver<Report>,
    /// The orders whose replies have yet to come. Only that of the last is wanted.
    unanswered: usize,
    launched: Instant,
    heard: Heard,
    offset: Arc<Mutex<Option<Offset>>>,
    /// What the agent said last.
    end: Option<Result<(), Problem>>,
}

pub enum Outgoing {
    Order(Order),
    File(PathBuf, File),
}

/// How the link broke.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Break {
    Ended,
    /// The agent may still be at work.
    Silent,
}

/// How an agent ended.
pub struct Ending {
    pub status: String,
    /// Its last report, if it lived to send that.
    pub cleaned: Option<Result<(), Problem>>,
}

impl Link {
    pub fn launch(mut command: Command, is_remote: bool, positions: RunPositions) -> io::Result<Self> {
        // In a group of its own it is out of reach of Ctrl-C, and of a kill of the command's whole group.
        let mut agent = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn()?;
        let (input, output) = agent.stdin.take().zip(agent.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (launched, heard, offset) = (Instant::now(), Heard::default(), Arc::<Mutex<Option<Offset>>>::default());
        let ((outbox, outgoing), (sender, reports)) = (mpsc::channel(), mpsc::channel());
        let (mut output, best) = (heard.listen(output), offset.clone());
        thread::Builder::new().spawn(move || write(input, is_remote, &outgoing, launched))?;
        thread::Builder::new().spawn(move || {
            while let Ok(Some(report)) = wire::receive(&mut output) {
                if let Report::Pong { sent, theirs } = report {
                    let new = Offset { sent, theirs, received: launched.elapsed() };
                    let mut best = best.lock().unwrap_or_else(PoisonError::into_inner);
                    *best = Some(best.map_or(new, |old| old.or_better(new)));
                } else if let Report::Reached(reached) = &report {
                    positions.advance_to(reached);
                } else {
                    drop(sender.send(report));
                }
            }
        })?;
        Ok(Self { agent, is_remote, outbox: Some(outbox), reports, unanswered: 0, launched, heard, offset, end: None })
    }

    /// Should the agent be gone, the wait for its reply finds that out.
    pub fn send(&mut self, outgoing: Outgoing) {
        self.unanswered += usize::from(matches!(&outgoing, Outgoing::Order(order) if order.has_reply()));
        self.outbox.iter().zip([outgoing]).for_each(|(outbox, outgoing)| drop(outbox.send(outgoing)));
    }

    /// The reply to the last order, if it comes in time.
    pub fn reply(&mut self, patience: Duration) -> Result<Option<Result<Value, Problem>>, Break> {
        loop {
            match self.reports.recv_timeout(patience) {
                Ok(Report::Reply(_)) if self.unanswered > 1 => self.unanswered -= 1,
                Ok(Report::Reply(reply)) => {
                    self.unanswered = 0;
                    return Ok(Some(reply));
                }
                Ok(Report::End(cleaned)) => {
                    self.end = Some(cleaned);
                    return Err(Break::Ended);
                }
                Err(RecvTimeoutError::Disconnected) => return Err(Break::Ended),
                _ if self.is_silent() => return Err(Break::Silent),
                _ => return Ok(None),
            }
        }
    }

    fn is_silent(&self) -> bool {
        let is_long = |last: Instant| last.elapsed() > SILENCE;
        self.is_remote && self.heard.last().map_or(self.launched.elapsed() > FIRST_WORD, is_long)
    }

    pub fn round_trip(&self) -> Duration {
        self.offset().map_or(Duration::ZERO, Offset::round_trip)
    }

    /// What the agent's clock will say at that moment, and the most by which this may be wrong.
    pub fn their_time(&self, moment: Instant) -> (Duration, Duration) {
        let ours = moment.saturating_duration_since(self.launched);
        // A ping goes before each order, so there is an offset once there has been a reply.
        self.offset().map_or((Duration::ZERO, ours), |offset| (offset.their_time(ours), offset.error(ours)))
    }

    fn offset(&self) -> Option<Offset> {
        *self.offset.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells the agent to clean up and end.
    pub fn hang_up(&mut self) {
        self.outbox = None;
    }

    /// Hangs up, and waits for that.
    pub fn close(&mut self) -> Ending {
        let is_cut_off = self.outbox.is_some() && self.is_silent();
        self.hang_up();
        let patience = if self.is_remote { LAST_WORD } else { Duration::MAX };
        while self.end.is_none() && !is_cut_off {
            match self.reports.recv_timeout(patience) {
                Ok(Report::End(cleaned)) => self.end = Some(cleaned),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        // A launcher that has lost its host may wait for it for ever.
        let began = Instant::now();
        while self.is_remote && matches!(self.agent.try_wait(), Ok(None)) {
            if is_cut_off || began.elapsed() > SILENCE {
                drop(self.agent.kill());
                break;
            }
            thread::sleep(Duration::from_millis(2));
        }
        let status = self.agent.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        Ending { status, cleaned: self.end.clone() }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if matches!(self.agent.try_wait(), Ok(None)) {
            self.close();
        }
    }
}

/// Until the link is hung up. A ping goes before all that is sent, and in each pause.
fn write(mut input: ChildStdin, is_remote: bool, outgoing: &Receiver<Outgoing>, launched: Instant) -> io::Result<()> {
    wire::send(&mut input, &Greeting { protocol: VERSION, is_remote })?;
    let mut send = |order: Option<Order>| {
        wire::send(&mut input, &Order::Ping(launched.elapsed()))?;
        order.map_or(Ok(()), |order| wire::send(&mut input, &order))
    };
    loop {
        match outgoing.recv_timeout(HEARTBEAT) {
            Ok(Outgoing::Order(order)) => send(Some(order))?,
            Ok(Outgoing::File(path, file)) => loop {
                let mut piece = Vec::new();
                let is_last = (&file).take(FILE_PIECE).read_to_end(&mut piece)? < FILE_PIECE as usize;
                send(Some(Order::File { path: path.display().to_string(), bytes: BASE64_STANDARD.encode(piece) }))?;
                if is_last {
                    break;
                }
            },
            Err(RecvTimeoutError::Timeout) => send(None)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
