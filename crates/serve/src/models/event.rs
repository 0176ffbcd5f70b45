//! The event model: each worker is one loop that takes every step of the connections that it accepted.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::Crew;
use super::reactor::{Reactor, Role};
use crate::connection::{Connection, Step};
use crate::files::{Cache, Files};
use crate::handler::Handler;
use crate::listener::{Arrival, Listener};
use crate::shared::Shared;

pub fn run(shared: &Shared, listeners: Vec<Arc<Listener>>) -> io::Result<()> {
    let (mut crew, workers) = (Crew::new(shared), shared.config.workers.get());
    for (index, listener) in listeners.into_iter().cycle().take(workers).enumerate() {
        crew.add("event", index, move |worker| {
            let files = Cache::new(shared, workers).map_or(Files::Uncached, |cache| Files::Own(Box::new(cache)));
            Reactor::new(Handler::new(shared, worker, files), Everything(Some(listener)))?.run()
        });
    }
    crew.run()
}

/// The listener is let go at the stop.
struct Everything(Option<Arc<Listener>>);

impl Role for Everything {
    fn entrance(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_deref().map(Listener::as_fd)
    }

    fn admit(&mut self, handler: &Handler) -> Arrival {
        self.0.as_ref().map_or(Arrival::Nothing, |listener| listener.accept(handler))
    }

    fn takes(&self, _: Step) -> bool {
        true
    }

    fn pass_on(&mut self, _: Connection) {}

    fn wind_down(&mut self) -> bool {
        self.0 = None;
        true
    }
}
