//! Splits the time of the mean request by Little's law: the mean number of threads in a state, divided by the
//! throughput, is the time that a request spends in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use corewise_model::telemetry::ThreadState;
use corewise_model::units::Share;
use corewise_model::waiting::{RequestTime, RequestTimePart, TimeKind, WaitSamples, WaitingFunction};

use super::view::{TierView, TrialView, known, max_by_value};

/// The ways in which a worker blocks.
const BLOCKED: [(TimeKind, ThreadState); 4] = [
    (TimeKind::Backend, ThreadState::Peer),
    (TimeKind::Lock, ThreadState::Lock),
    (TimeKind::Disk, ThreadState::Disk),
    (TimeKind::Sleep, ThreadState::Sleep),
];
/// Threads may account for this multiple of the latency, through noise and work after the response. Beyond it, their
/// time is not that of the requests.
const MAX_OVERSHOOT: f64 = 1.25;
/// The standard error of a sampled wait, as a share of the latency, above which the saturated trials' samples are added.
const WANTED_ERROR: Share = Share(0.05);
/// The standard error above which a wait counts as unknown.
const MAX_ERROR: Share = Share(0.15);
/// The mean wait of an M/M/1 queue, times this, bounds the wait for a worker. It allows for a mix of unequal requests.
const QUEUE_MARGIN: f64 = 2.0;
/// A function with fewer samples may have been found by chance.
const MIN_SAMPLES: u64 = 3;
const MAX_FUNCTIONS: usize = 3;

/// Seconds for each request.
#[derive(Clone, Copy, Default)]
struct Times {
    latency: f64,
    /// Of the tiers that are not back ends.
    running: f64,
    run_queue: f64,
    /// The back ends' time on a CPU, and waiting for one.
    backends: f64,
    /// The application's time in each state of `BLOCKED`, if it was sampled often enough.
    blocked: [f64; 4],
    /// The time that the application's workers have between them, busy or not.
    available: f64,
}

/// `near` are trials at about one load, and `waits` are from the profiler's trial.
pub fn split(near: &[TrialView], saturated: &[TrialView], waits: &[WaitSamples]) -> Option<RequestTime> {
    let (near, saturated) = (complete(near), complete(saturated));
    let application = max_by_value(near.first()?.tiers.iter().filter(|tier| !tier.is_backend), |tier| tier.used)?.name;
    let (mut times, all) = (Times::of(&near, application)?, [&near[..], &saturated].concat());
    times.blocked = BLOCKED.map(|(_, state)| {
        let within = |views, most: Share| {
            let (time, error) = blocked_time(views, application, state)?;
            (error <= most.0 * times.latency).then_some(time)
        };
        within(&near, WANTED_ERROR).or_else(|| within(&all, MAX_ERROR)).unwrap_or_default()
    });
    let parts = times.parts()?;
    let whole: f64 = parts.iter().map(|(_, time)| time).sum();
    let part = |(kind, time): (TimeKind, f64)| {
        let (share, state) = (Share::of(time, whole), BLOCKED.iter().find(|(blocked, _)| *blocked == kind));
        let functions = state.map(|&(_, state)| functions(waits, application, state)).unwrap_or_default();
        RequestTimePart { kind, ms: share.0 * times.latency * 1e3, share, functions }
    };
    let mut parts: Vec<_> = parts.into_iter().filter(|&(_, time)| time > 0.0).map(part).collect();
    parts.sort_by(|one, other| other.ms.total_cmp(&one.ms));
    let seconds: f64 = near.iter().map(|view| view.measured.duration.as_secs_f64()).sum();
    Some(RequestTime { requests_per_second: requests(&near) / seconds, mean_ms: times.latency * 1e3, parts })
}

/// The trials that have responses, and the threads of every tier.
fn complete<'a>(views: &'a [TrialView<'a>]) -> Vec<&'a TrialView<'a>> {
    let has_threads = |view: &&TrialView| !view.tiers.is_empty() && view.tiers.iter().all(|it| it.threads.is_some());
    views.iter().filter(has_threads).filter(|view| view.measured.completed > 0).collect()
}

fn requests(views: &[&TrialView]) -> f64 {
    views.iter().map(|view| view.measured.completed as f64).sum()
}

/// Each tier in each trial, with the time that a thread adds to the mean request by spending that trial in a state.
fn weighted_tiers<'a>(views: &'a [&'a TrialView<'a>]) -> impl Iterator<Item = (&'a TierView<'a>, f64)> {
    let requests = requests(views);
    views.iter().flat_map(move |view| {
        view.tiers.iter().map(move |tier| (tier, view.measured.duration.as_secs_f64() / requests))
    })
}

/// The time for each request that a tier's workers spend in a state, and its standard error.
fn blocked_time(views: &[&TrialView], name: &str, state: ThreadState) -> Option<(f64, f64)> {
    let (mut time, mut available, mut found, mut samples) = (0.0, 0.0, 0.0, 0.0);
    for (tier, weight) in weighted_tiers(views).filter(|(tier, _)| tier.name == name) {
        let (states, own) = (known(&tier.threads?.states)?, tier.threads?.working as f64 * weight);
        let (those, all) =
            (f64::from(states.get(&state).copied().unwrap_or(0)), f64::from(states.values().sum::<u32>()));
        time += own * Share::of(those, all).0;
        (available, found, samples) = (available + own, found + those, samples + all);
    }
    // With one more sample on each side, a few samples that all agree still have an error.
    let share = (found + 1.0) / (samples + 2.0);
    Some((time, available * (share * (1.0 - share) / samples).sqrt()))
}

