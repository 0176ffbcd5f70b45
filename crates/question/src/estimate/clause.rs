//! The load at which one clause of an SLO breaks.

use std::time::Duration;

use corewise_model::flow::MAX_LEVEL;
use corewise_model::slo::{SloCondition, Statistic};
use corewise_model::tally::Tally;

use super::excess::{Excess, Residual, recurring_stalls};
use super::inferred::LatencyRow;
use super::queue::{Arrivals, Queue, Totals, middle};
use super::resample::Draw;
use super::sample::Sample;

/// A level with fewer requests than this borrows from its neighbours, whose latencies are scaled by Little's law. They
/// count for at most this many requests.
const ENOUGH_REQUESTS: f64 = 40.0;
const MAX_BORROWED: f64 = 4.0;
/// The rate of departure is measured up to this multiple of the level at which most requests miss. Higher levels tell of
/// stalls and overload, and not of the server at its capacity.
const LEVELS_BEYOND_LIMIT: f64 = 3.0;
/// The most that a trial's mean is taken to exceed its limit by. Beyond that, it only shows how long the trial was.
const MAX_MEAN_USED: f64 = 100.0;

/// The sum of the SLO budget that some requests used, and their count.
#[derive(Clone, Copy, Default)]
struct Used(f64, f64);

pub struct ClauseModel<'a> {
    samples: &'a [Sample<'a>],
    arrivals: Arrivals,
    condition: SloCondition,
    /// For each sample, what its requests used by level, and what all of them used on average, failed ones included.
    used: Vec<(Vec<(usize, Used)>, f64)>,
    /// For each level, what it borrows.
    borrowed: Vec<Used>,
    /// The number of levels at which departures are counted.
    counted_levels: usize,
    /// See [`class_error`].
    class_error: f64,
}

/// The load at which a clause breaks: by its steady causes alone, which are queueing and failed requests, and in all.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub steady: f64,
    pub full: f64,
}

