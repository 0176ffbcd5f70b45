//! Each thread of a tier: its time on a CPU and waiting for one, and the states that it was found in.

use std::collections::{BTreeMap, VecDeque};

use corewise_host::{Member, process};
use corewise_model::telemetry::{State, Worker};
use corewise_model::units::Share;

use crate::pages::Census;
use crate::series::rounded;
use crate::{read, state};

/// The most that are stored one by one.
const MOST_WORKERS: usize = 64;
/// A thread with less of the busiest one's CPU time is a master or a timer.
const WORKING: f64 = 0.05;

#[derive(Default)]
pub struct Threads {
    seen: BTreeMap<i32, Thread>,
    /// The times of the first and the latest reading.
    span: Option<(f64, f64)>,
    /// Those to look at next.
    turns: VecDeque<i32>,
    /// Why a look was refused.
    refusal: Option<String>,
}

struct Thread {
    process: i32,
    process_name: String,
    memory: u64,
    first: Counters,
    latest: Counters,
    /// The time of the latest reading that it was in.
    alive: f64,
    states: BTreeMap<State, u32>,
}

#[derive(Clone, Copy, Default)]
struct Counters {
    /// Seconds.
    cpu: f64,
    run_queue: f64,
    /// Each time that it got a CPU.
    switches: f64,
}

impl Threads {
    /// The seconds on a run queue and the context switches of all threads since the first reading.
    pub fn read(&mut self, members: &[Member], time: f64) -> Result<(f64, f64), String> {
        for (member, &id) in members.iter().flat_map(|member| member.threads.iter().map(move |id| (member, id))) {
            let Some(latest) = counters(member.pid, id) else { continue };
            let thread = self.seen.entry(id).or_insert_with(|| Thread {
                process: member.pid,
                process_name: member.name.clone(),
                memory: 0,
                // All that a thread born in the trial has done is the trial's.
                first: if self.span.is_some() { Counters::default() } else { latest },
                latest,
                alive: time,
                states: BTreeMap::new(),
            });
            (thread.latest, thread.alive, thread.memory) = (latest, time, member.memory);
        }
        if self.seen.values().all(|thread| thread.latest.switches == 0.0) {
            return Err("the kernel keeps no /proc/PID/schedstat (CONFIG_SCHED_INFO)".to_owned());
        }
        self.span = Some((self.span.map_or(time, |(first, _)| first), time));
        let done = self.seen.values().map(Thread::done);
        Ok(done.fold((0.0, 0.0), |(run_queue, switches), done| (run_queue + done.run_queue, switches + done.switches)))
    }

    pub fn look(&mut self, most: usize) {
        let Some((first, latest)) = self.span.filter(|_| self.refusal.is_none()) else { return };
        if self.turns.is_empty() {
            // Looks at threads that never stir would be wasted.
            let stirs = |thread: &Thread| first == latest || thread.done().cpu > 0.0;
            let worth = self.seen.iter().filter(|(_, thread)| thread.alive == latest && stirs(thread));
            self.turns = worth.map(|(&id, _)| id).collect();
        }
        for id in self.turns.drain(..most.min(self.turns.len())) {
            let Some(thread) = self.seen.get_mut(&id) else { continue };
            match state::of_thread(thread.process, id) {
                Ok(state) => state.into_iter().for_each(|state| *thread.states.entry(state).or_default() += 1),
                Err(refusal) => self.refusal = Some(refusal),
            }
        }
    }

    /// How many took part in the work, and the states that those were found in.
    pub fn working(&self) -> (usize, Result<BTreeMap<State, u32>, String>) {
        let most = self.seen.values().map(|thread| thread.done().cpu).fold(0.0, f64::max);
        // An unfair lock can wake a thread again and again, and still keep it from all work.
        let starved = |thread: &Thread| thread.done().switches > 0.0 && thread.states.contains_key(&State::Lock);
        let works = |thread: &&Thread| thread.done().cpu > WORKING * most || starved(thread);
        let mut states = BTreeMap::new();
        for (&state, looks) in self.seen.values().filter(works).flat_map(|thread| &thread.states) {
            *states.entry(state).or_default() += looks;
        }
        (self.seen.values().filter(works).count(), self.refusal.clone().map_or(Ok(states), Err))
    }

    pub fn busiest(&self, census: &mut Census) -> Vec<Worker> {
        let per_second = |count| rounded(Share::of(count, self.span.map_or(0.0, |(first, last)| last - first)).0);
        let mut threads: Vec<_> = self.seen.iter().collect();
        threads.sort_by(|(_, one), (_, other)| other.done().cpu.total_cmp(&one.done().cpu));
        let worker = |(&id, thread): (&i32, &Thread)| Worker {
            name: process::thread_name(thread.process, id).map_or_else(
                || thread.process_name.clone(),
                |name| String::from_utf8_lossy(&name).trim_end().to_owned(),
            ),
            thread: id,
            process: thread.process,
            cpu: Share(per_second(thread.done().cpu).min(1.0)),
            run_queue: Share(per_second(thread.done().run_queue).min(1.0)),
            switches: per_second(thread.done().switches),
            memory: thread.memory,
            node_pages: census.pages(thread.process, thread.memory),
        };
        threads.into_iter().take(MOST_WORKERS).map(worker).collect()
    }
}

impl Thread {
    /// An id that was used again starts from less.
    fn done(&self) -> Counters {
        let grown = |figure: fn(Counters) -> f64| (figure(self.latest) - figure(self.first)).max(0.0);
        Counters {
            cpu: grown(|counters| counters.cpu),
            run_queue: grown(|counters| counters.run_queue),
            switches: grown(|counters| counters.switches),
        }
    }
}

/// None if the thread has ended.
fn counters(process: i32, thread: i32) -> Option<Counters> {
    let text = read(format!("/proc/{process}/task/{thread}/schedstat")).ok()?;
    let mut numbers = text.split_ascii_whitespace().map_while(|word| word.parse::<f64>().ok());
    Some(Counters { cpu: numbers.next()? / 1e9, run_queue: numbers.next()? / 1e9, switches: numbers.next()? })
}
