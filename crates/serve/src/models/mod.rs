//! The concurrency models, and the pinned threads that they are made of.

pub mod event;

use std::io;
use std::thread::{self, Scope, ScopedJoinHandle};

use corewise_sys::affinity;

use crate::{Config, Stop};

/// Threads that stand or fall together: when one fails, all are told to stop.
struct Crew<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    config: &'env Config,
    stop: &'env Stop,
    threads: Vec<ScopedJoinHandle<'scope, io::Result<()>>>,
}

impl<'scope, 'env> Crew<'scope, 'env> {
    fn new(scope: &'scope Scope<'scope, 'env>, config: &'env Config, stop: &'env Stop) -> Self {
        Self { scope, config, stop, threads: Vec::new() }
    }

    /// Runs `work` on the CPU of `worker`.
    fn spawn(
        &mut self,
        name: &str,
        worker: usize,
        work: impl FnOnce() -> io::Result<()> + Send + 'scope,
    ) -> io::Result<()> {
        let (cpu, stop) = (self.config.cpus.iter().cycle().nth(worker), self.stop);
        let pinned = move || {
            let outcome = cpu.map_or(Ok(()), |&cpu| affinity::pin(&[cpu]).map(drop)).and_then(|()| work());
            outcome.inspect_err(|_| stop.request())
        };
        let thread = thread::Builder::new().name(format!("{name}-{worker}")).spawn_scoped(self.scope, pinned);
        self.threads.push(thread.inspect_err(|_| stop.request())?);
        Ok(())
    }

    fn join(self) -> io::Result<()> {
        self.threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}
