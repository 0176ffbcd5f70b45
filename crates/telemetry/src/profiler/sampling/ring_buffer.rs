//! One CPU's ring buffer, and the thread that adds Python and PHP stacks to its samples.
//!
//! Such a stack is not in the sample, and must be read before the sampled thread moves on. So the kernel wakes a thread
//! on the same CPU at each sample, which preempts the sampled one, and reads its stack while it stands still.

use std::collections::HashMap;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};
use std::thread;
use std::time::Duration;

use corewise_sys::{affinity, perf_output, preemption};
use perf_event::Sampler;

use super::clock::now;
use super::records::{self, PerfRecord};
use super::unwind::InterpretedSample;
use crate::profiler::interpreters::{Interpreter, StackReader};

/// How soon a buffer's thread notices that the buffer is gone.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A stack that is read later than this after its sample counts as late.
const MAX_DELAY: Duration = Duration::from_micros(500);

/// The server's processes whose stacks can be read.
pub type ReadableProcesses = Arc<RwLock<HashMap<i32, Interpreter>>>;

pub struct RingBuffer {
    cpu: usize,
    shared: Arc<Mutex<Contents>>,
}

struct Contents {
    sampler: Sampler,
    processes: ReadableProcesses,
    stacks: StackReader,
    records: Vec<(u64, PerfRecord)>,
}

impl RingBuffer {
    pub fn new(cpu: usize, sampler: Sampler) -> Self {
        let (processes, stacks, records) = Default::default();
        Self { cpu, shared: Arc::new(Mutex::new(Contents { sampler, processes, stacks, records })) }
    }

    /// The records since the last call, with their times.
    pub fn take(&self) -> Vec<(u64, PerfRecord)> {
        let mut contents = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        contents.drain();
        std::mem::take(&mut contents.records)
    }

    /// Starts the thread that reads the stacks of `processes`. Should it fail, `take` reads them, and they are late.
    pub fn read_stacks_of(&self, processes: &ReadableProcesses) {
        let mut contents = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        contents.processes = processes.clone();
        let (cpu, descriptor, shared) = (self.cpu, contents.sampler.as_raw_fd(), Arc::downgrade(&self.shared));
        let _ = thread::Builder::new().name("stack-reader".into()).spawn(move || follow(cpu, descriptor, &shared));
    }
}

fn follow(cpu: usize, descriptor: i32, shared: &Weak<Mutex<Contents>>) {
    let _ = (affinity::pin(&[cpu]), preemption::prefer_this_thread());
    // Holding the buffer keeps its descriptor open during the wait.
    while let Some(contents) = shared.upgrade() {
        match perf_output::wait_for_records(descriptor, POLL_INTERVAL) {
            Ok(true) => contents.lock().unwrap_or_else(PoisonError::into_inner).drain(),
            Ok(false) => {}
            Err(_) => return,
        }
    }
}

impl Contents {
    fn drain(&mut self) {
        while let Some(record) = self.sampler.next_record() {
            let Some((time, mut record)) = records::parse(&record) else { continue };
            if let PerfRecord::Sample(sample) = &mut record
                && let Some(interpreter) = self.processes.read().ok().and_then(|all| all.get(&sample.pid).copied())
            {
                let is_late = Duration::from_nanos(now().saturating_sub(time)) > MAX_DELAY;
                let stack = self.stacks.read(&interpreter, sample.pid, sample.thread);
                sample.interpreted = stack.map(|stack| InterpretedSample { stack, is_late });
            }
            self.records.push((time, record));
        }
    }
}
