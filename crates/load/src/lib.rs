//! The load generator: one pinned event loop per core, each with its own schedule, connections and account.

mod brake;
mod connection;
mod dispatch;
mod division;
mod event_loop;
mod gauge;
mod lateness;
mod moderation;
mod options;
mod pacer;
mod pool;
mod recorder;
mod sources;
mod tls;
mod transport;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, ScopedJoinHandle};
use std::time::Instant;

use corewise_model::answer::Unit;
use corewise_model::measurement::Measurement;
use corewise_model::trial::{Load, TrialSpec};
use corewise_model::units::Count;
use corewise_sys::{affinity, descriptors};
use corewise_workload::Workload;
use corewise_workload::request::Origin;
use corewise_workload::sources::Sources;
use corewise_workload::turns::Turns;

pub use crate::division::{Crew, Loop, divide};
use crate::event_loop::EventLoop;
pub use crate::options::{Dispatch, Options, Trust};
use crate::pacer::Pacer;
use crate::pool::{Dialler, Pool};
pub use crate::sources::{nearness, towards};
pub use crate::tls::Tls;

/// Descriptors that are kept for the process and the loop, beside the connections.
const SPARE_DESCRIPTORS: usize = 35;

/// Where load goes.
pub struct Target {
    /// One, or one for each replica.
    pub addresses: Vec<SocketAddr>,
    /// Those of this host to connect from. With none, the kernel chooses.
    pub sources: Vec<IpAddr>,
    /// The value of the Host header.
    pub authority: String,
    pub tls: Option<Tls>,
}

/// Everything that this host's generator needs for one trial.
pub struct Job<'a> {
    pub target: &'a Target,
    pub workload: &'a Workload,
    pub turns: &'a Turns,
    pub options: &'a Options,
    pub spec: TrialSpec,
    pub loops: Vec<Loop>,
    /// This host's name in the records.
    pub host: String,
}

/// The most connections that one loop can hold under a limit on descriptors.
pub fn most_connections(descriptor_limit: u64) -> usize {
    (descriptor_limit as usize).saturating_sub(SPARE_DESCRIPTORS)
}

/// Loops that are ready for a trial, or in it. Dropping it stops the load.
pub struct Generator<'a> {
    loops: Vec<ScopedJoinHandle<'a, io::Result<Measurement>>>,
    starts: Vec<Sender<Instant>>,
    stop: &'a AtomicBool,
}

impl Job<'_> {
    /// Does whatever takes long, and then lets `direct` start the load and see it through.
    pub fn run<T>(&self, direct: impl FnOnce(Generator) -> T) -> io::Result<T> {
        let origin = Origin { authority: &self.target.authority, is_tls: self.target.tls.is_some() };
        let sources = self.workload.sources(origin, self.turns, self.spec.load, self.spec.stretch);
        let (sources, stop) = (&sources.map_err(io::Error::other)?, &AtomicBool::new(false));
        let limit = descriptors::raise_limit();
        thread::scope(|scope| {
            let mut generator = Generator { loops: Vec::new(), starts: Vec::new(), stop };
            let (preparing, prepared) = mpsc::channel::<()>();
            for (index, &one) in self.loops.iter().enumerate() {
                let (preparing, (start, began)) = (preparing.clone(), mpsc::channel());
                let run = move || self.run_loop(one, sources, limit, (preparing, began), stop);
                generator.loops.push(thread::Builder::new().name(format!("load-{index}")).spawn_scoped(scope, run)?);
                generator.starts.push(start);
            }
            drop(preparing);
            // It returns when every loop has let go of its end.
            _ = prepared.recv();
            Ok(direct(generator))
        })
    }

    fn run_loop(
        &self,
        Loop { cpu, part, may_spin }: Loop,
        sources: &Sources,
        limit: u64,
        (preparing, began): (Sender<()>, Receiver<Instant>),
        stop: &AtomicBool,
    ) -> io::Result<Measurement> {
        // All that it opens from here on is closed in this thread.
        let sharers = if descriptors::keep_apart() { 1 } else { self.loops.len() };
        let cpus = affinity::pin(&[cpu])?.into_iter().collect();
        let number = |Count(count)| count as usize;
        let visits = self.workload.scale().unit != Unit::RequestsPerSecond;
        // Independent clients each have a connection, as in h2load; a browser puts all its requests on one.
        let streams = self.options.http2.then(|| self.options.streams.map_or(if visits { 100 } else { 1 }, number));
        let (load, cap) = match (self.spec.load, streams) {
            // The loop's share is a whole number of connections.
            (Load::Connections(count), Some(at_once @ 2..)) if !visits => {
                (Load::Connections(Count((part.share(number(count)) * at_once * part.of) as u32)), None)
            }
            (load, _) => (load, self.options.connection_cap.filter(|_| load.is_paced())),
        };
        let cap = cap.map_or(usize::MAX, |cap| part.share(number(cap)) * streams.unwrap_or(1));
        let source = sources.source(load, part, self.spec.seed).map_err(io::Error::other)?;
        let held = division::ports_held(load, self.workload);
        let route = |&address| (address, towards(address, &self.target.sources, held));
        let pool = Pool::new(Dialler {
            routes: self.target.addresses.iter().map(route).collect(),
            tls: self.target.tls.as_ref().map(|tls| tls.for_one_loop(self.options)),
            streams,
            descriptors: most_connections(limit / sharers as u64),
        });
        drop(preparing);
        let pacer = Pacer::start(began.recv().map_err(io::Error::other)?, may_spin)?;
        EventLoop::new(self, source, pool, cap, pacer).run(stop, cpus)
    }
}

impl Generator<'_> {
    /// The warm-up begins at that moment.
    pub fn start(&self, began: Instant) {
        self.starts.iter().for_each(|start| _ = start.send(began));
    }

    pub fn is_finished(&self) -> bool {
        self.loops.iter().all(ScopedJoinHandle::is_finished)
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

impl Drop for Generator<'_> {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
