//! Splits the time of the mean request by Little's law: the mean number of threads in a state, divided by the
//! throughput, is the time that a request spends in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use corewise_model::measurement::Measurement;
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
/// The largest standard error of a sampled wait, as a share of the latency.
const MAX_ERROR: Share = Share(0.15);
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
    backend_running: f64,
    backend_run_queue: f64,
    /// The application's time in each state of `BLOCKED`, if it was sampled often enough.
    blocked: [f64; 4],
}

/// `views` are trials at about one load, `light` is a trial without queues, and `waits` are from the profiler's trial.
pub fn split(views: &[TrialView], light: Option<&Measurement>, waits: &[WaitSamples]) -> Option<RequestTime> {
    let is_complete =
        |view: &&TrialView| !view.tiers.is_empty() && view.tiers.iter().all(|tier| tier.threads.is_some());
    let views: Vec<_> = views.iter().filter(is_complete).collect();
    let application = max_by_value(views.first()?.tiers.iter().filter(|tier| !tier.is_backend), |tier| tier.used)?.name;
    let requests: f64 = views.iter().map(|view| view.measured.completed as f64).sum();
    let seconds: f64 = views.iter().map(|view| view.measured.duration.as_secs_f64()).sum();
    let times = Times::of(&views, application, requests)?;
    let parts = times.parts(light.and_then(mean_latency))?;
    let whole: f64 = parts.iter().map(|(_, time)| time).sum();
    let part = |(kind, time): (TimeKind, f64)| {
        let (share, state) = (Share::of(time, whole), BLOCKED.iter().find(|(blocked, _)| *blocked == kind));
        let functions = state.map(|&(_, state)| functions(waits, application, state)).unwrap_or_default();
        RequestTimePart { kind, ms: share.0 * times.latency * 1e3, share, functions }
    };
    let mut parts: Vec<_> = parts.into_iter().filter(|&(_, time)| time > 0.0).map(part).collect();
    parts.sort_by(|one, other| other.ms.total_cmp(&one.ms));
    Some(RequestTime { requests_per_second: requests / seconds, mean_ms: times.latency * 1e3, parts })
}

/// In seconds, without the generator's own lag.
fn mean_latency(measured: &Measurement) -> Option<f64> {
    Some(measured.lag_corrected(None).ok.mean()?.as_secs_f64())
}

impl Times {
    fn of(views: &[&TrialView], application: &str, requests: f64) -> Option<Self> {
        let (mut times, mut variances) = (Self::default(), [0.0; 4]);
        for view in views {
            times.latency += mean_latency(view.measured)? * view.measured.completed as f64 / requests;
            // What one thread that spends this whole trial in a state adds to each request.
            let weight = view.measured.duration.as_secs_f64() / requests;
            for tier in &view.tiers {
                let (running, run_queue) = match tier.is_backend {
                    true => (&mut times.backend_running, &mut times.backend_run_queue),
                    false => (&mut times.running, &mut times.run_queue),
                };
                *running += tier.used * weight;
                *run_queue += tier.threads?.run_queue.mean * weight;
                for (index, (_, state)) in BLOCKED.into_iter().enumerate().filter(|_| tier.name == application) {
                    let (threads, error) = threads_in(tier, state).unwrap_or_default();
                    times.blocked[index] += threads * weight;
                    variances[index] += (error * weight).powi(2);
                }
            }
        }
        for (time, variance) in times.blocked.iter_mut().zip(variances) {
            if variance.sqrt() > MAX_ERROR.0 * times.latency {
                *time = 0.0;
            }
        }
        times.latency.is_normal().then_some(times)
    }

    /// `unloaded` is the latency without queues. None if the threads work for longer than the requests last.
    fn parts(&self, unloaded: Option<f64>) -> Option<Vec<(TimeKind, f64)>> {
        let (own, most) = (self.running + self.run_queue, MAX_OVERSHOOT * self.latency);
        (own <= most).then_some(())?;
        // A longer wait than there is room for is that of idle workers, such as those that hold a connection open.
        let mut blocked = self.blocked.map(|time| if own + time > most { 0.0 } else { time });
        // An event loop never blocks on its back ends, yet its requests wait at least for their work.
        blocked[0] = blocked[0].max(self.backend_running + self.backend_run_queue);
        let (room, all_blocked) = ((self.latency - own).max(0.0), blocked.iter().sum::<f64>());
        let blocked = blocked.map(|time| if all_blocked > room { time * room / all_blocked } else { time });
        let rest = (room - all_blocked).max(0.0);
        // Queueing is what load has added to the latency, beyond the waits for a CPU.
        let added = unloaded.map_or(0.0, |unloaded| self.latency - unloaded - self.run_queue - self.backend_run_queue);
        let queue = added.clamp(0.0, rest);
        let unblocked = [
            (TimeKind::Running, self.running),
            (TimeKind::Cpu, self.run_queue),
            (TimeKind::Queue, queue),
            (TimeKind::Other, rest - queue),
        ];
        Some(unblocked.into_iter().chain(BLOCKED.map(|(kind, _)| kind).into_iter().zip(blocked)).collect())
    }
}

/// The mean number of a tier's workers in a state, and its standard error.
fn threads_in(tier: &TierView, state: ThreadState) -> Option<(f64, f64)> {
    let (states, workers) = (known(&tier.threads?.states)?, tier.threads?.working as f64);
    let (samples, found) = (f64::from(states.values().sum::<u32>()), f64::from(*states.get(&state)?));
    let share = Share::of(found, samples).0;
    // With one more sample on each side, a few samples that all agree still have an error.
    let cautious = (found + 1.0) / (samples + 2.0);
    Some((workers * share, workers * (cautious * (1.0 - cautious) / samples.max(1.0)).sqrt()))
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

    fn parts(times: Times, unloaded: f64) -> Option<Vec<(TimeKind, f64)>> {
        Some(times.parts(Some(unloaded))?.into_iter().filter(|&(_, time)| time > 0.0).collect())
    }

    #[test]
    fn what_load_adds_beyond_the_threads_time_is_queueing() {
        let times =
            Times { latency: 100.0, running: 10.0, run_queue: 5.0, blocked: [8.0, 0.0, 0.0, 30.0], ..Times::default() };
        let expected = vec![(Running, 10.0), (Cpu, 5.0), (Queue, 45.0), (Other, 2.0), (Backend, 8.0), (Sleep, 30.0)];
        assert_eq!(parts(times, 50.0), Some(expected));
    }

    #[test]
    fn an_event_loop_s_timer_is_not_called_queueing() {
        let times = Times { latency: 100.0, running: 2.0, backend_running: 3.0, ..Times::default() };
        assert_eq!(parts(times, 100.0), Some(vec![(Running, 2.0), (Other, 95.0), (Backend, 3.0)]));
    }

    #[test]
    fn time_that_no_request_had_room_for_is_left_out() {
        let idle = Times { latency: 10.0, running: 8.0, blocked: [500.0, 0.0, 0.0, 0.0], ..Times::default() };
        assert_eq!(parts(idle, 10.0), Some(vec![(Running, 8.0), (Other, 2.0)]));
        assert_eq!(parts(Times { running: 20.0, ..idle }, 10.0), None);
    }
}
