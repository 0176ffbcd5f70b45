//! Bottlenecks that keep requests waiting while CPUs are idle: a lock, a worker pool or a listen backlog.

use std::time::Duration;

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::telemetry::ThreadState;
use corewise_model::units::{Share, counted};

use super::advice::flag_hint;
use super::view::{CpuUsage, TierView, TrialView, max_by_value};

/// The share of their time that workers must sleep on a lock. Two workers behind a busy lock each wait half the time.
const MIN_LOCK_WAIT: Share = Share(0.2);
/// The share of their time that workers must wait on a lock or on another thread, where the two cannot be told apart.
pub const MIN_THREAD_WAIT: Share = Share(0.35);
/// A busy lock always has one holder that is awake. Few samples are only sure to show this much of it.
const MIN_AWAKE_THREADS: f64 = 0.35;
/// The CPUs that serialised threads use together, context switches included.
pub const SERIALISED_CPU_USE: std::ops::Range<f64> = 0.8..1.25;
/// The share of their time that workers must be blocked for a larger pool to help.
const MIN_BLOCKED_SHARE: Share = Share(0.1);
/// The shortest delay that a dropped packet causes.
const MIN_RETRANSMIT_DELAY: Duration = Duration::from_millis(200);
/// The share of requests that must suffer: an SLO's default error budget.
const MIN_AFFECTED_SHARE: Share = Share(0.001);
/// No common listen backlog overflows with fewer requests in flight.
const TYPICAL_BACKLOG: f64 = 500.0;

pub fn sleeping_lock(view: &TrialView) -> Option<Finding> {
    // On a busy machine the waiters also wait for a CPU each time that they are woken, which says nothing of the lock.
    let leaves_room = |usage: CpuUsage| Share(usage.server.0 + usage.generator.0) < view.full_threshold();
    view.tiers.iter().filter(|tier| leaves_room(view.usage_of(tier))).find_map(|tier| {
        let (workers, on_lock) = (tier.threads?.working, tier.state_share(&[ThreadState::Lock])?);
        let unhindered = (1.0 - Share::of(tier.threads?.run_queue.mean, workers as f64).0).max(0.5);
        let (share, what) = match on_lock.0 >= MIN_LOCK_WAIT.0 * unhindered {
            true => (on_lock, "it"),
            false => (serialised_share(view, tier)?, "one another"),
        };
        // Idle workers may queue on a lock for the next connection. Those have no request to hold up.
        let holds_requests_up = view.in_flight() >= 1.0 + share.0 * total_workers(view, tier) / 2.0;
        let (of, rate, used) = (view.tier_label(tier), view.describe_rate(), view.server_on(tier.host)?.describe());
        (holds_requests_up && workers > 1).then(|| {
            FindingCode::SleepingLock.finding(
                format!("A sleeping lock is the bottleneck: the {workers} workers of {of} waited for {what} {share} of the time, so at {rate} {used}."),
                view.lock_remedy() + ".",
            )
        })
    })
}

/// The number of a tier's working threads on all hosts.
fn total_workers(view: &TrialView, tier: &TierView) -> f64 {
    view.instances(tier).filter_map(|copy| copy.threads).map(|threads| threads.working as f64).sum()
}

/// The share of time that workers waited for one another, if only a lock can explain it. Many runtimes use the same
/// system call to wait for a lock and for work.
fn serialised_share(view: &TrialView, tier: &TierView) -> Option<Share> {
    let share =
        tier.state_share(&[ThreadState::Lock, ThreadState::Thread]).filter(|&share| share >= MIN_THREAD_WAIT)?;
    let one_does_all = tier.threads?.workers.first()?.demand() >= view.full_threshold();
    // A lock needs a holder. If all threads sleep like this, they are waiting on timers, as a database's do.
    let is_held = (1.0 - share.0) * tier.threads?.working as f64 >= MIN_AWAKE_THREADS;
    // With an event loop at work, the requests may as well be waiting for a back end.
    let only_a_lock = SERIALISED_CPU_USE.contains(&tier.used) || tier.state_share(&[ThreadState::Idle])? == Share(0.0);
    (is_held && only_a_lock && !one_does_all && view.has_spare_cpu()).then_some(share)
}

