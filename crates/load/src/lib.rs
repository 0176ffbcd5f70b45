//! The load generator: one pinned event loop per core, each with its own schedule, connections and account.

mod connection;
mod event_loop;
mod gauge;
mod lateness;
mod pool;
mod recorder;
mod transport;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use corewise_model::measurement::Measurement;
use corewise_model::trial::{Load, TrialSpec};
use corewise_model::units::Count;
use corewise_sys::{affinity, descriptors};
use corewise_workload::Workload;
use corewise_workload::mix::Mix;
use corewise_workload::schedule::Part;

use crate::event_loop::EventLoop;
use crate::pool::Limits;

/// Descriptors that are kept for the process itself and for each loop, beside the connections.
const SPARE_DESCRIPTORS: usize = 32;
const DESCRIPTORS_PER_LOOP: usize = 3;

/// Time for the loops to set themselves up, so that none starts late.
const HEAD_START: Duration = Duration::from_millis(10);

/// Where load goes.
#[derive(Clone, Debug)]
pub struct Target {
    pub address: SocketAddr,
    /// The value of the Host header.
    pub authority: String,
}

/// Everything that the generator needs for one trial.
#[derive(Clone, Debug)]
pub struct Job {
    pub target: Target,
    pub workload: Arc<Workload>,
    pub spec: TrialSpec,
    /// The most connections that an open loop may have.
    pub connection_cap: Option<Count>,
    /// The CPU of each loop.
    pub cpus: Vec<usize>,
    /// Whether the plan gives the loops their CPUs to themselves.
    pub may_spin: bool,
    /// This host's name in the records.
    pub host: String,
}

/// The most connections that so many loops can hold under a limit on descriptors.
pub fn most_connections(descriptor_limit: u64, loops: usize) -> usize {
    (descriptor_limit as usize).saturating_sub(SPARE_DESCRIPTORS + DESCRIPTORS_PER_LOOP * loops)
}

/// A trial under way. Dropping it stops the load.
pub struct Generator {
    began: Instant,
    loops: Vec<JoinHandle<io::Result<Measurement>>>,
    stop: Arc<AtomicBool>,
}

impl Generator {
    pub fn start(job: &Job) -> io::Result<Self> {
        let cap = match job.spec.load {
            Load::OneOfEach => Some(Count(1)),
            Load::Connections(count) => Some(count),
            Load::Rate(_) => job.connection_cap,
        };
        let cap = cap.map_or(usize::MAX, |Count(cap)| cap as usize);
        let loops = job.cpus.len().min(cap);
        let descriptors = most_connections(descriptors::raise_limit(), loops);

        let parts = (0..loops).map(|index| Part { index, of: loops });
        let source = |part| Mix::new(&job.workload, &job.target.authority, job.spec.load, part, job.spec.seed);
        let sources = parts.clone().map(source).collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;

        let mut generator = Self { began: Instant::now() + HEAD_START, loops: Vec::new(), stop: Arc::default() };
        for (part, source) in parts.zip(sources) {
            let (job, began, stop) = (job.clone(), generator.began, generator.stop.clone());
            let limits = Limits { cap: part.share(cap), descriptors: part.share(descriptors) };
            generator.loops.push(thread::Builder::new().name(format!("load-{}", part.index)).spawn(move || {
                let cpus = affinity::pin(&[job.cpus[part.index]])?.into_iter().collect();
                EventLoop::new(&job, source, limits, began)?.run(&stop, cpus)
            })?);
        }
        Ok(generator)
    }

    /// When the warm-up begins.
    pub fn began(&self) -> Instant {
        self.began
    }

    pub fn is_finished(&self) -> bool {
        self.loops.iter().all(JoinHandle::is_finished)
    }

    /// Waits for the end. The result says nothing of the server's side: its tiers and hosts are empty.
    pub fn finish(mut self) -> io::Result<Measurement> {
        let mut whole = Measurement::default();
        for handle in std::mem::take(&mut self.loops) {
            whole.merge(handle.join().map_err(|_| io::Error::other("an event loop panicked"))??);
        }
        Ok(whole)
    }
}

impl Drop for Generator {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.loops.drain(..).for_each(|handle| drop(handle.join()));
    }
}
