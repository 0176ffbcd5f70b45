//! Samples the stacks of Python and PHP workers while they are blocked, which a CPU profile never sees.

use std::collections::{BTreeMap, VecDeque};

use corewise_model::profile::StackFrame;
use corewise_model::telemetry::ThreadState;
use corewise_model::waiting::WaitSamples;

use super::interpreted::InterpretedProcesses;
use crate::profiler::interpreters::StackReader;
use crate::state;

/// How many threads are looked at in one round.
const THREADS_PER_ROUND: usize = 32;
/// A thread below this share of the CPU samples of its tier's busiest one is a timer, not a worker.
const MIN_WORKER_SHARE: f64 = 0.05;
const BLOCKED: [ThreadState; 4] = [ThreadState::Peer, ThreadState::Lock, ThreadState::Disk, ThreadState::Sleep];
/// The library functions in which a server that the application has started waits for work.
const IDLE_FUNCTIONS: [&str; 3] = ["serve_forever", "accept", "stream_socket_accept"];

#[derive(Default)]
pub struct WaitSampler {
    threads: BTreeMap<i32, Thread>,
    /// The living threads, in the order of their next turns.
    queue: VecDeque<i32>,
    stacks: StackReader,
}

struct Thread {
    pid: i32,
    tier: usize,
    cpu_samples: u64,
    waits: BTreeMap<(ThreadState, Option<StackFrame>), u64>,
}

impl WaitSampler {
    /// Notes a CPU sample of an interpreter's thread. Threads that have none serve no requests.
    pub fn saw_running(&mut self, tier: usize, pid: i32, thread: i32) {
        let first = || {
            self.queue.push_back(thread);
            Thread { pid, tier, cpu_samples: 0, waits: BTreeMap::new() }
        };
        self.threads.entry(thread).or_insert_with(first).cpu_samples += 1;
    }

    pub fn sample(&mut self, processes: &mut InterpretedProcesses) {
        for id in Vec::from_iter(self.queue.drain(..THREADS_PER_ROUND.min(self.queue.len()))) {
            let Some(thread) = self.threads.get_mut(&id) else { continue };
            let Ok(Some(state)) = state::of_thread(thread.pid, id) else { continue };
            self.queue.push_back(id);
            let interpreter = BLOCKED.contains(&state).then(|| processes.examine(thread.pid)).flatten();
            let stack = interpreter.and_then(|interpreter| self.stacks.read(&interpreter, thread.pid, id));
            // The thread may have woken during the read.
            let stack = stack.filter(|stack| !stack.is_empty() && state::of_thread(thread.pid, id) == Ok(Some(state)));
            let Some(frames) = stack.map(|stack| processes.frames(thread.pid, &stack)) else { continue };
            let mut called = frames.iter().rev().take_while(|frame| !frame.is_application_function());
            let is_idle = frames.iter().any(StackFrame::is_application_function) && called.any(waits_for_work);
            if !is_idle {
                let function = frames.into_iter().rfind(StackFrame::is_application_function);
                *thread.waits.entry((state, function)).or_default() += 1;
            }
        }
    }

    pub fn finish(self, tiers: &[String]) -> Vec<WaitSamples> {
        let mut busiest = BTreeMap::<usize, u64>::new();
        for thread in self.threads.values() {
            busiest
                .entry(thread.tier)
                .and_modify(|most| *most = thread.cpu_samples.max(*most))
                .or_insert(thread.cpu_samples);
        }
        let works = |thread: &Thread| thread.cpu_samples as f64 > MIN_WORKER_SHARE * busiest[&thread.tier] as f64;
        let mut all = BTreeMap::<_, u64>::new();
        for thread in self.threads.into_values().filter(works) {
            thread.waits.into_iter().for_each(|(wait, count)| *all.entry((thread.tier, wait)).or_default() += count);
        }
        let stored = |((tier, (state, function)), samples): ((usize, _), _)| {
            Some(WaitSamples { tier: tiers.get(tier)?.clone(), state, function, samples })
        };
        all.into_iter().filter_map(stored).collect()
    }
}

fn waits_for_work(frame: &StackFrame) -> bool {
    let method = frame.function.as_deref().and_then(|name| name.rsplit('.').next());
    method.is_some_and(|method| IDLE_FUNCTIONS.contains(&method))
}
