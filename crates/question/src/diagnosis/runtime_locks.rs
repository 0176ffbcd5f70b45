//! Locks that thread states do not show because a runtime manages the waiters, such as Python's GIL and Go's mutexes.

use std::collections::BTreeSet;

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::profile::{CpuProfile, Runtime, StackFrame};
use corewise_model::telemetry::ThreadState;
use corewise_model::units::{counted, significant};

use super::advice::flag_hint;
use super::scaling::describe_scaling;
use super::view::{TierView, TrialView, known};
use super::waiting::{MIN_THREAD_WAIT, SERIALISED_CPU_USE};

/// A serialised tier asks for less than this share of its CPUs. One that other programs hold up asks for all.
const MAX_CPU_DEMAND: f64 = 0.75;

/// Finds Python's or Ruby's global lock: each process always has code to run, but uses one CPU at most while its other threads sleep.
pub fn global_lock(view: &TrialView) -> Option<Finding> {
    let profile = known(view.measured.profile.as_ref()?)?;
    view.tiers.iter().find_map(|tier| {
        let (lock, threads) = (interpreter_lock(profile, tier.name)?, tier.threads?);
        let workers = threads.workers.iter().take(threads.working);
        let processes = BTreeSet::from_iter(workers.map(|worker| worker.process)).len();
        let asleep = tier.state_share(&[ThreadState::Lock, ThreadState::Thread]).filter(|&share| share >= MIN_THREAD_WAIT)?;
        (processes < tier.cpus.len() && fills_only(tier, processes)).then_some(())?;
        let (of, rate, used) = (view.tier_label(tier), view.describe_rate(), view.server_on(tier.host)?.describe());
        let threads = counted(threads.working as f64, "thread");
        let more = flag_hint(view.worker_for_each_cpu(tier, processes));
        Some(FindingCode::SleepingLock.finding(
            format!("{lock} is the bottleneck: the {threads} of {of} waited for one another {asleep} of the time, so at {rate} {used}."),
            format!("Run {} worker processes, one for each CPU{more}; the threads of one process cannot use a second CPU.", tier.cpus.len()),
        ))
    })
}

/// The global lock of the interpreter in which a tier spends most of its time. Waiting for the lock takes too little CPU
/// time to show in a profile.
fn interpreter_lock(profile: &CpuProfile, tier: &str) -> Option<&'static str> {
    const PYTHON: &str = "Python's global interpreter lock";
    const RUBY: &str = "Ruby's global VM lock";
    let lock_of = |frame: &StackFrame| match (&frame.source, frame.module.trim_start_matches("lib")) {
        (Some(source), _) => (source.runtime == Runtime::Python).then_some(PYTHON),
        // A build without the lock is named python3.13t.
        (None, module) if module.strip_prefix("python").is_some_and(|version| !version.contains('t')) => Some(PYTHON),
        (None, module) => module.starts_with("ruby").then_some(RUBY),
    };
    let own = profile.stacks().filter(|(name, ..)| *name == tier);
    let each = Vec::from_iter(own.map(|(_, frames, samples)| (frames.last().and_then(|it| lock_of(it)), samples)));
    let all: u64 = each.iter().map(|(_, samples)| samples).sum();
    let under = |lock| each.iter().filter(|it| it.0 == Some(lock)).map(|(_, samples)| samples).sum::<u64>();
    [PYTHON, RUBY].into_iter().find(|&lock| 2 * under(lock) > all)
}

/// Finds a server that saturated one CPU and uses no more when given several, though its threads share the work and
/// requests queue.
pub fn one_cpu_of_many(few: &TrialView, many: &TrialView) -> Option<Finding> {
    let ([_], [tier]) = (&few.tiers[..], &many.tiers[..]) else { return None };
    let (threads, cpus) = (tier.threads?, tier.cpus.len() as f64);
    let was_full = few.measured.server_cpu_count() == 1 && !few.has_spare_cpu();
    let is_shared = threads.working > 1 && threads.workers.first()?.demand() < many.full_threshold();
    let leaves_room = tier.used + threads.run_queue.mean < MAX_CPU_DEMAND * cpus;
    (was_full && is_shared && leaves_room && fills_only(tier, 1) && many.in_flight() > 2.0 * cpus).then(|| {
        let (scaling, in_flight) = (describe_scaling(few, many), many.describe_in_flight());
        let (count, used) = (threads.working, significant(tier.used, 2));
        let message = format!("A sleeping lock is probably the bottleneck: {scaling}, and with {in_flight}, its {count} threads together used only {used} CPU.");
        FindingCode::SleepingLock.finding(message, many.lock_remedy() + ".")
    })
}

/// Whether a tier always had work for `cpus` CPUs, and used no more than those.
fn fills_only(tier: &TierView, cpus: usize) -> bool {
    let demand = tier.used + tier.threads.map_or(0.0, |threads| threads.run_queue.mean);
    demand >= SERIALISED_CPU_USE.start * cpus as f64 && tier.used < SERIALISED_CPU_USE.end * cpus as f64
}
