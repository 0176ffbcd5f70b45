//! The load generator: one pinned event loop per core, each with its own schedule, connections and account.

mod ahead;
mod brake;
mod connection;
mod dispatch;
mod division;
mod event_loop;
mod gauge;
mod growth;
mod lateness;
mod moderation;
mod options;
mod pacer;
mod pool;
mod recorder;
mod sources;
mod throttle;
mod tls;
mod transport;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use corewise_model::answer::Unit;
use corewise_model::measurement::Measurement;
use corewise_model::trial::{Load, TrialSpec};
use corewise_model::units::{Count, Rate};
use corewise_sys::{affinity, descriptors};
use corewise_workload::Workload;
use corewise_workload::request::Origin;
use corewise_workload::schedule::Part;
use corewise_workload::sources::Sources;
use corewise_workload::turns::Turns;
use mio::Poll;

use crate::ahead::Need;
pub use crate::division::{Crew, Loop, divide};
use crate::event_loop::EventLoop;
use crate::growth::Growth;
pub use crate::options::{Dispatch, Options, Trust};
use crate::pacer::Pacer;
use crate::pool::{Dialler, Pool};
pub use crate::sources::{nearness, towards};
use crate::throttle::Throttle;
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
    pub dispatch: Dispatch,
    /// The lowest mean latency of any trial so far, which tells how many connections a rate takes.
    pub least_latency: Option<Duration>,
}

/// What the loops are told while they run.
#[derive(Default)]
struct Signals {
    /// Stop at once: nobody reads the result.
    abandon: AtomicBool,
    /// End the interval now, and await what is under way.
    end_early: AtomicBool,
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
    signals: &'a Signals,
}

impl Job<'_> {
    /// Does whatever takes long, and then lets `direct` start the load and see it through.
    pub fn run<T>(&self, direct: impl FnOnce(Generator) -> T) -> io::Result<T> {
        let origin = Origin { authority: &self.target.authority, is_tls: self.target.tls.is_some() };
        let sources = self.workload.sources(origin, self.turns, self.spec.load, self.spec.stretch);
        let (sources, signals) = (&sources.map_err(io::Error::other)?, &Signals::default());
        let limit = descriptors::raise_limit();
        thread::scope(|scope| {
            let mut generator = Generator { loops: Vec::new(), starts: Vec::new(), signals };
            let (preparing, prepared) = mpsc::channel::<()>();
            for (index, &one) in self.loops.iter().enumerate() {
                let (preparing, (start, began)) = (preparing.clone(), mpsc::channel());
                let run = move || self.run_loop(one, sources, limit, (preparing, began), signals);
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
        signals: &Signals,
    ) -> io::Result<Measurement> {
        // All that it opens from here on is closed in this thread.
        let sharers = if descriptors::keep_apart() { 1 } else { self.loops.len() };
        let cpus = affinity::pin(&[cpu])?.into_iter().collect();
        let mut pool = Pool::new(self.dialler(most_connections(limit / sharers as u64)));
        let mut poll = Poll::new()?;
        let growth = match self.need(part).filter(|_| pool.has_handshakes()) {
            Some(need) => ahead::open(&mut pool, &mut poll, need, &signals.abandon)?,
            None => Growth::default(),
        };
        let (load, cap) = match self.spec.load {
            // The loop's share is a whole number of connections.
            Load::Connections(count) if pool.streams() > 1 && !self.has_clients() => {
                (Load::Connections(Count((part.share(number(count)) * pool.streams() * part.of) as u32)), None)
            }
            load => (load, self.options.connection_cap.filter(|_| load.is_paced())),
        };
        let cap = cap.map_or(usize::MAX, |cap| part.share(number(cap)) * pool.streams());
        let source = sources.source(load, part, self.spec.seed).map_err(io::Error::other)?;
        drop(preparing);
        let pacer = Pacer::start(poll, began.recv().map_err(io::Error::other)?, may_spin)?;
        EventLoop::new(self, source, pool, (cap, growth, self.throttle(part)), pacer).run(signals, cpus)
    }

    /// Whether each request belongs to a visitor or a recorded client, who has connections of their own.
    fn has_clients(&self) -> bool {
        self.workload.scale().unit != Unit::RequestsPerSecond
    }

    /// Whether any request may take any kept-alive connection.
    fn shares_connections(&self) -> bool {
        !self.has_clients() && !self.workload.template.new_connection
    }

    fn dialler(&self, descriptors: usize) -> Dialler {
        let held = division::ports_held(self.spec.load, self.workload);
        let route = |&address| (address, towards(address, &self.target.sources, held));
        // Independent clients each have a connection, as in h2load; a browser puts all its requests on one.
        let usual_streams = if self.has_clients() { 100 } else { 1 };
        Dialler {
            routes: self.target.addresses.iter().map(route).collect(),
            tls: self.target.tls.as_ref().map(|tls| tls.for_one_loop(self.options)),
            streams: self.options.http2.then(|| self.options.streams.map_or(usual_streams, number)),
            descriptors,
        }
    }

    /// None where opening connections is part of the workload.
    fn need(&self, part: Part) -> Option<Need> {
        let most = self.options.connection_cap.map_or(usize::MAX, |cap| part.share(number(cap)));
        match self.spec.load {
            _ if !self.shares_connections() => None,
            Load::Rate(Rate(rate)) => {
                let latency = self.target.least_latency.unwrap_or_default();
                Some(Need::ForRate { rate: rate * part.width as f64 / part.of as f64, latency, most })
            }
            Load::Connections(count) => Some(Need::Exactly(part.share(number(count)))),
            _ => Some(Need::Exactly(1)),
        }
    }

    /// Only clients who never pause have no rate of their own.
    fn throttle(&self, Part { index, width, of }: Part) -> Throttle {
        let never_pause = match self.spec.load {
            Load::Connections(_) => true,
            Load::Users(_) => self.workload.scale().unit != Unit::Users,
            _ => false,
        };
        let throttle = |rate| Throttle::new(rate, width as f64 / of as f64, index as f64 / of as f64);
        self.options.max_rate.filter(|_| never_pause).map(throttle).unwrap_or_default()
    }
}

fn number(Count(count): Count) -> usize {
    count as usize
}

impl Generator<'_> {
    /// The warm-up begins at that moment.
    pub fn start(&self, began: Instant) {
        self.starts.iter().for_each(|start| _ = start.send(began));
    }

    /// The result then covers the time so far.
    pub fn end_early(&self) {
        self.signals.end_early.store(true, Ordering::Relaxed);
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
        self.signals.abandon.store(true, Ordering::Relaxed);
    }
}
