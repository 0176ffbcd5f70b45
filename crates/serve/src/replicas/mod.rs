//! Replicas: server processes that share only their metrics.
//!
//! The supervisor owns every listener and channel, and passes copies to the replicas. So connections stay queued while
//! a dead replica is replaced, and the replacement has the same index in the SO_REUSEPORT group.

mod dispatch;

use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::Instant;

use corewise_sys::counters::SharedCounters;
use corewise_sys::{affinity, descriptors, fd_passing};
pub use dispatch::DispatchPolicy;
use dispatch::Frontend;
use rustix::net::SocketFlags;
use rustix::process::{Pid, Signal, kill_process};

use crate::listener::ConnectionSource;
use crate::metrics::MetricsTable;
use crate::server::CheckedConfig;
use crate::shared::TICK;
use crate::{Config, ServeError, Server, StopSignal};

pub struct Replicas {
    configs: Vec<Config>,
    frontend: Frontend,
    metrics: MetricsTable,
}

struct ReplicaProcess {
    child: Child,
    /// The replica's standard input. It stops when this closes, which happens however the supervisor ends.
    lifeline: OwnedFd,
}

impl Replicas {
    /// Binds one replica for each of `configs`, which must have the same model. All use the first one's address, unless
    /// `dispatch` gives each its own.
    pub fn bind(configs: Vec<Config>, dispatch: DispatchPolicy) -> Result<Self, ServeError> {
        descriptors::raise_limit();
        configs.iter().try_for_each(|config| CheckedConfig::new(config.clone()).map(drop))?;
        let workers = configs.iter().map(|config| config.workers.get()).max().unwrap_or(0);
        let metrics = MetricsTable::new(configs.len(), workers)?;
        Ok(Self { metrics, frontend: Frontend::bind(&configs, dispatch)?, configs })
    }

    pub fn addresses(&self) -> &[SocketAddr] {
        &self.frontend.addresses
    }

    /// Serves until `stop` is requested. `command` builds a replica's command, which must call [`Self::join`] with the
    /// same arguments and the given index, and reopen its log on SIGUSR1. `on_exit` is called for each replica that
    /// exits early.
    pub fn run(
        mut self,
        stop: &StopSignal,
        command: impl Fn(usize) -> Command,
        on_exit: impl Fn(usize, ExitStatus),
    ) -> Result<(), ServeError> {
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
                    self.metrics.replica(index).reset_gauges();
                    on_exit(index, status);
                }
                if process.is_none() && !stop.is_requested() {
                    // A failure such as a lack of memory may be temporary, so it is retried at the next tick.
                    *process = self.start(index, command(index)).ok();
                }
            }
            if self.configs.iter().any(|config| config.reopen_log.take()) {
                processes.iter().flatten().for_each(ReplicaProcess::reopen_log);
            }
            self.frontend.dispatch_until(Instant::now() + TICK, &self.metrics);
        }
        drop(self.frontend);
        let children: Vec<Child> = processes.into_iter().flatten().map(ReplicaProcess::request_stop).collect();
        Ok(children.into_iter().try_for_each(|mut child| child.wait().map(drop))?)
    }

    fn start(&self, index: usize, mut command: Command) -> io::Result<ReplicaProcess> {
        let (lifeline, input) = fd_passing::channel(SocketFlags::empty())?;
        let child = command.stdin(input).spawn()?;
        drop(command);
        let listeners = self.frontend.listeners[index].iter().map(ConnectionSource::as_fd);
        let mut passed = [self.metrics.counters.as_fd()].into_iter().chain(listeners);
        // A replica that did not get them all ends, and is replaced like any other.
        let _ = passed.try_for_each(|descriptor| fd_passing::send(&lifeline, descriptor));
        Ok(ReplicaProcess { child, lifeline })
    }

    /// Becomes the replica at `index`, in a process that [`Self::run`] started.
    pub fn join(
        mut configs: Vec<Config>,
        dispatch: DispatchPolicy,
        index: usize,
        stop: &StopSignal,
    ) -> Result<(), ServeError> {
        descriptors::raise_limit();
        let replicas = configs.len();
        let config = configs.drain(..).nth(index).ok_or_else(|| io::Error::other("there is no such replica"))?;
        let checked = CheckedConfig::new(config)?;
        let take = || io::Result::Ok(fd_passing::receive(io::stdin())?);
        let metrics = MetricsTable { counters: SharedCounters::open(take()?)?, replicas };
        let sockets = (0..checked.config.listeners()).map(|_| take().map(ConnectionSource::Socket));
        let listeners = match dispatch.hands_over() {
            true => vec![ConnectionSource::Channel(take()?)],
            false => sockets.collect::<io::Result<_>>()?,
        };
        if !checked.config.cpus.is_empty() {
            affinity::pin(&checked.config.cpus)?;
        }
        let orphaned = stop.clone();
        thread::Builder::new().name("lifeline".into()).spawn(move || {
            let _ = io::stdin().read_to_end(&mut Vec::new());
            orphaned.request();
        })?;
        Server { checked, listeners, metrics, replica: index }.run(stop)
    }
}

impl ReplicaProcess {
    fn reopen_log(&self) {
        // A replica that has exited is replaced, and its replacement opens the new file.
        let _ = kill_process(Pid::from_child(&self.child), Signal::USR1);
    }

    fn request_stop(self) -> Child {
        drop(self.lifeline);
        self.child
    }
}
