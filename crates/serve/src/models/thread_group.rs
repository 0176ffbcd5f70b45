//! Starts and joins the pinned threads of a model.

use std::io;
use std::thread::{Builder, scope};

use corewise_sys::affinity;
use corewise_sys::threads::joined;

use crate::shared::ServerState;

type ThreadBody<'a> = Box<dyn FnOnce() -> io::Result<()> + Send + 'a>;

/// A group of threads. When one fails, all are told to stop.
pub struct ThreadGroup<'a> {
    shared: &'a ServerState<'a>,
    members: Vec<(String, usize, ThreadBody<'a>)>,
}

impl<'a> ThreadGroup<'a> {
    pub fn new(shared: &'a ServerState<'a>) -> Self {
        Self { shared, members: Vec::new() }
    }

    /// Adds the `index`th thread of its kind. Threads are assigned to workers round-robin, and `work` gets its worker's
    /// index.
    pub fn add(&mut self, kind: &str, index: usize, work: impl FnOnce(usize) -> io::Result<()> + Send + 'a) {
        let worker = index % self.shared.config.workers;
        self.members.push((format!("{kind}-{index}"), worker, Box::new(move || work(worker))));
    }

    pub fn run(self) -> io::Result<()> {
        let ServerState { config, stop, .. } = self.shared;
        scope(|scope| {
            let start = |(name, worker, work): (String, usize, ThreadBody<'a>)| {
                let pin = move || config.cpus.iter().cycle().nth(worker).map(|&cpu| affinity::pin(&[cpu])).transpose();
                let pinned = move || pin().and_then(|_| work()).inspect_err(|_| stop.request());
                Builder::new().name(name).spawn_scoped(scope, pinned).inspect_err(|_| stop.request())
            };
            let threads = self.members.into_iter().map(start).collect::<io::Result<Vec<_>>>()?;
            threads.into_iter().try_for_each(joined)
        })
    }
}
