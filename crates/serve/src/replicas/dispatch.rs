//! Distributes new connections among replicas. Their bytes never pass through the supervisor.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::thread::sleep;
use std::time::{Duration, Instant};

use corewise_sys::{fd_passing, sockets};
use rustix::event::PollFlags;
use rustix::net::{SocketFlags, accept_with};

use crate::listener::{self, ConnectionSource, is_ready};
use crate::metrics::{MetricId, MetricsTable};
use crate::{Config, ServeError};

/// How long the dispatcher waits when no replica can take more, or no descriptor is free.
const BACK_OFF: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DispatchPolicy {
    /// The kernel hashes the client's address and port.
    Hash,
    /// The kernel picks the replica on the CPU that received the first packet, and hashes if there is none.
    Cpu,
    /// Each replica has its own address, and the client picks.
    Address,
    RoundRobin,
    FewestPending,
}

impl DispatchPolicy {
    pub(super) fn hands_over(self) -> bool {
        matches!(self, Self::RoundRobin | Self::FewestPending)
    }
}

/// The listeners and the dispatcher between clients and replicas.
pub struct Frontend {
    pub addresses: Vec<SocketAddr>,
    /// What each replica takes its connections from.
    pub listeners: Vec<Vec<ConnectionSource>>,
    dispatcher: Option<HandoverDispatcher>,
}

struct HandoverDispatcher {
    listener: ConnectionSource,
    flags: SocketFlags,
    /// The sending end of each replica's channel.
    channels: Vec<OwnedFd>,
    weighs_load: bool,
    /// The replica whose turn it is.
    next_replica: usize,
    /// A connection that no replica had room for yet.
    held: Option<OwnedFd>,
}

impl Frontend {
    pub fn bind(configs: &[Config], dispatch: DispatchPolicy) -> Result<Self, ServeError> {
        let first = configs.first().ok_or_else(|| io::Error::other("there are no replicas"))?;
        if dispatch == DispatchPolicy::Address {
            let groups = configs.iter().map(|config| listener::group(config.listen, config.listeners()));
            let (addresses, listeners) = groups.collect::<Result<_, _>>()?;
            return Ok(Self { addresses, listeners, dispatcher: None });
        }
        let count = if dispatch.hands_over() { 1 } else { configs.iter().map(Config::listeners).sum() };
        let (address, mut group) = listener::group(first.listen, count)?;
        if dispatch == DispatchPolicy::Cpu && count > 1 {
            sockets::steer_by_cpu(group[0].as_fd(), routes(configs))?;
        }
        if !dispatch.hands_over() {
            let listeners = configs.iter().map(|config| group.drain(..config.listeners()).collect()).collect();
            return Ok(Self { addresses: vec![address], listeners, dispatcher: None });
        }
        let channel = |_| {
            fd_passing::channel(SocketFlags::NONBLOCK)
                .map(|(sender, receiver)| (sender, vec![ConnectionSource::Channel(receiver)]))
        };
        let (channels, listeners) = configs.iter().map(channel).collect::<Result<_, _>>().map_err(io::Error::from)?;
        let (flags, weighs_load) = (listener::socket_flags(first.model), dispatch == DispatchPolicy::FewestPending);
        let dispatcher =
            HandoverDispatcher { listener: group.remove(0), flags, channels, weighs_load, next_replica: 0, held: None };
        Ok(Self { addresses: vec![address], listeners, dispatcher: Some(dispatcher) })
    }

    pub fn dispatch_until(&mut self, end: Instant, metrics: &MetricsTable) {
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            let Some(dispatcher) = &mut self.dispatcher else { return sleep(left) };
            if dispatcher.held.is_some() || is_ready(&dispatcher.listener, PollFlags::IN, left) {
                let load = |index: usize| {
                    let (rows, waiting) = (metrics.replica(index), fd_passing::waiting(&self.listeners[index][0]));
                    (rows.sum(MetricId::Pending) + waiting.unwrap_or(0), rows.sum(MetricId::Open))
                };
                if !dispatcher.dispatch_one(load) {
                    sleep(BACK_OFF);
                }
            }
        }
    }
}

impl HandoverDispatcher {
    /// Hands over one connection, and returns whether it could. `load` gives a replica's pending requests, and its open
    /// connections to break a tie. Remaining ties go round-robin.
    fn dispatch_one(&mut self, load: impl Fn(usize) -> (u64, u64)) -> bool {
        let Some(connection) = self.held.take().or_else(|| accept_with(&self.listener, self.flags).ok()) else {
            return false;
        };
        let mut order: Vec<usize> = (self.next_replica..self.channels.len()).chain(0..self.next_replica).collect();
        if self.weighs_load {
            order.sort_by_cached_key(|&index| load(index));
        }
        match order.into_iter().find(|&index| fd_passing::send(&self.channels[index], connection.as_fd()).is_ok()) {
            Some(index) => self.next_replica = (index + 1) % self.channels.len(),
            None => self.held = Some(connection),
        }
        self.held.is_none()
    }
}

/// For each CPU of a replica, the index in the SO_REUSEPORT group of the listener whose event loop runs there.
fn routes(configs: &[Config]) -> Vec<(usize, usize)> {
    let (mut routes, mut first) = (Vec::new(), 0);
    for config in configs {
        routes.extend(config.cpus.iter().enumerate().map(|(worker, &cpu)| (cpu, first + worker % config.listeners())));
        first += config.listeners();
    }
    routes
}
