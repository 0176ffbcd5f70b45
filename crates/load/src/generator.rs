//! Runs each event loop on a pinned thread, trial after trial, and merges their results.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use corewise_model::measurement::Measurement;
use corewise_model::timeline::Tick;
use corewise_model::trial::TrialSpec;
use corewise_sys::{affinity, descriptors};
use corewise_workload::sequences::Sequences;
use corewise_workload::source_factory::SourceFactory;

use crate::assignment::LoopAssignment;
use crate::event_loop::EventLoop;
use crate::job::{GeneratorJob, LoopTrial, StopFlags};
use crate::loop_state::LoopState;
use crate::pool::max_connections;
use crate::turn::Turn;

/// Event loops that keep their connections and clients from one trial to the next. Dropping this stops the load.
pub struct Generator {
    loops: Vec<LoopHandle>,
    stop: Arc<StopFlags>,
    ticks: (Sender<Tick>, Receiver<Tick>),
    /// The thread that owns what the loops share, and ends after them.
    owner: Option<JoinHandle<()>>,
}

struct LoopHandle {
    assignment: LoopAssignment,
    orders: Sender<Order>,
    replies: Receiver<io::Result<Reply>>,
    /// Once its turn has ended, whether a request timed out in it.
    has_timeout: Option<bool>,
}

/// What a loop is told to do. It replies to each.
enum Order {
    Begin(Box<LoopTrial>),
    Turn(Turn, Option<Instant>),
    Finish,
    Disconnect,
}

enum Reply {
    Done,
    TurnEnded { has_timeout: bool },
    Finished(Box<Measurement>),
}

/// What the loops' threads share.
struct Shared<'a> {
    job: &'a GeneratorJob,
    sources: SourceFactory<'a>,
    stop: &'a StopFlags,
    on_turn_end: &'a (dyn Fn() + Sync),
    loops: u64,
}

impl Generator {
    /// Starts the threads, for `first` and any trials that continue it. Each calls `on_turn_end` after each turn.
    pub fn new(
        job: Arc<GeneratorJob>,
        sequences: Arc<Sequences>,
        first: &TrialSpec,
        assignments: &[LoopAssignment],
        on_turn_end: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let connect = |&assignment: &LoopAssignment| {
            let ((orders, inbox), (outbox, replies)) = (mpsc::channel(), mpsc::channel());
            (LoopHandle { assignment, orders, replies, has_timeout: None }, (assignment.cpu, inbox, outbox))
        };
        let (loops, far_ends): (Vec<_>, Vec<_>) = assignments.iter().map(connect).unzip();
        let (stop, first) = (Arc::<StopFlags>::default(), first.clone());
        let flags = stop.clone();
        let own = move || {
            let sources = match job.source_factory(&sequences, &first) {
                Ok(sources) => sources,
                Err(error) => {
                    return far_ends.iter().for_each(|end| _ = end.2.send(Err(io::Error::other(error.to_string()))));
                }
            };
            let loops = far_ends.len() as u64;
            let shared = &Shared { job: &job, sources, stop: &flags, on_turn_end: &on_turn_end, loops };
            thread::scope(|scope| {
                for (index, (cpu, inbox, outbox)) in far_ends.into_iter().enumerate() {
                    let errors = outbox.clone();
                    let run = move || shared.serve(cpu, &inbox, &outbox).or_else(|error| outbox.send(Err(error)));
                    if let Err(error) = thread::Builder::new().name(format!("load-{index}")).spawn_scoped(scope, run) {
                        _ = errors.send(Err(error));
                    }
                }
            });
        };
        Ok(Self { loops, stop, ticks: mpsc::channel(), owner: Some(thread::Builder::new().spawn(own)?) })
    }

    /// Whether its loops have these CPUs and shares of the load.
    pub fn has_loops(&self, assignments: &[LoopAssignment]) -> bool {
        let place = |assignment: &LoopAssignment| (assignment.cpu, assignment.share);
        self.loops.iter().map(|handle| place(&handle.assignment)).eq(assignments.iter().map(place))
    }

