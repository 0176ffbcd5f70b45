//! The sampling profiler. It runs from before the load, and keeps the samples of the measured interval.
//!
//! A thread reads the kernel's ring buffers and unwinds each sample at once, so no stack copy is kept. Addresses are
//! symbolised afterwards.

mod chain_counts;
mod clock;
mod interpreted;
mod processes;
mod records;
mod ring_buffer;
mod rings;
pub mod unwind;
mod waits;

use std::collections::BTreeMap;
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
use corewise_model::waiting::WaitSamples;
use corewise_sys::affinity;

use self::chain_counts::ChainCounts;
use self::clock::now;
use self::interpreted::InterpretedProcesses;
use self::processes::Processes;
use self::records::PerfRecord;
use self::rings::Rings;
use self::unwind::{StackSample, StackWalker};
use self::waits::WaitSampler;
use crate::profiler::access::{self, InstrumentResult};
use crate::profiler::interpreters::is_interpreter_library;
use crate::profiler::symbols::jvm;

/// The smallest buffer holds 300 ms of samples.
const READ_INTERVAL: Duration = Duration::from_millis(50);

/// The samples of running threads, and those of blocked ones.
type Samples = (CpuProfile, Vec<WaitSamples>);

pub struct StackSampler {
    interval: Arc<TimeBounds>,
    /// A message asks the reader for its profile. Without one, it ends when this is dropped.
    finish: mpsc::Sender<()>,
    reader: JoinHandle<Option<InstrumentResult<Samples>>>,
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
            tiers: tiers.iter().map(|tier| tier.tier().to_owned()).collect(),
            interpreted: InterpretedProcesses::default(),
            reads_stacks: false,
            waits: WaitSampler::default(),
            forks: BTreeMap::new(),
            taken: 0,
            lost: 0,
        };
        for pid in tiers.iter().flat_map(TierProcesses::pids) {
            reader.interpreted.examine(pid);
        }
        reader.start_reading_stacks();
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

    pub fn finish(self) -> InstrumentResult<Samples> {
        let result = self.finish.send(()).ok().and_then(|()| self.reader.join().ok().flatten());
        result.unwrap_or_else(|| Err("the profiler itself failed".to_owned()))
    }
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
    tiers: Vec<String>,
    interpreted: InterpretedProcesses,
    /// Whether the threads that read Python and PHP stacks have been started.
    reads_stacks: bool,
    waits: WaitSampler,
    forks: BTreeMap<String, u64>,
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
                PerfRecord::Sample(sample) => self.add(&sample, (from..until).contains(&time)),
                PerfRecord::Lost(records) if time >= from => self.lost += records,
                PerfRecord::Lost(_) => {}
                PerfRecord::Forked { parent, child } => {
                    self.processes.forked(parent, child);
                    self.interpreted.forked(parent, child);
                    if let Some(process) = self.processes.find(child).filter(|_| (from..until).contains(&time)) {
                        *self.forks.entry(self.tiers[process.tier].clone()).or_default() += 1;
                    }
                }
                PerfRecord::Executed { pid } => {
                    self.processes.executed(pid);
                    self.interpreted.forget(pid);
                }
                PerfRecord::Mapped { pid, region } => {
                    if is_interpreter_library(&region) {
                        self.interpreted.forget(pid);
                    }
                    self.processes.mapped(pid, region);
                }
            }
        }
        self.processes.refresh_if_stale();
        self.start_reading_stacks();
        if (from..until).contains(&now()) {
            self.waits.sample(&mut self.interpreted);
        }
    }

    fn start_reading_stacks(&mut self) {
        if !self.reads_stacks && self.interpreted.any_readable() {
            self.rings.read_stacks_of(&self.interpreted.readable);
            self.reads_stacks = true;
        }
    }

    fn add(&mut self, sample: &StackSample, is_measured: bool) {
        let Some(process) = self.processes.find(sample.pid) else { return };
        let tier = process.tier;
        if let Some(interpreter) = self.interpreted.examine(sample.pid) {
            self.waits.saw_running(tier, sample.pid, sample.thread);
            if let Some((code, _)) = process.locate(sample.pid, interpreter.code) {
                self.chain_counts.mark_interpreter(code);
            }
        }
        if is_measured {
            let (interpreted, addresses) =
                (self.interpreted.frames_of(tier, sample), self.walker.walk(sample, process));
            self.chain_counts.add(tier, interpreted, addresses, self.processes.modules());
        }
    }

    fn finish(mut self) -> InstrumentResult<Samples> {
        self.read();
        let [from, until] = self.bounds();
        let (unit, period, with_kernel) = (self.rings.unit, self.rings.period as f64, self.rings.with_kernel);
        drop(self.rings);
        let (frames, chains, unnamed) = self.chain_counts.finish(self.processes.modules());
        let duration = Span(Duration::from_nanos(until.min(now()).saturating_sub(from)));
        let profile = CpuProfile { unit, period, duration, with_kernel, frames, chains, forks: self.forks };
        // Where all were lost, the doubt below says so.
        if profile.samples() == 0 && self.lost == 0 {
            return Err("it used too little CPU time for a single sample".to_owned());
        }
        let share = Share::of(self.lost as f64, (self.lost + self.taken) as f64);
        let lost = (self.lost > 0).then_some(Doubt::lost_samples(share));
        let missing = chain_counts::missing_symbols(&profile, !unnamed.is_empty());
        let doubts = [(!with_kernel).then(access::user_only), missing, lost, jvm::still_compiling(&profile)];
        let doubts =
            self.interpreted.doubts(&self.tiers, profile.samples()).into_iter().chain(doubts.into_iter().flatten());
        Ok(((profile, self.waits.finish(&self.tiers)), doubts.chain(unnamed).collect()))
    }
}
