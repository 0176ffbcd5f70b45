//! The sampling profiler. It runs from before the load, and keeps the samples of the measured interval.
//!
//! A thread reads the kernel's ring buffers and unwinds each sample at once, so no stack copy is kept. Addresses are
//! symbolised afterwards.

mod chain_counts;
mod processes;
mod rings;
pub mod unwind;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use corewise_host::{TierProcesses, process};
use corewise_model::cpus::CpuList;
use corewise_model::doubts::Doubt;
use corewise_model::profile::CpuProfile;
use corewise_model::units::{Share, Span};
use corewise_sys::affinity;
use rustix::time::{ClockId, clock_gettime};

use self::chain_counts::ChainCounts;
use self::processes::Processes;
use self::rings::{PerfRecord, Rings};
use self::unwind::StackWalker;
use crate::profiler::access::{self, InstrumentResult};

/// The smallest buffer holds 300 ms of samples.
const READ_INTERVAL: Duration = Duration::from_millis(50);

pub struct StackSampler {
    interval: Arc<TimeBounds>,
    /// A message asks the reader for its profile. Without one, it ends when this is dropped.
    finish: mpsc::Sender<()>,
    reader: JoinHandle<Option<InstrumentResult<CpuProfile>>>,
}

/// The measured interval in nanoseconds of CLOCK_MONOTONIC. A bound that is still in the future is `u64::MAX`.
struct TimeBounds {
    from: AtomicU64,
    until: AtomicU64,
}

impl StackSampler {
    pub fn new(tiers: &[TierProcesses]) -> Result<Self, String> {
        if !unwind::SUPPORTED {
            return Err("stacks can be unwound on x86-64 and aarch64 only".to_owned());
        }
        let threads = access::threads(tiers)?.concat();
        let cpus = process::cpus(&tiers.iter().flat_map(TierProcesses::pids).collect::<Vec<_>>());
        let rings = Rings::open(&threads, &cpus).map_err(|error| access::describe_error(&error, 2))?;
        let interval = Arc::new(TimeBounds { from: u64::MAX.into(), until: u64::MAX.into() });
        let mut reader = RecordReader {
            rings,
            processes: Processes::new(tiers),
            walker: StackWalker::default(),
            chain_counts: ChainCounts::new(tiers),
            interval: interval.clone(),
            taken: 0,
            lost: 0,
        };
        let (finish, asked) = mpsc::channel();
        let read = move || {
            avoid_cpus(&cpus);
            loop {
                match asked.recv_timeout(READ_INTERVAL) {
                    Err(RecvTimeoutError::Timeout) => reader.read(),
                    asked => return asked.ok().map(|()| reader.finish()),
                }
            }
        };
        let reader = thread::Builder::new().name("profiler".into()).spawn(read).map_err(|error| error.to_string())?;
        Ok(Self { interval, finish, reader })
    }

    pub fn start(&self) {
        self.interval.from.store(now(), Ordering::Relaxed);
    }

    pub fn stop(&self) {
        self.interval.until.store(now(), Ordering::Relaxed);
    }

    pub fn finish(self) -> InstrumentResult<CpuProfile> {
        let result = self.finish.send(()).ok().and_then(|()| self.reader.join().ok().flatten());
        result.unwrap_or_else(|| Err("the profiler itself failed".to_owned()))
    }
}

fn now() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_nanos() as u64
}

/// Moves this thread off the server's CPUs. If it has no others, the call fails and it stays.
fn avoid_cpus(server: &CpuList) {
    let others: Vec<_> = affinity::of_thread(0).into_iter().flatten().filter(|cpu| !server.contains(cpu)).collect();
    let _ = affinity::pin(&others);
}

struct RecordReader {
    rings: Rings,
    processes: Processes,
    walker: StackWalker,
    chain_counts: ChainCounts,
    interval: Arc<TimeBounds>,
    /// Records of any kind since the interval began, as the kernel does not say which kind it lost.
    taken: u64,
    lost: u64,
}

impl RecordReader {
    fn bounds(&self) -> [u64; 2] {
        [&self.interval.from, &self.interval.until].map(|end| end.load(Ordering::Relaxed))
    }

    fn read(&mut self) {
        let events = self.rings.until(now());
        let [from, until] = self.bounds();
        for (time, event) in events {
            self.taken += u64::from(time >= from);
            match event {
                PerfRecord::Sample(sample) if (from..until).contains(&time) => {
                    if let Some(process) = self.processes.find(sample.pid) {
                        let (tier, addresses) = (process.tier, self.walker.walk(&sample, process));
                        self.chain_counts.add(tier, addresses, self.processes.modules());
                    }
                }
                PerfRecord::Lost(records) if time >= from => self.lost += records,
                PerfRecord::Sample(_) | PerfRecord::Lost(_) => {}
                PerfRecord::Forked { parent, child } => self.processes.forked(parent, child),
                PerfRecord::Executed { pid } => self.processes.executed(pid),
                PerfRecord::Mapped { pid, region } => self.processes.mapped(pid, region),
            }
        }
        self.processes.refresh_if_stale();
    }

    fn finish(mut self) -> InstrumentResult<CpuProfile> {
        self.read();
        let [from, until] = self.bounds();
        let (unit, period, with_kernel) = (self.rings.unit, self.rings.period as f64, self.rings.with_kernel);
        drop(self.rings);
        let (frames, chains) = self.chain_counts.finish(self.processes.modules());
        let duration = Span(Duration::from_nanos(until.min(now()).saturating_sub(from)));
        let profile = CpuProfile { unit, period, duration, with_kernel, frames, chains };
        // Where all were lost, the doubt below says so.
        if profile.samples() == 0 && self.lost == 0 {
            return Err("it used too little CPU time for a single sample".to_owned());
        }
        let share = Share::of(self.lost as f64, (self.lost + self.taken) as f64);
        let lost = (self.lost > 0).then_some(Doubt::lost_samples(share));
        let doubts = [(!with_kernel).then(access::user_only), chain_counts::missing_symbols(&profile), lost];
        Ok((profile, doubts.into_iter().flatten().collect()))
    }
}
