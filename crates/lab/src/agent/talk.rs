//! An agent's end of the connection. Threads of their own read and write, so that it notices in the middle of a trial
//! that the lab has gone, and never waits for one that has stopped reading.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use corewise_model::answer::Problem;
use corewise_workload::turns::Positions;
use serde::Serialize;

use crate::protocol::{Greeting, Order, Report, VERSION};
use crate::query::reply;
use crate::wire::{self, HEARTBEAT, Heard, SILENCE};

/// How often a wait looks for a signal.
const GLANCE: Duration = Duration::from_millis(100);
/// So many orders may wait, which bounds the memory that a large file takes on its way to disk.
const MOST_WAITING: usize = 64;

pub struct Talk {
    /// What the agent's clock counts from.
    epoch: Instant,
    orders: Receiver<Order>,
    outbox: Sender<Report>,
    /// Hears when the last report has been written.
    ended: Receiver<()>,
    cancelled: Arc<AtomicBool>,
}

/// The trial is over: the lab has said so, or has gone.
pub struct Stopped {
    pub had_failures: bool,
    /// Whether the lab waits for what has been measured so far.
    pub wants_result: bool,
}

impl Talk {
    /// None if the lab goes without a word. It sets `cancelled` when the lab goes later.
    pub fn open(cancelled: &Arc<AtomicBool>) -> io::Result<Option<Self>> {
        let (heard, epoch) = (Heard::default(), Instant::now());
        let mut input = heard.listen(io::stdin());
        let Some(Greeting { protocol, is_remote }) = wire::receive(&mut input)? else { return Ok(None) };
        if protocol != VERSION {
            return Err(io::Error::other(format!("this agent speaks protocol {VERSION}, not {protocol}")));
        }
        let ((inbox, orders), (outbox, reports)) = (mpsc::sync_channel(MOST_WAITING), mpsc::channel());
        let ((written, ended), pongs, closed) = (mpsc::channel(), outbox.clone(), cancelled.clone());
        thread::Builder::new().spawn(move || {
            while let Ok(Some(order)) = wire::receive(&mut input) {
                match order {
                    Order::Ping(sent) => drop(pongs.send(Report::Pong { sent, theirs: epoch.elapsed() })),
                    order => drop(inbox.send(order)),
                }
            }
            closed.store(true, Ordering::Relaxed);
        })?;
        thread::Builder::new().spawn(move || {
            for report in reports.iter().take_while(|report| wire::send(&mut io::stdout(), report).is_ok()) {
                if let Report::End(_) = report {
                    _ = written.send(());
                    break;
                }
            }
        })?;
        if is_remote {
            let silent = cancelled.clone();
            thread::Builder::new().spawn(move || {
                while let Some(left) = heard.last().and_then(|last| SILENCE.checked_sub(last.elapsed())) {
                    thread::sleep(left);
                }
                silent.store(true, Ordering::Relaxed);
            })?;
        }
        Ok(Some(Self { epoch, orders, outbox, ended, cancelled: cancelled.clone() }))
    }

    /// None when the agent is to end.
    pub fn next(&self) -> Option<Order> {
        loop {
            match self.within(GLANCE) {
                Err(RecvTimeoutError::Timeout) => {}
                order => return order.ok(),
            }
        }
    }

    fn within(&self, patience: Duration) -> Result<Order, RecvTimeoutError> {
        if self.is_cancelled() { Err(RecvTimeoutError::Disconnected) } else { self.orders.recv_timeout(patience) }
    }

    fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// What was cut short is no evidence, and is not told.
    pub fn reply<T: Serialize>(&self, result: Result<T, Problem>) {
        if !self.is_cancelled() {
            drop(self.outbox.send(Report::Reply(result.and_then(reply))));
        }
    }

    /// Tells how far the load has come through the values that are taken in turn, even in a trial that is cut short.
    pub fn reached(&self, positions: Positions) {
        drop(self.outbox.send(Report::Reached(positions)));
    }

    /// Says that it is ready for a trial, and gives the moment of its beginning unless it is called off.
    pub fn ready(&self) -> Option<Instant> {
        self.reply(Ok(()));
        if let Some(Order::Go(time)) = self.next() { self.epoch.checked_add(time) } else { None }
    }

    /// Lets so much of a trial pass.
    pub fn pause(&self, length: Duration) -> Result<(), Stopped> {
        match self.within(length) {
            Err(RecvTimeoutError::Timeout) => Ok(()),
            order => Err(Stopped {
                had_failures: matches!(order, Ok(Order::Stop { had_failures: true })),
                wants_result: matches!(order, Ok(Order::EndEarly)),
            }),
        }
    }

    /// The last reply of a trial. One that was called off has none.
    pub fn conclude<T: Serialize>(&self, result: Result<Option<T>, Problem>) {
        result.transpose().into_iter().for_each(|result| self.reply(result));
    }

    /// Returns whether the last report could be sent.
    pub fn end(self, restored: Result<(), Problem>) -> bool {
        self.outbox.send(Report::End(restored)).is_ok() && self.ended.recv_timeout(HEARTBEAT).is_ok()
    }
}
