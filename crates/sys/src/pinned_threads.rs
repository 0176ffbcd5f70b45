//! Runs jobs in parallel, each pinned to its own CPUs and NUMA nodes.

use std::{io, thread};

use crate::threads::joined;
use crate::{affinity, memory_policy};

/// Runs each `(cpus, nodes, job)` on a thread. With no nodes, or in a container that forbids binding, a job's memory
/// comes from the node that it runs on while that has free pages.
pub fn run<T: Send, Job>(jobs: impl Iterator<Item = (Vec<usize>, Vec<usize>, Job)>) -> io::Result<Vec<T>>
where
    Job: FnOnce() -> io::Result<T> + Send,
{
    thread::scope(|scope| {
        let start = |(cpus, nodes, job): (Vec<usize>, Vec<usize>, Job)| {
            thread::Builder::new().spawn_scoped(scope, move || {
                affinity::pin(&cpus)?;
                if !nodes.is_empty() {
                    let _ = memory_policy::bind(&nodes);
                }
                job()
            })
        };
        let threads = jobs.map(start).collect::<io::Result<Vec<_>>>()?;
        threads.into_iter().map(joined).collect()
    })
}