impl<'a> ClauseModel<'a> {
    /// `index` is the clause whose requests count. `condition` may have another limit than that clause's.
    pub fn new(samples: &'a [Sample<'a>], arrivals: Arrivals, index: usize, condition: SloCondition) -> Self {
        let of_sample = |sample: &Sample| {
            let (tally, rows) = &sample.clauses[index];
            (used_by_level(condition, tally, rows), condition.budget_used(tally).min(most_used(condition)))
        };
        let mut pooled = vec![Vec::new(); MAX_LEVEL + 1];
        let rows = samples.iter().flat_map(|sample| &sample.clauses[index].1);
        rows.for_each(|row| pooled[row.level.min(MAX_LEVEL)].push(row));
        let (used, borrowed): (Vec<_>, _) = (samples.iter().map(of_sample).collect(), borrowed(condition, &pooled));
        let class_error = class_error(samples, index, condition);
        let mut model =
            Self { samples, arrivals, condition, used, borrowed, counted_levels: MAX_LEVEL + 1, class_error };
        let is_mean = matches!(condition, SloCondition::Latency(Statistic::Mean, _));
        let most_miss = if is_mean { 2.0 } else { most_used(condition) / 2.0 };
        let values = model.values(&vec![1.0; samples.len()]);
        let last_met = values.iter().rposition(|&used| used < most_miss).unwrap_or(0);
        model.counted_levels = (0..=MAX_LEVEL)
            .take_while(|&level| middle(level) <= LEVELS_BEYOND_LIMIT * (middle(last_met) + 2.0))
            .count();
        model
    }

    /// The budget that a request uses on average, by the level that it finds.
    fn values(&self, weights: &[f64]) -> Vec<f64> {
        let mut sums = self.borrowed.clone();
        for ((by_level, _), weight) in self.used.iter().zip(weights) {
            for &(level, Used(sum, count)) in by_level {
                sums[level] = Used(sums[level].0 + weight * sum, sums[level].1 + weight * count);
            }
        }
        sums.into_iter().map(|Used(sum, count)| if count > 0.0 { sum / count } else { 0.0 }).collect()
    }

    pub fn queue(&self, weights: &[f64], is_cautious: bool) -> Option<Queue> {
        let fit = |counted: usize| {
            let mut levels = Vec::new();
            for (sample, &weight) in self.samples.iter().zip(weights) {
                for (level, counts) in sample.levels.iter().filter(|(level, _)| *level < counted) {
                    levels.resize(levels.len().max(level + 1), Totals::default());
                    let is_recorded = sample.trial.measurement().is_some_and(|measured| measured.flow.is_some());
                    let arrival_rate = sample.load.filter(|_| is_recorded).map(|load| self.arrivals.at(load, *level));
                    levels[*level].add(&Totals::of(counts, arrival_rate), weight);
                }
            }
            Queue::fit(&levels, self.arrivals, is_cautious)
        };
        fit(self.counted_levels).or_else(|| fit(MAX_LEVEL + 1))
    }

    /// Searches from `least` to `most`. A clause that is broken at the least load has a limit of zero. `draw` has a
    /// weight for each sample. `saturates` says whether a queue that grows without limit breaks this clause.
    pub fn limit(&self, draw: &Draw, (least, most): (f64, f64), saturates: bool) -> Limit {
        let Draw { ref weights, quantile, deviation } = *draw;
        let (values, luck) = (self.values(weights), (deviation * self.class_error).exp());
        let [queue, cautious] =
            [false, true].map(|is_cautious| saturates.then(|| self.queue(weights, is_cautious)).flatten());
        let by = |queue: &Option<Queue>, load| queue.as_ref().map_or(0.0, |queue| queue.mean(load, &values).0);
        let predicted = |load| by(&queue, load);
        let (mut residuals, mut before) = (Vec::new(), 0.0);
        for ((sample, &(_, used)), &weight) in self.samples.iter().zip(&self.used).zip(weights) {
            let Some(load) = sample.load else { continue };
            // Users who were waiting at the end of a heavier trial are still there at the start of the next.
            let predicted = predicted(if self.arrivals.is_closed { load.max(before) } else { load });
            // A crash fails requests, and says nothing of latency.
            let counts = sample.trial.measurement().is_some() || matches!(self.condition, SloCondition::Errors(_));
            let residual = Residual { load, used, predicted, weight, stalled: stalled(self.condition, sample) };
            residuals.extend((counts && predicted < most_used(self.condition)).then_some(residual));
            before = load;
        }
        let excess = Excess::fit(&residuals, most_used(self.condition), quantile);
        let stalls = recurring_stalls(&residuals);
        let of_queue = crossing(|load| luck * predicted(load), least, most);
        let in_all = |load| by(&cautious, load).max(predicted(load) + excess.at(load).max(stalls));
        let full = crossing(|load| luck * in_all(load), least, of_queue);
        Limit { steady: if matches!(self.condition, SloCondition::Errors(_)) { full } else { of_queue }, full }
    }
}

/// The standard error, on a log scale, that a clause's use of its budget has because only some clients send its class. A
/// percentile rests on the few of those that miss, and resampling cannot show the misses that they happened not to have.
fn class_error(samples: &[Sample], index: usize, condition: SloCondition) -> f64 {
    let open = || samples.iter().filter(|sample| sample.load.is_some());
    let own: f64 = open().map(|sample| sample.clauses[index].0.scheduled() as f64).sum();
    let clients: f64 = open().flat_map(|sample| &sample.levels).map(|(_, counts)| counts.arrivals).sum();
    let is_mean = matches!(condition, SloCondition::Latency(Statistic::Mean, _));
    let variance_of_one = if is_mean { 1.0 } else { most_used(condition) };
    (variance_of_one * (1.0 / own.max(1.0) - 1.0 / clients.max(1.0))).clamp(0.0, 1.0).sqrt()
}

/// The budget of a percentile that a trial's stalls would use at any load. What they add to a mean grows with the load, as
/// queueing does.
fn stalled(condition: SloCondition, sample: &Sample) -> f64 {
    let SloCondition::Latency(Statistic::Percentile(_), limit) = condition else { return 0.0 };
    let over: f64 = sample.stalls.iter().map(|stall| stall.saturating_sub(*limit).as_secs_f64()).sum();
    if over > 0.0 { most_used(condition) * (over / sample.trial.spec.duration.as_secs_f64()).min(1.0) } else { 0.0 }
}

