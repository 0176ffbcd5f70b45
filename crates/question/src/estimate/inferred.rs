//! Infers the flow of a trial that recorded none: one whose load several event loops sent, or one from an older run.
//!
//! By the distributional form of Little's law, a request that took a time W leaves behind a Poisson number of others,
//! with a mean of W times the arrival rate. That gives the same latencies at the trial's own load, but cannot remove the
//! luck of its arrivals.

use std::collections::BTreeMap;

use corewise_model::classes::PAGE;
use corewise_model::flow::{LevelCounts, active_at, level_of};
use corewise_model::measurement::Measurement;
use corewise_model::tally::Tally;
use corewise_model::units::Span;

/// The requests are cut into this many parts by their latency, each with this share of those that are left.
const PARTS: (i32, f64) = (60, 0.125);

/// The latencies of the requests that found one level of active clients. Times are in seconds.
#[derive(Clone)]
pub struct LatencyRow {
    pub level: usize,
    pub sum: f64,
    /// The least and the greatest latency of each bucket, and its count.
    pub buckets: Vec<(f64, f64, f64)>,
}

impl LatencyRow {
    pub fn count(&self) -> f64 {
        self.buckets.iter().map(|&(.., count)| count).sum()
    }
}

/// The counts by level, and the latencies of each of some classes.
pub type Flow = (Vec<(usize, LevelCounts)>, Vec<Vec<LatencyRow>>);

/// Where there are pages, each stands for one active client.
fn clients(measured: &Measurement) -> Tally {
    let has_pages = measured.classes.iter().any(|class| class.derived && class.name == PAGE);
    measured.lag_corrected(has_pages.then_some(PAGE))
}

/// `turn` is the length of the trial's turns, if it had any.
pub fn flow(measured: &Measurement, turn: Option<Span>, classes: impl Iterator<Item = Tally>) -> Flow {
    let (clients, seconds) = (clients(measured), measured.duration.as_secs_f64());
    // A turn begins with nothing on its way, so even an idle server completes nothing in its first latency.
    let in_time = turn
        .zip(measured.observed(None).unqueued_latency())
        .map_or(1.0, |(turn, quick)| (1.0 - quick.div_duration_f64(*turn)).max(0.1));
    let served =
        (measured.completed as f64 / in_time).min(measured.observed(None).ok.count().max(measured.completed) as f64);
    let departures = clients.scheduled() as f64 * served / measured.scheduled().max(1) as f64;
    let found: Vec<_> = parts(&clients)
        .map(|(share, _, latency)| (share, poisson(latency * measured.per_second(departures as u64).0)))
        .collect();
    let mut levels = BTreeMap::<usize, LevelCounts>::new();
    for (level, share) in
        found.iter().flat_map(|(part, levels)| levels.iter().map(move |(level, share)| (*level, part * share)))
    {
        levels.entry(level).or_default().seconds += share * seconds;
        levels.entry(level).or_default().arrivals += share * clients.scheduled() as f64;
        // Each arrival at a number is matched by a departure from the next, which is mostly of the same level.
        let leaving = 1.0 / active_at(level).len() as f64;
        levels.entry(level).or_default().departures += (1.0 - leaving) * share * departures;
        levels.entry(level + 1).or_default().departures += leaving * share * departures;
    }
    let rows = |class: Tally| {
        let (mut rows, all) = (BTreeMap::new(), class.latency().count() as f64);
        for ((part, bucket, latency), (_, found)) in parts(&class).zip(&found) {
            for &(level, share) in found {
                let row = rows.entry(level).or_insert(LatencyRow { level, sum: 0.0, buckets: Vec::new() });
                row.sum += all * part * share * latency;
                row.buckets.push((bucket.0, bucket.1, all * part * share));
            }
        }
        rows.into_values().collect()
    };
    (levels.into_iter().collect(), classes.map(rows).collect())
}

/// Each part's share of the requests, its least and greatest latency, and its typical one. Those add up to the mean.
fn parts(tally: &Tally) -> impl Iterator<Item = (f64, (f64, f64), f64)> + use<> {
    let latency = tally.latency();
    let beyond = |index: i32| if index > PARTS.0 { 0.0 } else { (1.0 - PARTS.1).powi(index) };
    let shares =
        (0..=PARTS.0).flat_map(|index| [beyond(index), beyond(index).midpoint(beyond(index + 1))]).chain([0.0]);
    let at: Vec<_> = latency.quantiles(shares.map(|beyond| 1.0 - beyond)).map(|time| time.as_secs_f64()).collect();
    let part = |(at, index): (&[f64], i32)| (beyond(index) - beyond(index + 1), (at[0], at[2]), at[1]);
    let parts: Vec<_> = at.windows(3).step_by(2).zip(0..).map(part).collect();
    let mean: f64 = parts.iter().map(|(share, _, typical)| share * typical).sum();
    let scale = latency.mean().unwrap_or_default().as_secs_f64() / mean.max(f64::MIN_POSITIVE);
    parts.into_iter().map(move |(share, bucket, typical)| (share, bucket, scale * typical))
}

/// The Poisson distribution of this mean, by level.
fn poisson(mean: f64) -> Vec<(usize, f64)> {
    let reach = 4.0 * mean.sqrt() + 3.0;
    let (mut levels, mut weight) = (Vec::<(usize, f64)>::new(), 1.0);
    for active in (mean - reach) as usize..=(mean + reach) as usize {
        match levels.last_mut().filter(|(level, _)| *level == level_of(active)) {
            Some((_, sum)) => *sum += weight,
            None => levels.push((level_of(active), weight)),
        }
        weight *= mean / (active + 1) as f64;
    }
    let all: f64 = levels.iter().map(|(_, weight)| weight).sum();
    levels.into_iter().map(|(level, weight)| (level, weight / all)).collect()
}
