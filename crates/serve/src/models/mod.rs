//! The concurrency models.

mod event;
mod queue;
mod reactor;
mod staged;
mod thread;
mod thread_group;

use std::io;

use crate::ConcurrencyModel;
use crate::listener::ConnectionSource;
use crate::shared::ServerState;

/// Each listener closes when the last thread that accepts from it has seen the stop.
pub fn run(shared: &ServerState, listeners: Vec<ConnectionSource>) -> io::Result<()> {
    let listeners = listeners.into_iter().map(std::sync::Arc::new).collect();
    match shared.config.model {
        ConcurrencyModel::Event { .. } => event::run(shared, listeners),
        ConcurrencyModel::Thread { threads } => thread::run(shared, listeners, threads.get()),
        ConcurrencyModel::Staged(stages) => staged::run(shared, listeners, stages),
    }
}
