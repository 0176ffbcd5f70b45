//! Each thread of a tier: its CPU time, its run-queue time, and its sampled states.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use corewise_host::{ProcessInfo, process};
use corewise_model::telemetry::{ThreadState, ThreadStats};
use corewise_model::units::Share;

use crate::pages::PageCounter;
use crate::series::{MAX_PERIODS, rounded};
use crate::state;
use crate::thread_series::{ThreadSample, thread_series};

/// How many of the busiest threads are stored individually.
const MAX_WORKERS: usize = 64;
/// How many threads are read at full resolution. The others get few periods, which keeps a stored trial small.
const MAX_FOLLOWED: usize = 12;
const COARSE_PERIODS: usize = 4;
/// A thread below this share of the busiest one's CPU time is a master or a timer, not a worker.
const MIN_WORKER_SHARE: f64 = 0.05;

#[derive(Default)]
pub struct Threads {
    seen: BTreeMap<i32, Thread>,
    /// The times of the first and the latest full reading.
    span: Option<(f64, f64)>,
    /// The threads to read between full readings.
    followed: Vec<i32>,
    /// The threads whose state is sampled next.
    state_queue: VecDeque<i32>,
    /// Why thread states cannot be sampled.
    state_error: Option<String>,
}

struct Thread {
    process: i32,
    process_name: String,
    samples: Vec<ThreadSample>,
    states: BTreeMap<ThreadState, u32>,
}

impl Threads {
    /// Reads every thread, and returns their total run-queue seconds and context switches since the first reading.
    pub fn read(&mut self, members: &[ProcessInfo], time: f64) -> Result<(f64, f64), String> {
        for (member, &id) in members.iter().flat_map(|member| member.threads.iter().map(move |id| (member, id))) {
            let Some(now) = ThreadSample::read(member.pid, id, time, member.memory) else { continue };
            let thread = self.seen.entry(id).or_insert_with(|| Thread {
                process: member.pid,
                process_name: member.name.clone(),
                // A new thread has done all its work since the previous reading.
                samples: Vec::from_iter(self.span.map(|(_, time)| ThreadSample { time, ..ThreadSample::default() })),
                states: BTreeMap::new(),
            });
            thread.samples.push(now);
        }
        if self.seen.values().all(|thread| thread.latest().switches == 0.0) {
            return Err("the kernel keeps no /proc/PID/schedstat (CONFIG_SCHED_INFO)".to_owned());
        }
        self.span = Some((self.span.map_or(time, |(first, _)| first), time));
        let living = self.ranked().filter(|(_, thread)| thread.latest().time == time);
        self.followed = living.map(|(id, _)| id).take(MAX_FOLLOWED).collect();
        let totals = self.seen.values().map(Thread::totals);
        Ok(totals.fold((0.0, 0.0), |(run_queue, switches), own| (run_queue + own.run_queue, switches + own.switches)))
    }

    /// Reads only the busiest, for a tier that is too large to be read often.
    pub fn read_busiest(&mut self, time: f64) {
        for &id in &self.followed {
            let Some(thread) = self.seen.get_mut(&id) else { continue };
            let memory = ProcessInfo::memory_of(thread.process);
            thread.samples.extend(memory.and_then(|memory| ThreadSample::read(thread.process, id, time, memory)));
        }
    }

    /// The threads, busiest first. CPU time from before the trial breaks ties.
    fn ranked(&self) -> impl Iterator<Item = (i32, &Thread)> {
        let mut threads: Vec<_> = self.seen.iter().map(|(&id, thread)| (id, thread)).collect();
        let nanoseconds = |sample: ThreadSample| (sample.cpu * 1e9) as u64;
        threads.sort_by_cached_key(|(_, thread)| Reverse([thread.totals(), thread.latest()].map(nanoseconds)));
        threads.into_iter()
    }

    /// Samples the state of the next `max` threads in turn.
    pub fn sample_states(&mut self, max: usize) {
        let Some((first, latest)) = self.span.filter(|_| self.state_error.is_none()) else { return };
        if self.state_queue.is_empty() {
            // Skip threads that have used no CPU time.
            let is_active = |thread: &Thread| first == latest || thread.totals().cpu > 0.0;
            let worth = self.seen.iter().filter(|(_, thread)| thread.latest().time >= latest && is_active(thread));
            self.state_queue = worth.map(|(&id, _)| id).collect();
        }
        for id in self.state_queue.drain(..max.min(self.state_queue.len())) {
            let Some(thread) = self.seen.get_mut(&id) else { continue };
            match state::of_thread(thread.process, id) {
                Ok(state) => state.into_iter().for_each(|state| *thread.states.entry(state).or_default() += 1),
                Err(error) => self.state_error = Some(error),
            }
        }
    }

    /// The number of threads that took part in the work, and their sampled states.
    pub fn working(&self) -> (usize, Result<BTreeMap<ThreadState, u32>, String>) {
        let max = self.seen.values().map(|thread| thread.totals().cpu).fold(0.0, f64::max);
        // An unfair lock can wake a thread again and again, and still keep it from all work.
        let starved =
            |thread: &Thread| thread.totals().switches > 0.0 && thread.states.contains_key(&ThreadState::Lock);
        let works = |thread: &&Thread| thread.totals().cpu > MIN_WORKER_SHARE * max || starved(thread);
        let mut states = BTreeMap::new();
        for (state, count) in self.seen.values().filter(works).flat_map(Thread::corrected_states) {
            *states.entry(state).or_default() += count;
        }
        (self.seen.values().filter(works).count(), self.state_error.clone().map_or(Ok(states), Err))
    }

    pub fn busiest(&self, page_counter: &mut PageCounter) -> Vec<ThreadStats> {
        let per_second = |count| rounded(Share::of(count, self.span.map_or(0.0, |(first, last)| last - first)).0);
        let mut most_read: Vec<_> = self.ranked().collect();
        most_read.sort_by_key(|(_, thread)| Reverse(thread.samples.len()));
        let is_followed = |id: i32| most_read.iter().take(MAX_FOLLOWED).any(|&(other, _)| other == id);
        let worker = |(id, thread): (i32, &Thread)| {
            let (totals, periods) = (thread.totals(), if is_followed(id) { MAX_PERIODS } else { COARSE_PERIODS });
            ThreadStats {
                name: process::thread_name(thread.process, id).map_or_else(
                    || thread.process_name.clone(),
                    |name| String::from_utf8_lossy(&name).trim_end().to_owned(),
                ),
                thread: id,
                process: thread.process,
                cpu: Share(per_second(totals.cpu).min(1.0)),
                run_queue: Share(per_second(totals.run_queue).min(1.0)),
                switches: per_second(totals.switches),
                memory: totals.memory,
                node_pages: page_counter.pages(thread.process, totals.memory),
                series: thread_series(&thread.samples, periods).filter(|_| totals.cpu > 0.0),
            }
        };
        let kept = self.ranked().enumerate().filter(|&(rank, (id, _))| rank < MAX_WORKERS || is_followed(id));
        kept.map(|(_, thread)| thread).map(worker).collect()
    }
}

impl Thread {
    fn latest(&self) -> ThreadSample {
        self.samples.last().copied().unwrap_or_default()
    }

    fn corrected_states(&self) -> BTreeMap<ThreadState, u32> {
        let totals = self.totals();
        state::corrected(&self.states, Share::of(totals.cpu + totals.run_queue, totals.time))
    }

    fn totals(&self) -> ThreadSample {
        self.latest().since(self.samples.first().copied().unwrap_or_default())
    }
}
