//! Each thread of a tier: its time on a CPU and waiting for one, and the states that it was found in.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use corewise_host::{Member, process};
use corewise_model::telemetry::{State, Worker};
use corewise_model::units::Share;

use crate::course::{Moment, course};
use crate::pages::Census;
use crate::series::rounded;
use crate::{MOST_PERIODS, state};

/// The busiest that are stored one by one.
const MOST_WORKERS: usize = 64;
/// So many are followed closely. The series of the others have few periods, which keeps a trial short to store.
const FOLLOWED: usize = 12;
const FEW_PERIODS: usize = 4;
/// A thread with less of the busiest one's CPU time is a master or a timer.
const WORKING: f64 = 0.05;

#[derive(Default)]
pub struct Threads {
    seen: BTreeMap<i32, Thread>,
    /// The times of the first and the latest reading of all.
    span: Option<(f64, f64)>,
    /// Those to read in between.
    followed: Vec<i32>,
    /// Those to look at next.
    turns: VecDeque<i32>,
    /// Why a look was refused.
    refusal: Option<String>,
}

struct Thread {
    process: i32,
    process_name: String,
    moments: Vec<Moment>,
    states: BTreeMap<State, u32>,
}

impl Threads {
    /// The seconds on a run queue and the context switches of all threads since the first reading.
    pub fn read(&mut self, members: &[Member], time: f64) -> Result<(f64, f64), String> {
        for (member, &id) in members.iter().flat_map(|member| member.threads.iter().map(move |id| (member, id))) {
            let Some(now) = Moment::read(member.pid, id, time, member.memory) else { continue };
            let thread = self.seen.entry(id).or_insert_with(|| Thread {
                process: member.pid,
                process_name: member.name.clone(),
                // One that was not in the reading before has done all its work since.
                moments: Vec::from_iter(self.span.map(|(_, time)| Moment { time, ..Moment::default() })),
                states: BTreeMap::new(),
            });
            thread.moments.push(now);
        }
        if self.seen.values().all(|thread| thread.latest().switches == 0.0) {
            return Err("the kernel keeps no /proc/PID/schedstat (CONFIG_SCHED_INFO)".to_owned());
        }
        self.span = Some((self.span.map_or(time, |(first, _)| first), time));
        self.followed =
            self.ranked().filter(|(_, thread)| thread.latest().time == time).map(|(id, _)| id).take(FOLLOWED).collect();
        let done = self.seen.values().map(Thread::done);
        Ok(done.fold((0.0, 0.0), |(run_queue, switches), done| (run_queue + done.run_queue, switches + done.switches)))
    }

    /// Reads only the busiest, for a tier that is too large to be read often.
    pub fn follow(&mut self, time: f64) {
        for &id in &self.followed {
            let Some(thread) = self.seen.get_mut(&id) else { continue };
            let memory = Member::memory_of(thread.process);
            thread.moments.extend(memory.and_then(|memory| Moment::read(thread.process, id, time, memory)));
        }
    }

    /// The busiest first. Until the trial has shown which those are, the time before it decides.
    fn ranked(&self) -> impl Iterator<Item = (i32, &Thread)> {
        let mut threads: Vec<_> = self.seen.iter().map(|(&id, thread)| (id, thread)).collect();
        let nanoseconds = |moment: Moment| (moment.cpu * 1e9) as u64;
        threads.sort_by_cached_key(|(_, thread)| Reverse([thread.done(), thread.latest()].map(nanoseconds)));
        threads.into_iter()
    }

    pub fn look(&mut self, most: usize) {
        let Some((first, latest)) = self.span.filter(|_| self.refusal.is_none()) else { return };
        if self.turns.is_empty() {
            // Looks at threads that never stir would be wasted.
            let stirs = |thread: &Thread| first == latest || thread.done().cpu > 0.0;
            let worth = self.seen.iter().filter(|(_, thread)| thread.latest().time >= latest && stirs(thread));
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
        for (state, looks) in self.seen.values().filter(works).flat_map(Thread::found) {
            *states.entry(state).or_default() += looks;
        }
        (self.seen.values().filter(works).count(), self.refusal.clone().map_or(Ok(states), Err))
    }

    pub fn busiest(&self, census: &mut Census) -> Vec<Worker> {
        let per_second = |count| rounded(Share::of(count, self.span.map_or(0.0, |(first, last)| last - first)).0);
        let mut most_read: Vec<_> = self.ranked().collect();
        most_read.sort_by_key(|(_, thread)| Reverse(thread.moments.len()));
        let is_followed = |id: i32| most_read.iter().take(FOLLOWED).any(|&(other, _)| other == id);
        let worker = |(id, thread): (i32, &Thread)| {
            let (done, periods) = (thread.done(), if is_followed(id) { MOST_PERIODS } else { FEW_PERIODS });
            Worker {
                name: process::thread_name(thread.process, id).map_or_else(
                    || thread.process_name.clone(),
                    |name| String::from_utf8_lossy(&name).trim_end().to_owned(),
                ),
                thread: id,
                process: thread.process,
                cpu: Share(per_second(done.cpu).min(1.0)),
                run_queue: Share(per_second(done.run_queue).min(1.0)),
                switches: per_second(done.switches),
                memory: done.memory,
                node_pages: census.pages(thread.process, done.memory),
                course: course(&thread.moments, periods).filter(|_| done.cpu > 0.0),
            }
        };
        let kept = self.ranked().enumerate().filter(|&(rank, (id, _))| rank < MOST_WORKERS || is_followed(id));
        kept.map(|(_, thread)| thread).map(worker).collect()
    }
}

impl Thread {
    fn latest(&self) -> Moment {
        self.moments.last().copied().unwrap_or_default()
    }

    fn found(&self) -> BTreeMap<State, u32> {
        let done = self.done();
        state::corrected(&self.states, Share::of(done.cpu + done.run_queue, done.time))
    }

    fn done(&self) -> Moment {
        self.latest().since(self.moments.first().copied().unwrap_or_default())
    }
}
