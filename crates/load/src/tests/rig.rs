//! Runs one event loop against a simulated server.

use std::rc::Rc;
use std::time::Instant;

use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Rate};
use corewise_workload::schedule::LoadShare;

use super::*;
use crate::event_loop::EventLoop;
use crate::job::{LoopTrial, StopFlags};
use crate::loop_state::LoopState;
use crate::os::{Reply, Seen, WORLD, World};
use crate::{Dispatch, GeneratorJob, GeneratorOptions, LoopAssignment, TargetEndpoint, Turn};

/// The time that other deployments take before each turn but the first.
const PAUSE: Duration = ms(5000);

/// A trial of one second, whose settings a test changes before it runs it.
pub struct Trial {
    pub spec: TrialSpec,
    pub workload: Workload,
    pub options: GeneratorOptions,
    pub target: TargetEndpoint,
    pub min_latency: Duration,
    pub max_connections: usize,
    pub world: World,
    pub stop: Rc<StopFlags>,
}

/// What the generator measured, what the server saw, and how long the last turn took.
pub struct Ran {
    pub result: Measurement,
    pub observed: Tally,
    pub seen: Vec<Seen>,
    pub elapsed: Duration,
}

impl Trial {
    pub fn new(load: Load) -> Self {
        let (sources, authority, tls, min_latency) = Default::default();
        let dispatch = Dispatch::RoundRobin;
        Self {
            spec: TrialSpec::new(TrialPurpose::Light, load, Span::default(), Span(ms(1000)), 1),
            workload: workload(),
            options: GeneratorOptions::default(),
            target: TargetEndpoint { addresses: vec![address(1)], sources, authority, tls, dispatch },
            min_latency,
            max_connections: usize::MAX,
            world: World::default(),
            stop: Rc::default(),
        }
    }

    pub fn open(rate: u32) -> Self {
        Self::new(Load::Rate(Rate(rate.into())))
    }

    pub fn closed(connections: u32) -> Self {
        Self::new(Load::Connections(Count(connections)))
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Uses HTTP/2, whose handshakes take these times in ms.
    pub fn http2(mut self, handshakes: &[u64]) -> Self {
        (self.options.http2, self.world.handshakes) = (true, handshakes.iter().copied().map(ms).collect());
        self
    }

    pub fn run(self, server: impl FnMut(Seen) -> Reply + 'static) -> Ran {
        let spec = self.spec.clone();
        self.run_each(&[spec], server).remove(0)
    }

    /// Runs these trials in place of its own, each continuing the last.
    pub fn run_each(self, specs: &[TrialSpec], server: impl FnMut(Seen) -> Reply + 'static) -> Vec<Ran> {
        let Self { workload, options, target, min_latency, max_connections, world, stop, .. } = self;
        WORLD.set(World { server: Some(Box::new(server)), ..world });
        let job = GeneratorJob { target, workload, options, setups: Default::default(), host: String::new() };
        let sources = job.source_factory(&Default::default(), &specs[0]).unwrap();
        let (mut state, mut all) = (LoopState::new(&job, max_connections).unwrap(), Vec::new());
        for spec in specs {
            let assignment = LoopAssignment { cpu: 0, share: LoadShare::WHOLE, may_spin: false };
            let trial = LoopTrial { spec: spec.clone(), assignment, min_latency, ticks: None };
            let mut event_loop = EventLoop::new(&job, trial, &sources, state, &stop).unwrap();
            let mut elapsed = Duration::ZERO;
            let turns = spec.turn.map_or(vec![Turn::whole(spec)], |length| Turn::split(spec, *length).collect());
            for turn in Turn::preparations(spec, &job.workload).into_iter().chain(turns) {
                event_loop.run_turn(turn, Instant::now()).unwrap();
                elapsed = WORLD.with_borrow(|world| world.now - world.epoch);
                WORLD.with_borrow_mut(|world| world.now += PAUSE);
            }
            let result;
            (result, state) = event_loop.finish(Default::default()).unwrap();
            let seen = WORLD.with_borrow_mut(|world| std::mem::take(&mut world.seen));
            all.push(Ran { observed: result.observed(None), result, seen, elapsed });
        }
        all
    }
}

pub fn delay(millis: u64) -> impl FnMut(Seen) -> Reply {
    move |_| Reply::Ok(ms(millis))
}

/// A server with one worker, which takes `service` for each request.
pub fn queue(service: Duration) -> impl FnMut(Seen) -> Reply {
    let mut free_at = Duration::ZERO;
    move |seen| {
        free_at = free_at.max(seen.wall_time) + service;
        Reply::Ok(free_at - seen.wall_time)
    }
}
