//! Locks that the states of threads do not show, since a runtime keeps the waiters: Python's global one, and Go's mutexes.

use std::collections::BTreeSet;

use corewise_model::explain::{Code, Finding};
use corewise_model::profile::Profile;
use corewise_model::telemetry::State;
use corewise_model::units::significant;

use super::advice::with;
use super::growth::scaling;
use super::seen::{Seen, Watched, known};
use super::waiting::{ON_A_THREAD, ONE_AT_A_TIME};

/// Of its CPUs. Threads that other programs hold up still ask for all of them.
const MOST_DEMAND: f64 = 0.75;

/// Each process wants to run Python all the time, and gets one CPU at most while its other threads sleep.
pub fn global_lock(seen: &Seen) -> Option<Finding> {
    let profile = known(seen.measured.profile.as_ref()?)?;
    seen.tiers.iter().filter(|tier| mostly_interprets(profile, tier.name)).find_map(|tier| {
        let threads = tier.threads?;
        let workers = threads.workers.iter().take(threads.working);
        let processes = BTreeSet::from_iter(workers.map(|worker| worker.process)).len();
        let asleep = tier.found(&[State::Lock, State::Thread]).filter(|&share| share >= ON_A_THREAD)?;
        (processes < tier.cpus.len() && fills_only(tier, processes)).then_some(())?;
        let (of, rate, used) = (seen.called(tier), seen.rate(), seen.server_on(tier.host)?.in_words());
        Some(Code::SleepingLock.finding(
            format!(
                "Python's global lock is the limit: the {} threads of {of} waited for one another {asleep} of the time, so at {rate} {used}.",
                threads.working
            ),
            format!(
                "Run {} worker processes, one for each CPU{}; the threads of one process cannot use a second CPU.",
                tier.cpus.len(),
                with(seen.worker_for_each_cpu(tier, processes))
            ),
        ))
    })
}

/// The interpreter's own code runs under the lock. Waiting for it takes too little CPU time to be sure of a sample.
fn mostly_interprets(profile: &Profile, tier: &str) -> bool {
    // A build without the lock is named python3.13t.
    let has_lock = |version: &str| !version.contains('t');
    let is_python = |module: &str| module.trim_start_matches("lib").strip_prefix("python").is_some_and(has_lock);
    let (mut inside, mut all) = (0, 0);
    for (_, frames, samples) in profile.stacks().filter(|(name, ..)| *name == tier) {
        inside += samples * u64::from(frames.last().is_some_and(|frame| is_python(&frame.module)));
        all += samples;
    }
    2 * inside > all
}

/// A server that filled its one CPU uses no more of several, though its threads share the work and requests queue.
pub fn one_cpu_of_many(few: &Seen, many: &Seen) -> Option<Finding> {
    let ([_], [tier]) = (&few.tiers[..], &many.tiers[..]) else { return None };
    let (threads, cpus) = (tier.threads?, tier.cpus.len() as f64);
    let was_full = few.measured.server_cpu_count() == 1 && !few.has_room();
    let is_shared = threads.working > 1 && threads.workers.first()?.demand() < many.full();
    let leaves_room = tier.used + threads.run_queue.mean < MOST_DEMAND * cpus;
    (was_full && is_shared && leaves_room && fills_only(tier, 1) && many.queued() > 2.0 * cpus).then(|| {
        Code::SleepingLock.finding(
            format!(
                "A sleeping lock is probably the limit: {}, and with {}, its {} threads together used only {} CPU.",
                scaling(few, many),
                many.queued_in_words(),
                threads.working,
                significant(tier.used, 2)
            ),
            many.lock_remedy() + ".",
        )
    })
}

/// Whether it wanted so many CPUs all the time, and used no more.
fn fills_only(tier: &Watched, cpus: usize) -> bool {
    let wanted = tier.used + tier.threads.map_or(0.0, |threads| threads.run_queue.mean);
    wanted >= ONE_AT_A_TIME.start * cpus as f64 && tier.used < ONE_AT_A_TIME.end * cpus as f64
}
