//! Limits that keep requests waiting while CPUs idle: a lock, a pool or a backlog.

use std::time::Duration;

use corewise_model::explain::{Code, Finding};
use corewise_model::telemetry::State;
use corewise_model::units::{Share, readable_number};

use super::advice::with;
use super::seen::{Seen, Usage, Watched, greatest};

/// Of the workers' time. One of two workers behind a lock that is never free waits half the time.
const ON_A_LOCK: Share = Share(0.2);
pub const ON_A_THREAD: Share = Share(0.35);
/// Of the one thread that holds a busy lock, what few looks are sure to show.
const HOLDERS: f64 = 0.35;
/// The most CPUs that threads which take turns can fill, with their switching.
pub const ONE_AT_A_TIME: std::ops::Range<f64> = 0.8..1.25;
/// Of the workers' time, the least waiting that more of them could make use of.
const WAITING: Share = Share(0.1);
/// The least that a dropped packet costs.
const RETRANSMISSION: Duration = Duration::from_millis(200);
/// The errors that an objective allows unless told otherwise.
const NOTICEABLE: Share = Share(0.001);
/// No usual backlog overflows with fewer requests under way.
const USUAL_BACKLOG: f64 = 500.0;

pub fn sleeping_lock(seen: &Seen) -> Option<Finding> {
    // On a busy machine the waiters also wait for a CPU each time that they are woken, which says nothing of the lock.
    let leaves_room = |usage: Usage| Share(usage.server.0 + usage.generator.0) < seen.full();
    seen.tiers.iter().filter(|tier| leaves_room(seen.usage_of(tier))).find_map(|tier| {
        let (workers, on_lock) = (tier.threads?.working, tier.found(&[State::Lock])?);
        let unhindered = (1.0 - Share::of(tier.threads?.run_queue.mean, workers as f64).0).max(0.5);
        let (share, what) = match on_lock.0 >= ON_A_LOCK.0 * unhindered {
            true => (on_lock, "it"),
            false => (takes_turns(seen, tier)?, "one another"),
        };
        // Idle workers may queue on a lock for the next connection. Those have no request to hold up.
        let holds_requests_up = seen.queued() >= 1.0 + share.0 * on_all_hosts(seen, tier) / 2.0;
        let (of, rate, used) = (seen.called(tier), seen.rate(), seen.server_on(tier.host)?.in_words());
        (holds_requests_up && workers > 1).then(|| {
            Code::SleepingLock.finding(
                format!("A sleeping lock is the limit: the {workers} workers of {of} waited for {what} {share} of the time, so at {rate} {used}."),
                seen.lock_remedy() + ".",
            )
        })
    })
}

/// The workers that the requests under way are shared among.
fn on_all_hosts(seen: &Seen, tier: &Watched) -> f64 {
    seen.copies(tier).filter_map(|copy| copy.threads).map(|threads| threads.working as f64).sum()
}

/// Many runtimes sleep in the same call for a lock as for work. How long they did so, if that can only be a lock.
fn takes_turns(seen: &Seen, tier: &Watched) -> Option<Share> {
    let share = tier.found(&[State::Lock, State::Thread]).filter(|&share| share >= ON_A_THREAD)?;
    let one_does_all = tier.threads?.workers.first()?.demand() >= seen.full();
    // Somebody has to hold it. Threads that all sleep like this wait for a time, as a database's do.
    let is_held = (1.0 - share.0) * tier.threads?.working as f64 >= HOLDERS;
    // With an event loop at work, the requests may as well be waiting for a back end.
    let only_a_lock = ONE_AT_A_TIME.contains(&tier.used) || tier.found(&[State::Idle])? == Share(0.0);
    (is_held && only_a_lock && !one_does_all && seen.has_room()).then_some(share)
}

pub fn pool(seen: &Seen) -> Option<Finding> {
    let taken = |tier: &Watched| match tier.is_backend {
        // A back end's thread that waits for its peer waits for the next query.
        true => tier.found(&[State::Running, State::Sleep, State::Disk]),
        false => tier.found(&[State::Running, State::Peer, State::Sleep, State::Disk]),
    };
    // Workers that only run, or wait for a CPU to run on, gain nothing from being more than the CPUs.
    let could_grow = |tier: &&Watched| {
        tier.found(&[State::Peer, State::Sleep, State::Disk]).is_some_and(|waiting| waiting >= WAITING)
            || tier.threads.is_some_and(|threads| threads.working < tier.cpus.len())
    };
    let pools =
        seen.tiers.iter().filter(could_grow).filter_map(|tier| Some((tier, tier.threads?.working, taken(tier)?)));
    let full =
        pools.filter(|&(tier, _, taken)| taken >= seen.full() && seen.queued() > 1.25 * on_all_hosts(seen, tier));
    let (tier, size, taken) = full.min_by_key(|&(_, size, _)| size).filter(|_| seen.has_room())?;
    let waiting = tier.found(&[State::Peer, State::Sleep])?;
    let workers = if size == 1 { "the one worker of".to_owned() } else { format!("the {size} workers of") };
    Some(Code::PoolTooSmall.finding(
        format!(
            "The pool of workers is too small: {workers} {} had a request {taken} of the time ({waiting} waiting on a back end or asleep), with {}, while {}.",
            seen.called(tier), seen.queued_in_words(), seen.server_on(tier.host)?.in_words()
        ),
        format!("Enlarge the pool{}, or make what it waits for faster.", with(seen.larger_pool(tier, size))),
    ))
}

/// `unexplained` is whether no other limit was found.
pub fn backlog(seen: &Seen, unexplained: bool) -> Option<Finding> {
    let each =
        seen.tiers.iter().filter_map(|tier| Some((tier.host, tier.host.read(|it| &it.tcp)?.listen_overflows.mean)));
    let (host, dropped) = greatest(each, |&(_, dropped)| dropped)?;
    let (measured, server) = (seen.measured, seen.server_on(host)?);
    let (requests, opened) = (measured.observed(None), measured.per_second(measured.connections_opened).0);
    // The count is of every listener in the network namespace, so this trial's own requests must have suffered.
    let suffered = Share::of(requests.misses(RETRANSMISSION) as f64, requests.scheduled() as f64);
    let are_ours = opened > 0.0 && Share::of(dropped, opened) >= NOTICEABLE && suffered >= NOTICEABLE;
    // A server that is overloaded, for whatever reason, overflows any backlog in the end.
    let is_overloaded = seen.queued() >= USUAL_BACKLOG || (seen.load.is_paced() && seen.is_spent());
    (are_ours && (unexplained || !is_overloaded)).then(|| {
        Code::BacklogTooSmall.finding(
            format!(
                "The listen backlog is too small: it dropped {} connections a second{}, and {suffered} of the requests took over 200 ms or failed, while {}.",
                readable_number(dropped), seen.on(host), server.in_words()
            ),
            format!("Raise the server's backlog{}, and net.core.somaxconn, which caps it.", with(seen.larger_backlog())),
        )
    })
}
