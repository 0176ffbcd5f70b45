//! Trends in latency within one trial: a growing queue, stalls, a server that is still warming up.

use std::time::Duration;

use corewise_stats::Histogram;

use corewise_stats::paired::median;

use crate::measurement::{Measurement, TimeSlice};

/// Fewer requests than this can show any trend by chance.
const MIN_REQUESTS: u64 = 100;

/// Whether latency rose throughout the trial, faster than chance explains on a server that keeps up. Such a load breaks
/// every SLO in the end, however generous.
pub fn queue_grew(measured: &Measurement) -> bool {
    let Some([early, middle, late]) = typical_latencies(measured) else { return false };
    let lag = measured.slices_and_drain().map(|slice| slice.lag.as_secs_f64()).fold(0.0, f64::max);
    let chance = drift_by_chance(measured);
    measured.scheduled() >= MIN_REQUESTS
        && f64::min(middle - early, late - middle) > chance / 2.0
        && late - early > lag + 1.5 * chance
}

/// The latency early and late in the trial, if it started at over twice what it settled to.
pub fn warming_up(measured: &Measurement) -> Option<(Duration, Duration)> {
    let [early, middle, late] = typical_latencies(measured)?;
    // A queue on a busy server varies that much by chance.
    let chance = drift_by_chance(measured);
    let queueing = measured.server_cpu().is_none_or(|cpu| cpu.0 > 0.6) && early - late < chance;
    let fell = measured.scheduled() >= MIN_REQUESTS && early > 2.0 * late && early > middle && !queueing;
    fell.then(|| (Duration::from_secs_f64(early), Duration::from_secs_f64(late)))
}

/// How far latency can drift by chance, in seconds. At full utilisation a queue is a random walk, which strays by about
/// the square root of the number of requests.
fn drift_by_chance(measured: &Measurement) -> f64 {
    measured.duration.as_secs_f64() / (measured.scheduled() as f64).sqrt()
}

/// For each third of the trial, the median of its slices' mean latencies, in seconds. One stall does not move it.
fn typical_latencies(measured: &Measurement) -> Option<[f64; 3]> {
    let means: Vec<f64> = measured.slices_and_drain().filter_map(|slice| mean(measured, slice)).collect();
    let third = means.len() / 3;
    let (early, rest) = means.split_at(third);
    let (middle, late) = rest.split_at(rest.len() - third);
    Some([median(early.to_vec())?, median(middle.to_vec())?, median(late.to_vec())?])
}

/// The length of each stall: a jump in latency from one slice to the next that held up all the requests in flight, and
/// that neither generator lag nor queueing explains.
pub fn stalls(measured: &Measurement) -> Vec<Duration> {
    let rate = measured.offered().0;
    let slice_length = measured.duration.as_secs_f64() / measured.slices.len() as f64;
    // The most that a queue grows within a slice: by chance, or under a quarter more load than the server can take.
    let queueing = f64::max(5.0 * (slice_length * rate).max(16.0).sqrt() / rate, slice_length / 4.0);
    let ended: Vec<_> =
        measured.slices_and_drain().filter_map(|slice| Some((slice, longest(measured, slice)?))).collect();
    let lowest = ended.iter().map(|&(_, longest)| longest).min().unwrap_or_default();
    let stall = |(index, &(slice, longest)): (usize, &(&TimeSlice, Duration))| {
        let (before, lag) = match index.checked_sub(1).map(|index| ended[index]) {
            Some((previous, before)) => (before, previous.lag.max(slice.lag)),
            None => (lowest, slice.lag),
        };
        let jump =
            longest.checked_sub(before + lag.0).filter(|jump| jump.as_secs_f64() > queueing && *jump > 2 * before)?;
        let slow = ended[index..].iter().take(2).flat_map(|(slice, _)| latencies(measured, slice));
        let held_up: u64 = slow.map(|latencies| latencies.count_over(longest / 2)).sum();
        (held_up as f64 > rate * jump.as_secs_f64() / 4.0).then_some(jump)
    };
    ended.iter().enumerate().filter_map(stall).collect()
}

fn latencies<'a>(measured: &'a Measurement, slice: &'a TimeSlice) -> impl Iterator<Item = &'a Histogram> {
    let of_requests = slice.classes.iter().zip(&measured.classes).filter(|(_, class)| !class.derived);
    of_requests.flat_map(|(tally, _)| [&tally.ok, &tally.timed_out])
}

fn longest(measured: &Measurement, slice: &TimeSlice) -> Option<Duration> {
    latencies(measured, slice).filter_map(Histogram::max).max()
}

fn mean(measured: &Measurement, slice: &TimeSlice) -> Option<f64> {
    let count: u64 = latencies(measured, slice).map(Histogram::count).sum();
    let sum: f64 =
        latencies(measured, slice).filter_map(|part| Some(part.mean()?.as_secs_f64() * part.count() as f64)).sum();
    (count > 0).then(|| sum / count as f64)
}
