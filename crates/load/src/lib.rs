//! The load generator: one pinned event loop per core, each with its own schedule, connections and account.

mod brake;
mod connection;
mod dispatch;
mod event_loop;
mod gauge;
mod lateness;
mod moderation;
mod options;
mod pacer;
mod pool;
mod recorder;
mod tls;
mod transport;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use corewise_model::answer::Unit;
use corewise_model::measurement::Measurement;
use corewise_model::trial::{Load, TrialSpec};
use corewise_model::units::Count;
use corewise_sys::{affinity, descriptors};
use corewise_workload::Workload;
use corewise_workload::schedule::Part;

use crate::event_loop::EventLoop;
pub use crate::options::{Dispatch, Options, Trust};
use crate::pacer::Pacer;
use crate::pool::{Dialler, Pool};
pub use crate::tls::Tls;

/// Descriptors that are kept for the process itself and for each loop, beside the connections.
const SPARE_DESCRIPTORS: usize = 32;
const DESCRIPTORS_PER_LOOP: usize = 3;

/// Time for the loops to set themselves up, so that none starts late.
const HEAD_START: Duration = Duration::from_millis(10);

/// Where load goes.
#[derive(Clone)]
pub struct Target {
    /// One, or one for each replica.
    pub addresses: Vec<SocketAddr>,
    /// The value of the Host header.
    pub authority: String,
    pub tls: Option<Arc<Tls>>,
}

/// Everything that the generator needs for one trial.
#[derive(Clone)]
pub struct Job {
    pub target: Target,
    pub workload: Arc<Workload>,
    pub spec: TrialSpec,
    pub options: Options,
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
        let number = |Count(count)| count as usize;
        let visits = job.workload.scale().unit != Unit::RequestsPerSecond;
        // Independent clients each have a connection, as in h2load; a browser puts all its requests on one.
        let streams = job.options.http2.then(|| job.options.streams.map_or(if visits { 100 } else { 1 }, number));
        let at_once = if visits { 1 } else { streams.unwrap_or(1) };
        let (cap, clients) = match job.spec.load {
            Load::OneOfEach => (None, Some(1)),
            Load::Connections(count) => (None, Some(number(count))),
            Load::Users(count) => (job.options.connection_cap.map(number), Some(number(count))),
            Load::Rate(_) | Load::Visits(_) | Load::Speed(_) => (job.options.connection_cap.map(number), None),
        };
        let loops = [cap, clients].into_iter().flatten().fold(job.cpus.len(), usize::min);
        let descriptors = most_connections(descriptors::raise_limit(), loops);

        // Whatever takes long is done before the clock starts.
        let sources = job.workload.sources(&job.target.authority, job.spec.load, job.spec.stretch);
        let sources = sources.map_err(io::Error::other)?;
        let prepare = |part: Part| {
            let load = match job.spec.load {
                // Each loop's share is a whole number of connections.
                Load::Connections(count) => {
                    Load::Connections(Count((part.share(number(count)) * at_once * loops) as u32))
                }
                load => load,
            };
            let source = sources.source(load, part, job.spec.seed);
            let tls = job.target.tls.as_ref().map(|tls| tls.for_one_loop(&job.options));
            let dialler =
                Dialler { addresses: job.target.addresses.clone(), tls, streams, descriptors: part.share(descriptors) };
            Ok((part, source.map_err(io::Error::other)?, Pool::new(dialler)))
        };
        let prepared = (0..loops).map(|index| prepare(Part { index, of: loops })).collect::<io::Result<Vec<_>>>()?;

        let mut generator = Self { began: Instant::now() + HEAD_START, loops: Vec::new(), stop: Arc::default() };
        for (part, source, pool) in prepared {
            let (job, began, stop) = (job.clone(), generator.began, generator.stop.clone());
            let cap = cap.map_or(usize::MAX, |cap| part.share(cap) * streams.unwrap_or(1));
            generator.loops.push(thread::Builder::new().name(format!("load-{}", part.index)).spawn(move || {
                let cpus = affinity::pin(&[job.cpus[part.index]])?.into_iter().collect();
                let pacer = Pacer::start(began, job.may_spin && job.spec.load.is_paced())?;
                EventLoop::new(&job, source, pool, cap, pacer).run(&stop, cpus)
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