/// The most of its budget that a trial can use.
fn most_used(condition: SloCondition) -> f64 {
    match condition {
        SloCondition::Latency(Statistic::Mean, _) => MAX_MEAN_USED,
        SloCondition::Latency(Statistic::Percentile(share), _) => 1.0 / (1.0 - share.0).max(1e-9),
        SloCondition::Errors(share) => 1.0 / share.0.max(1e-9),
    }
}

/// The budget that a row's requests would use if each took `scale` times as long. In the bucket that holds the limit,
/// the share `beyond` misses it, or else an even share.
fn used_by(row: &LatencyRow, condition: SloCondition, scale: f64, beyond: Option<f64>) -> f64 {
    let SloCondition::Latency(statistic, limit) = condition else { return 0.0 };
    let limit = limit.as_secs_f64() / scale;
    let misses = |&(least, most, count): &(f64, f64, f64)| match (least > limit, most > limit) {
        (true, _) => count,
        (_, true) => count * beyond.unwrap_or((most - limit) / (most - least)),
        _ => 0.0,
    };
    match statistic {
        Statistic::Mean => row.sum / limit,
        Statistic::Percentile(_) => most_used(condition) * row.buckets.iter().map(misses).sum::<f64>(),
    }
}

/// The trial's own, finer histogram tells how many requests in the bucket of the limit missed it.
fn used_by_level(condition: SloCondition, tally: &Tally, rows: &[LatencyRow]) -> Vec<(usize, Used)> {
    let SloCondition::Latency(_, limit) = condition else { return Vec::new() };
    let [least, most] =
        [0.0, 1.0].map(|share| rows.iter().map(|row| used_by(row, condition, 1.0, Some(share))).sum::<f64>());
    let over = |limit: Duration| (tally.ok.count_over(limit) + tally.timed_out.count_over(limit)) as f64;
    let beyond =
        (most > least).then(|| ((most_used(condition) * over(*limit) - least) / (most - least)).clamp(0.0, 1.0));
    rows.iter().map(|row| (row.level.min(MAX_LEVEL), Used(used_by(row, condition, 1.0, beyond), row.count()))).collect()
}

fn borrowed(condition: SloCondition, pooled: &[Vec<&LatencyRow>]) -> Vec<Used> {
    let counts: Vec<f64> = pooled.iter().map(|rows| rows.iter().map(|row| row.count()).sum()).collect();
    let mut seen: Vec<_> = (0..counts.len()).filter(|&level| counts[level] > 0.0).collect();
    let borrow = |level: usize| {
        if counts[level] >= ENOUGH_REQUESTS || matches!(condition, SloCondition::Errors(_)) {
            return Used::default();
        }
        seen.sort_by_key(|other| other.abs_diff(level));
        let mut all = Used::default();
        for &other in &seen {
            let scale = (middle(level) + 1.0) / (middle(other) + 1.0);
            all = Used(
                all.0 + pooled[other].iter().map(|row| used_by(row, condition, scale, None)).sum::<f64>(),
                all.1 + counts[other],
            );
            if all.1 >= ENOUGH_REQUESTS {
                break;
            }
        }
        let weight = MAX_BORROWED * (1.0 - counts[level] / ENOUGH_REQUESTS);
        if all.1 > 0.0 { Used(weight * all.0 / all.1, weight) } else { Used::default() }
    };
    (0..counts.len()).map(borrow).collect()
}

/// The load at which a rising function passes 1: zero if that is under `least`, and `most` if it is beyond that.
fn crossing(used: impl Fn(f64) -> f64, mut least: f64, mut most: f64) -> f64 {
    if most <= least || used(most) <= 1.0 {
        return most;
    }
    // The search comes from above, since what is measured at a load says little of far lighter ones.
    let mut load = most;
    while used(load) > 1.0 {
        if load <= least {
            return 0.0;
        }
        (most, load) = (load, least.max(load / 1.5));
    }
    least = load;
    while most > 1.0005 * least {
        let middle = (least * most).sqrt();
        if used(middle) > 1.0 { most = middle } else { least = middle }
    }
    least
}
