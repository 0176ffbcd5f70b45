//! Replicas: servers in processes of their own, which share nothing but a board of counts.
//!
//! The supervisor owns every listener and channel and lends them out. So connections wait in their queue while a dead
//! replica is replaced, and the replacement has the same place in the kernel's group.

mod dispatch;

use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::Instant;

use corewise_sys::counters::SharedCounters;
use corewise_sys::{affinity, descriptors, handover};
pub use dispatch::Dispatch;
use dispatch::Front;
use rustix::net::SocketFlags;
use rustix::process::{Pid, Signal, kill_process};

use crate::board::Board;
use crate::listener::Listener;
use crate::server::Checked;
use crate::stop::TICK;
use crate::{Config, Error, Server, Stop};

pub struct Replicas {
    configs: Vec<Config>,
    front: Front,
    board: Board,
}

struct Process {
    child: Child,
    /// The replica's standard input. It stops when this closes, which happens however the supervisor ends.
    lifeline: OwnedFd,
}

impl Replicas {
    /// There is one replica for each of `configs`, which agree in their model. Unless each is to have its own address,
    /// the first one's serves for all.
    pub fn bind(configs: Vec<Config>, dispatch: Dispatch) -> Result<Self, Error> {
        descriptors::raise_limit();
        configs.iter().try_for_each(|config| Checked::new(config.clone()).map(drop))?;
        let workers = configs.iter().map(|config| config.workers.get()).max().unwrap_or(0);
        Ok(Self { board: Board::new(configs.len(), workers)?, front: Front::bind(&configs, dispatch)?, configs })
    }

    pub fn addresses(&self) -> &[SocketAddr] {
        &self.front.addresses
    }

    /// Serves until `stop` is requested. `command` gives the program that calls [`Self::join`] with the same arguments
    /// and the given index, and reopens its log on SIGUSR1. `ended` hears of each replica that ends before its time.
    pub fn run(
        mut self,
        stop: &Stop,
        command: impl Fn(usize) -> Command,
        ended: impl Fn(usize, ExitStatus),
    ) -> Result<(), Error> {
        // Dispatching is the server's work, so it is done on the server's CPUs.
        if self.configs.iter().all(|config| !config.cpus.is_empty()) {
            affinity::pin(&self.configs.iter().flat_map(|config| config.cpus.clone()).collect::<Vec<_>>())?;
        }
        let start_all = (0..self.configs.len()).map(|index| self.start(index, command(index)).map(Some));
        let mut processes = start_all.collect::<io::Result<Vec<_>>>()?;
        while !stop.is_requested() {
            for (index, process) in processes.iter_mut().enumerate() {
                if let Some(status) = process.as_mut().map(|process| process.child.try_wait()).transpose()?.flatten() {
                    *process = None;
                    self.board.replica(index).clear_present();
                    ended(index, status);
                }
                if process.is_none() && !stop.is_requested() {
                    // What keeps it from starting now, such as a lack of memory, may be over by the next tick.
                    *process = self.start(index, command(index)).ok();
                }
            }
            if self.configs.iter().any(|config| config.reopen_log.take()) {
                processes.iter().flatten().for_each(Process::reopen_log);
            }
            self.front.dispatch_until(Instant::now() + TICK, &self.board);
        }
        drop(self.front);
        let children: Vec<Child> = processes.into_iter().flatten().map(Process::dismiss).collect();
        Ok(children.into_iter().try_for_each(|mut child| child.wait().map(drop))?)
    }

    fn start(&self, index: usize, mut command: Command) -> io::Result<Process> {
        let (lifeline, input) = handover::channel(SocketFlags::empty())?;
        let child = command.stdin(input).spawn()?;
        drop(command);
        let mut lent =
            [self.board.counters.as_fd()].into_iter().chain(self.front.listeners[index].iter().map(Listener::as_fd));
        // A replica that did not get them all ends, and is replaced like any other.
        let _ = lent.try_for_each(|descriptor| handover::give(&lifeline, descriptor));
        Ok(Process { child, lifeline })
    }

    /// Becomes the replica at `index`, in a process that [`Self::run`] started.
    pub fn join(mut configs: Vec<Config>, dispatch: Dispatch, index: usize, stop: &Stop) -> Result<(), Error> {
        descriptors::raise_limit();
        let replicas = configs.len();
        let config = configs.drain(..).nth(index).ok_or_else(|| io::Error::other("there is no such replica"))?;
        let checked = Checked::new(config)?;
        let take = || io::Result::Ok(handover::take(io::stdin())?);
        let board = Board { counters: SharedCounters::open(take()?)?, replicas };
        let listeners = match dispatch.hands_over() {
            true => vec![Listener::Channel(take()?)],
            false => {
                (0..checked.config.listeners()).map(|_| take().map(Listener::Socket)).collect::<io::Result<_>>()?
            }
        };
        if !checked.config.cpus.is_empty() {
            affinity::pin(&checked.config.cpus)?;
        }
        let orphaned = stop.clone();
        thread::Builder::new().name("lifeline".into()).spawn(move || {
            let _ = io::stdin().read_to_end(&mut Vec::new());
            orphaned.request();
        })?;
        Server { checked, listeners, board, replica: index }.run(stop)
    }
}

impl Process {
    fn reopen_log(&self) {
        // One that has ended is replaced, and its replacement opens the new file.
        let _ = kill_process(Pid::from_child(&self.child), Signal::USR1);
    }

    fn dismiss(self) -> Child {
        drop(self.lifeline);
        self.child
    }
}