    /// Returns when every loop is ready for the trial's first turn. `min_latency` is the lowest mean of any trial so far.
    pub fn begin(&self, spec: &TrialSpec, assignments: &[LoopAssignment], min_latency: Duration) -> io::Result<()> {
        let ticks = || spec.has_timeline.then(|| self.ticks.0.clone());
        let begin = |&assignment| {
            Order::Begin(LoopTrial { spec: spec.clone(), assignment, min_latency, ticks: ticks() }.into())
        };
        self.call(assignments.iter().map(begin)).map(drop)
    }

    /// Starts a turn at `time`, or at once.
    pub fn start_turn(&mut self, turn: Turn, time: Option<Instant>) {
        for handle in &mut self.loops {
            handle.has_timeout = None;
            _ = handle.orders.send(Order::Turn(turn, time));
        }
    }

    /// The seconds that its loops have reported since the last call.
    pub fn ticks(&self) -> impl Iterator<Item = Tick> {
        self.ticks.1.try_iter()
    }

    /// Ends the trial now. Its result covers the time so far.
    pub fn end_early(&self) {
        self.stop.end_early.store(true, Ordering::Relaxed);
    }

    /// If the turn has ended, whether a request timed out in it.
    pub fn poll_turn(&mut self) -> io::Result<Option<bool>> {
        for handle in self.loops.iter_mut().filter(|handle| handle.has_timeout.is_none()) {
            match handle.replies.try_recv() {
                Ok(reply) => handle.has_timeout = Some(matches!(reply?, Reply::TurnEnded { has_timeout: true })),
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return Err(panicked()),
            }
        }
        Ok(self.loops.iter().try_fold(false, |any, handle| Some(any | handle.has_timeout?)))
    }

    /// Ends the trial after its last turn. The result says nothing of the server's side: its tiers and hosts are empty.
    pub fn finish(&self) -> io::Result<Measurement> {
        let mut merged = Measurement::default();
        for reply in self.call(std::iter::repeat_with(|| Order::Finish))? {
            if let Reply::Finished(measurement) = reply {
                merged.merge(*measurement);
            }
        }
        Ok(merged)
    }

    /// Closes all connections between two trials, and keeps the clients.
    pub fn disconnect(&self) -> io::Result<()> {
        self.call(std::iter::repeat_with(|| Order::Disconnect)).map(drop)
    }

    fn call(&self, orders: impl Iterator<Item = Order>) -> io::Result<Vec<Reply>> {
        self.loops.iter().zip(orders).for_each(|(handle, order)| _ = handle.orders.send(order));
        self.loops.iter().map(|handle| handle.replies.recv().unwrap_or_else(|_| Err(panicked()))).collect()
    }
}

fn panicked() -> io::Error {
    io::Error::other("an event loop panicked")
}

impl Shared<'_> {
    /// The main function of a loop's thread.
    fn serve(&self, cpu: usize, orders: &Receiver<Order>, replies: &Sender<io::Result<Reply>>) -> io::Result<()> {
        let (limit, reply) = (descriptors::raise_limit(), |reply| _ = replies.send(Ok(reply)));
        // Every descriptor that the thread opens from here on must be closed in this thread.
        let sharers = if descriptors::unshare_table() { 1 } else { self.loops };
        let cpus = affinity::pin(&[cpu])?;
        let mut state = LoopState::new(self.job, max_connections(limit / sharers))?;
        while let Ok(order) = orders.recv() {
            let Order::Begin(trial) = order else {
                state.pool.close_all();
                reply(Reply::Done);
                continue;
            };
            let mut event_loop = EventLoop::new(self.job, *trial, &self.sources, state, self.stop)?;
            reply(Reply::Done);
            while let Ok(Order::Turn(turn, time)) = orders.recv() {
                reply(Reply::TurnEnded { has_timeout: event_loop.run_turn(turn, time.unwrap_or_else(Instant::now))? });
                (self.on_turn_end)();
            }
            let measurement;
            (measurement, state) = event_loop.finish(cpus.iter().copied().collect())?;
            reply(Reply::Finished(measurement.into()));
        }
        Ok(())
    }
}

impl Drop for Generator {
    fn drop(&mut self) {
        self.stop.abandon.store(true, Ordering::Relaxed);
        self.loops.clear();
        self.owner.take().map(JoinHandle::join);
    }
}