pub fn pool(view: &TrialView) -> Option<Finding> {
    let occupied = |tier: &TierView| match tier.is_backend {
        // A back end's thread that waits for its peer waits for the next query.
        true => tier.state_share(&[ThreadState::Running, ThreadState::Sleep, ThreadState::Disk]),
        false => tier.state_share(&[ThreadState::Running, ThreadState::Peer, ThreadState::Sleep, ThreadState::Disk]),
    };
    // Workers that never block gain nothing from outnumbering the CPUs.
    let could_grow = |tier: &&TierView| {
        tier.state_share(&[ThreadState::Peer, ThreadState::Sleep, ThreadState::Disk])
            .is_some_and(|waiting| waiting >= MIN_BLOCKED_SHARE)
            || tier.threads.is_some_and(|threads| threads.working < tier.cpus.len())
    };
    let pools =
        view.tiers.iter().filter(could_grow).filter_map(|tier| Some((tier, tier.threads?.working, occupied(tier)?)));
    let full = pools.filter(|&(tier, _, occupied)| {
        occupied >= view.full_threshold() && view.in_flight() > 1.25 * total_workers(view, tier)
    });
    let (tier, size, occupied) = full.min_by_key(|&(_, size, _)| size).filter(|_| view.has_spare_cpu())?;
    let waiting = tier.state_share(&[ThreadState::Peer, ThreadState::Sleep])?;
    let workers = if size == 1 { "the only worker of".to_owned() } else { format!("the {size} workers of") };
    Some(FindingCode::PoolTooSmall.finding(
        format!(
            "The worker pool is too small: {workers} {} had a request {occupied} of the time ({waiting} waiting on a back end or asleep), with {}, while {}.",
            view.tier_label(tier), view.describe_in_flight(), view.server_on(tier.host)?.describe()
        ),
        format!("Enlarge the pool{}, or speed up what its workers wait for.", flag_hint(view.larger_pool(tier, size))),
    ))
}

/// `unexplained` says that no other bottleneck was found.
pub fn backlog(view: &TrialView, unexplained: bool) -> Option<Finding> {
    let each =
        view.tiers.iter().filter_map(|tier| Some((tier.host, tier.host.read(|it| &it.tcp)?.listen_overflows.mean)));
    let (host, dropped) = max_by_value(each, |&(_, dropped)| dropped)?;
    let (measured, server) = (view.measured, view.server_on(host)?);
    let (requests, opened) = (measured.observed(None), measured.per_second(measured.connections_opened).0);
    // The count is of every listener in the network namespace, so this trial's own requests must have suffered.
    let suffered = Share::of(requests.misses(MIN_RETRANSMIT_DELAY) as f64, requests.scheduled() as f64);
    let are_ours = opened > 0.0 && Share::of(dropped, opened) >= MIN_AFFECTED_SHARE && suffered >= MIN_AFFECTED_SHARE;
    // A server that is overloaded, for whatever reason, overflows any backlog in the end.
    let is_overloaded = view.in_flight() >= TYPICAL_BACKLOG || (view.load.is_paced() && view.is_exhausted());
    (are_ours && (unexplained || !is_overloaded)).then(|| {
        FindingCode::BacklogTooSmall.finding(
            format!(
                "The listen backlog is too small: it dropped {} per second{}, and {suffered} of the requests took over 200 ms or failed, while {}.",
                counted(dropped, "connection"), view.on_host(host), server.describe()
            ),
            format!("Raise the server's backlog{}, and net.core.somaxconn, which caps it.", flag_hint(view.larger_backlog())),
        )
    })
}