impl Times {
    /// All but `blocked`.
    fn of(views: &[&TrialView], application: &str) -> Option<Self> {
        let mut times = Self::default();
        for view in views {
            let mean = view.measured.lag_corrected(None).ok.mean()?.as_secs_f64();
            times.latency += mean * view.measured.completed as f64 / requests(views);
        }
        for (tier, weight) in weighted_tiers(views) {
            let (running, run_queue) = (tier.used * weight, tier.threads?.run_queue.mean * weight);
            if tier.is_backend {
                times.backends += running + run_queue;
            } else {
                times.running += running;
                times.run_queue += run_queue;
            }
            if tier.name == application {
                times.available += tier.threads?.working as f64 * weight;
            }
        }
        times.latency.is_normal().then_some(times)
    }

    /// They may add up to a little more than the latency. None if the threads work for longer than the requests last.
    fn parts(&self) -> Option<Vec<(TimeKind, f64)>> {
        let (own, most) = (self.running + self.run_queue, MAX_OVERSHOOT * self.latency);
        (own <= most).then_some(())?;
        // A longer wait than there is room for is that of idle workers, such as those that hold a connection open.
        let mut blocked = self.blocked.map(|time| if own + time > most { 0.0 } else { time });
        let service = own + blocked.iter().sum::<f64>();
        // An event loop never blocks on its back ends, yet its requests wait at least for their work.
        blocked[0] = blocked[0].max(self.backends);
        let (room, all_blocked) = (most - own, blocked.iter().sum::<f64>());
        let blocked = blocked.map(|time| if all_blocked > room { time * room / all_blocked } else { time });
        let rest = (self.latency - own - all_blocked).max(0.0);
        // Workers that are mostly free cannot explain a long wait.
        let queue = rest.min(QUEUE_MARGIN * service * service / (self.available - service).max(0.0));
        let unblocked = [
            (TimeKind::Running, self.running),
            (TimeKind::Cpu, self.run_queue),
            (TimeKind::Queue, queue),
            (TimeKind::Other, rest - queue),
        ];
        Some(unblocked.into_iter().chain(BLOCKED.map(|(kind, _)| kind).into_iter().zip(blocked)).collect())
    }
}

fn functions(waits: &[WaitSamples], tier: &str, state: ThreadState) -> Vec<WaitingFunction> {
    let mut samples = BTreeMap::<_, u64>::new();
    for wait in waits.iter().filter(|wait| wait.tier == tier && wait.state == state) {
        *samples.entry(wait.function.as_ref()).or_default() += wait.samples;
    }
    let all: u64 = samples.values().sum();
    let mut named: Vec<_> = samples.into_iter().filter_map(|(frame, count)| Some((frame?, count))).collect();
    named.sort_by_key(|&(_, count)| Reverse(count));
    let common = named.into_iter().filter(|&(_, count)| count >= MIN_SAMPLES).take(MAX_FUNCTIONS);
    let functions = common.map(|(frame, count)| WaitingFunction {
        name: frame.name(),
        tier: tier.to_owned(),
        file: frame.source.as_ref().and_then(|source| source.file.clone()),
        line: frame.source.as_ref().and_then(|source| source.line),
        share: Share::of(count as f64, all as f64),
    });
    functions.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use TimeKind::{Backend, Cpu, Other, Queue, Running, Sleep};

    fn parts(times: Times) -> Option<Vec<(TimeKind, f64)>> {
        Some(times.parts()?.into_iter().map(|(kind, time)| (kind, time.round())).filter(|it| it.1 > 0.0).collect())
    }

    #[test]
    fn behind_busy_workers_the_rest_is_queueing() {
        let blocked = [8.0, 0.0, 0.0, 30.0];
        let times = Times { latency: 100.0, running: 10.0, run_queue: 5.0, backends: 4.0, blocked, available: 60.0 };
        assert_eq!(parts(times), Some(vec![(Running, 10.0), (Cpu, 5.0), (Queue, 47.0), (Backend, 8.0), (Sleep, 30.0)]));
    }

    #[test]
    fn an_event_loop_s_timer_is_not_called_queueing() {
        let times = Times { latency: 100.0, running: 2.0, backends: 3.0, available: 4.0, ..Times::default() };
        assert_eq!(parts(times), Some(vec![(Running, 2.0), (Queue, 4.0), (Other, 91.0), (Backend, 3.0)]));
    }

    #[test]
    fn time_that_no_request_had_room_for_is_left_out() {
        let blocked = [500.0, 0.0, 0.0, 0.0];
        let idle = Times { latency: 10.0, running: 8.0, blocked, available: 508.0, ..Times::default() };
        assert_eq!(parts(idle), Some(vec![(Running, 8.0), (Other, 2.0)]));
        assert_eq!(parts(Times { running: 20.0, ..idle }), None);
    }
}
