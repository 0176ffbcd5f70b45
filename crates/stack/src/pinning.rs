//! Finds the workers of a running stack, pins each to a slot (a set of CPUs), and reads the affinity back.
//!
//! It works from outside and knows no particular server. The widest level of a program's process tree is its workers,
//! and those above are its masters. Within a process, threads whose names differ only by a number are a pool.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use corewise_host::process;
use corewise_model::cpus::CpuList;
use corewise_model::doubts::Doubt;
use corewise_sys::{affinity, cpu_clock};
use procfs::{Current, LoadAverage};

use crate::server_process::ServerProcess;
use crate::{readback, slots};

/// A scan is followed by a pause of this many times its CPU time, since it runs during a measurement.
const PAUSE_FACTOR: u32 = 200;
/// The time between scans while no thread is created, which is how long a shrunken pool can go unnoticed.
const IDLE_SCAN_INTERVAL: Duration = Duration::from_secs(1);

/// The CPUs assigned to each thread id.
type Affinities = BTreeMap<i32, CpuList>;

#[derive(Default)]
pub struct WorkerPinning {
    tiers: Vec<PinnedTier>,
    last: Option<Scan>,
}

struct Scan {
    at: Instant,
    cost: Duration,
    /// The last id that the kernel had assigned to any thread.
    newest: Option<u32>,
}

/// The copies of one tier in one replica.
struct PinnedTier {
    subject: String,
    supervisors: Vec<i32>,
    slots: Vec<CpuList>,
    affinities: Affinities,
}

impl WorkerPinning {
    pub fn new(processes: &[ServerProcess]) -> Self {
        let mut tiers = Vec::<PinnedTier>::new();
        for ServerProcess { launch, program, .. } in processes.iter().filter(|it| !it.launch.place.slots.is_empty()) {
            let (subject, slots, supervisor) = (launch.subject(), &launch.place.slots, program.supervisor());
            match tiers.iter_mut().find(|tier| tier.subject == subject && tier.slots == *slots) {
                Some(tier) => tier.supervisors.push(supervisor),
                None => tiers.push(PinnedTier {
                    subject,
                    supervisors: vec![supervisor],
                    slots: slots.clone(),
                    affinities: Affinities::new(),
                }),
            }
        }
        Self { tiers, last: None }
    }

    /// Pins new workers. While nothing on the host starts a thread, most calls only read /proc/loadavg.
    pub fn pin_new_workers(&mut self) {
        if self.tiers.is_empty() || self.last.as_ref().is_some_and(|last| last.at.elapsed() < last.cost * PAUSE_FACTOR)
        {
            return;
        }
        let newest = LoadAverage::current().ok().map(|load| load.latest_pid);
        if self.last.as_ref().is_some_and(|last| last.newest == newest && last.at.elapsed() < IDLE_SCAN_INTERVAL) {
            return;
        }
        let began = cpu_clock::of_this_thread();
        self.tiers.iter_mut().for_each(PinnedTier::pin);
        // The first scan's cost is ignored: it moves every thread, and the server may still be starting more.
        let cost = if self.last.is_some() { cpu_clock::of_this_thread().saturating_sub(began) } else { Duration::ZERO };
        self.last = Some(Scan { at: Instant::now(), cost, newest });
    }

    /// For each tier, a doubt about the first thread whose affinity differs from what was set.
    pub fn read_back(&self) -> impl Iterator<Item = Doubt> {
        self.tiers.iter().filter_map(|tier| {
            let setting = format!("{} pinning of a thread", tier.subject);
            let compare = |(&thread, expected): (&i32, &CpuList)| {
                readback::compare(&setting, expected, &affinity::of_thread(thread).ok()?.into_iter().collect())
            };
            tier.affinities.iter().find_map(compare)
        })
    }

    /// A doubt if pinning was requested but changed nothing.
    pub fn no_effect_doubt(&self) -> Option<Doubt> {
        let is_unpinned = |tier: &PinnedTier| {
            let all = slots::cpus(&tier.slots);
            tier.affinities.values().all(|cpus| *cpus == all)
        };
        (!self.tiers.is_empty() && self.tiers.iter().all(is_unpinned)).then(Doubt::nothing_to_pin)
    }
}

impl PinnedTier {
    fn pin(&mut self) {
        let mut affinities = Affinities::new();
        for (pid, slots) in self.slots_of_processes() {
            self.assign_threads(pid, slots, &mut affinities);
        }
        // A thread that has changed its own affinity, or that cannot be moved, is left for the read-back to report.
        for (&thread, cpus) in affinities.iter().filter(|(thread, cpus)| self.affinities.get(thread) != Some(cpus)) {
            let _ = affinity::pin_thread(thread, cpus);
        }
        self.affinities = affinities;
    }

    fn slots_of_processes(&self) -> Vec<(i32, &[CpuList])> {
        let (mut masters, mut workers, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for &supervisor in &self.supervisors {
            let next = |parents: &Vec<i32>| Some(parents.iter().copied().flat_map(process::children).collect());
            let generations = std::iter::successors(Some(process::children(supervisor)), next);
            let generations: Vec<Vec<i32>> = generations.take_while(|pids| !pids.is_empty()).collect();
            let Some(widest) = (0..generations.len()).max_by_key(|&depth| generations[depth].len()) else { continue };
            masters.extend(generations[..widest].concat());
            workers.extend(&generations[widest]);
            others.extend(generations[widest + 1..].concat());
        }
        // A child inherits its master's affinity. So a master that keeps forking, or has threads, is left unpinned.
        let is_steady = self.affinities.is_empty() || workers.iter().all(|pid| self.affinities.contains_key(pid));
        let is_pinned =
            |pid: &i32| is_steady && workers.len() >= self.slots.len() && process::threads(*pid).count() == 1;
        let (pinned, unpinned): (Vec<i32>, Vec<i32>) = masters.into_iter().partition(is_pinned);
        let pinned = pinned.into_iter().zip(self.slots.chunks(1).cycle());
        let unpinned = unpinned.into_iter().chain(others).map(|pid| (pid, &self.slots[..]));
        self.assign(workers, &self.slots).chain(pinned).chain(unpinned).collect()
    }

    /// Threads without a name of their own get all the slots: in a runtime such as Go's, any of them may be busy.
    fn assign_threads(&self, pid: i32, slots: &[CpuList], affinities: &mut Affinities) {
        let (all, mut pools) = (slots::cpus(slots), BTreeMap::<_, Vec<i32>>::new());
        let name = |thread| (slots.len() > 1).then(|| process::thread_name(pid, thread)).flatten();
        let inherited = name(pid);
        for thread in process::threads(pid) {
            match name(thread).filter(|name| Some(name) != inherited.as_ref()) {
                Some(mut name) => {
                    name.retain(|byte| !byte.is_ascii_digit());
                    pools.entry(name).or_default().push(thread);
                }
                None => drop(affinities.insert(thread, all.clone())),
            }
        }
        let assigned = pools.into_values().flat_map(|pool| self.assign(pool, slots));
        affinities.extend(assigned.map(|(thread, slots)| (thread, slots::cpus(slots))));
    }

    fn assign<'a>(&self, ids: Vec<i32>, slots: &'a [CpuList]) -> impl Iterator<Item = (i32, &'a [CpuList])> + use<'a> {
        let assigned = slots::assign(&ids.iter().map(|id| self.affinities.get(id)).collect::<Vec<_>>(), slots);
        ids.into_iter().zip(assigned)
    }
}
