//! The concurrency models, and the pinned threads that they are made of.

mod event;
mod queue;
mod reactor;
mod staged;
mod thread;

use std::io;
use std::thread::{Builder, scope};

use corewise_sys::affinity;
use corewise_sys::threads::joined;

use crate::Model;
use crate::listener::Listener;
use crate::shared::Shared;

/// Each listener closes when the last thread that accepts from it has seen the stop.
pub fn run(shared: &Shared, listeners: Vec<Listener>) -> io::Result<()> {
    let listeners = listeners.into_iter().map(std::sync::Arc::new).collect();
    match shared.config.model {
        Model::Event { .. } => event::run(shared, listeners),
        Model::Thread { threads } => thread::run(shared, listeners, threads.get()),
        Model::Staged(stages) => staged::run(shared, listeners, stages),
    }
}

type Work<'a> = Box<dyn FnOnce() -> io::Result<()> + Send + 'a>;

/// Threads that stand or fall together: when one fails, all are told to stop.
struct Crew<'a> {
    shared: &'a Shared<'a>,
    members: Vec<(String, usize, Work<'a>)>,
}

impl<'a> Crew<'a> {
    fn new(shared: &'a Shared<'a>) -> Self {
        Self { shared, members: Vec::new() }
    }

    /// Adds the `index`th thread of its kind. They go to the workers in turn, and `work` learns to which.
    fn add(&mut self, kind: &str, index: usize, work: impl FnOnce(usize) -> io::Result<()> + Send + 'a) {
        let worker = index % self.shared.config.workers;
        self.members.push((format!("{kind}-{index}"), worker, Box::new(move || work(worker))));
    }

    fn run(self) -> io::Result<()> {
        let Shared { config, stop, .. } = self.shared;
        scope(|scope| {
            let start = |(name, worker, work): (String, usize, Work<'a>)| {
                let pin = move || config.cpus.iter().cycle().nth(worker).map(|&cpu| affinity::pin(&[cpu])).transpose();
                let pinned = move || pin().and_then(|_| work()).inspect_err(|_| stop.request());
                Builder::new().name(name).spawn_scoped(scope, pinned).inspect_err(|_| stop.request())
            };
            let threads = self.members.into_iter().map(start).collect::<io::Result<Vec<_>>>()?;
            threads.into_iter().try_for_each(joined)
        })
    }
}
