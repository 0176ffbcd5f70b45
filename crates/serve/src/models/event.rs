//! The event model: each worker is one loop that takes every step of the connections that it accepted.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::reactor::{self, LoopRole};
use super::thread_group::ThreadGroup;
use crate::connection::ClientConnection;
use crate::files::CacheHandle;
use crate::handler::Handler;
use crate::listener::{AcceptResult, ConnectionSource};
use crate::shared::ServerState;
use crate::step::ConnectionStep;

pub fn run(shared: &ServerState, listeners: Vec<Arc<ConnectionSource>>) -> io::Result<()> {
    let (mut group, workers) = (ThreadGroup::new(shared), shared.config.workers.get());
    for (index, listener) in listeners.into_iter().cycle().take(workers).enumerate() {
        group.add("event", index, move |worker| {
            reactor::run(Handler::new(shared, worker, CacheHandle::own(shared, workers)), AllSteps(Some(listener)))
        });
    }
    group.run()
}

/// The role of a loop that takes every step. It drops its listener when the server stops.
struct AllSteps(Option<Arc<ConnectionSource>>);

impl LoopRole for AllSteps {
    fn accept_fd(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_deref().map(ConnectionSource::as_fd)
    }

    fn admit(&mut self, handler: &Handler) -> AcceptResult {
        self.0.as_ref().map_or(AcceptResult::Nothing, |listener| listener.accept(handler))
    }

    fn takes(&self, _: ConnectionStep) -> bool {
        true
    }

    fn hand_off(&mut self, _: ClientConnection) {}

    fn wind_down(&mut self) -> bool {
        self.0 = None;
        true
    }
}
