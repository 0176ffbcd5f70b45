//! The server's speed from trial to trial: its departures, over those that the same numbers of active clients had in
//! the whole run. Unlike throughput or latency, that does not depend on the load.

use corewise_model::flow::LevelCounts;
use corewise_stats::paired::mean;

/// A start counts as cold if it was this much slower than any later time, beyond what chance explains.
const MIN_WARMING: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct Reading {
    /// The number of trials up to its end.
    pub end: usize,
    pub departures: f64,
    pub speed: f64,
}

impl Reading {
    /// The standard deviation that chance gives its speed, as a share of it, if departures are a Poisson process.
    pub fn noise(self) -> f64 {
        self.departures.max(1.0).powf(-0.5)
    }
}

/// At most `most` readings of equal numbers of trials, with at least `least` departures on average. Each trial is its load
/// and its counts by level.
pub fn readings(trials: &[(f64, Vec<(usize, LevelCounts)>)], least: f64, most: usize) -> Vec<Reading> {
    let departures = |levels: &[(usize, LevelCounts)]| levels.iter().map(|(_, counts)| counts.departures).sum::<f64>();
    let all: f64 = trials.iter().map(|(_, levels)| departures(levels)).sum();
    let count = ((all / least) as usize).min(most).min(trials.len());
    let part = |index: usize| index * trials.len() / count..(index + 1) * trials.len() / count;
    let parts: Vec<Vec<_>> =
        (0..count).map(|index| trials[part(index)].iter().flat_map(|(_, levels)| levels).copied().collect()).collect();
    let load = |index| mean(trials[part(index)].iter().map(|(load, _)| load.ln()));
    let (loads, logs): (Vec<_>, Vec<_>) =
        speeds(&parts).into_iter().enumerate().map(|(index, speed)| (load(index), speed.ln())).unzip();
    // Unless service times are exponential, the rates depend a little on the load. The search moves that up and down from
    // trial to trial whatever the speed, so its effect shows against the neighbouring readings, and is taken out.
    let local = |values: &[f64], index: usize| {
        let around = &values[index.saturating_sub(3)..values.len().min(index + 4)];
        values[index] - mean(around.iter().copied())
    };
    let effect = slope((0..count).map(|index| (local(&loads, index), local(&logs, index))));
    let reading = |index| {
        let speed = (logs[index] - effect * local(&loads, index)).exp();
        Reading { end: part(index).end, departures: departures(&parts[index]), speed }
    };
    (0..count).map(reading).collect()
}

/// The least-squares slope of a line through the origin. Zero if the points do not tell it.
pub fn slope(points: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (products, squares) =
        points.fold((0.0, 0.0), |(products, squares), (x, y)| (products + x * y, squares + x * x));
    if squares > 1e-9 { products / squares } else { 0.0 }
}

/// The speed in each of some stretches of time, from their counts by level.
fn speeds(parts: &[Vec<(usize, LevelCounts)>]) -> Vec<f64> {
    let (mut speeds, levels) =
        (vec![1.0; parts.len()], parts.iter().flatten().map(|(level, _)| level + 1).max().unwrap_or(0));
    // A slow period fills the high levels, so speeds and the levels' rates are fitted in turn.
    for _ in 0..12 {
        let mut totals = vec![(0.0, f64::MIN_POSITIVE); levels];
        for (part, speed) in parts.iter().zip(&speeds) {
            part.iter().for_each(|&(level, counts)| {
                totals[level] = (totals[level].0 + counts.departures, totals[level].1 + speed * counts.seconds)
            });
        }
        for (part, speed) in parts.iter().zip(&mut speeds) {
            let expected: f64 =
                part.iter().map(|&(level, counts)| counts.seconds * totals[level].0 / totals[level].1).sum();
            *speed = (part.iter().map(|(_, counts)| counts.departures).sum::<f64>() + 1.0) / (expected + 1.0);
        }
    }
    speeds
}

/// How many readings a cold start lasts: one that was clearly slower than any time in the second half of the run.
pub fn cold_count(readings: &[Reading]) -> usize {
    let (early, late) = readings.split_at(readings.len() / 2);
    let slowest = late.iter().map(|reading| reading.speed).fold(f64::INFINITY, f64::min);
    let is_cold = early.first().is_some_and(|first| first.speed * (1.0 + MIN_WARMING + 2.0 * first.noise()) < slowest);
    // The speed still rises in the first reading that is as fast as a later one.
    if is_cold { early.len().min(1 + early.iter().take_while(|reading| reading.speed < slowest).count()) } else { 0 }
}

/// The standard deviation of the speed as a share of it, without the part that is chance; and whether that is clearly more
/// than none.
pub fn wander(readings: &[Reading]) -> (f64, bool) {
    let count = readings.len() as f64;
    let mean = |term: &dyn Fn(&Reading) -> f64| mean(readings.iter().map(term));
    let (centre, chance) = (mean(&|it| it.speed.ln()), mean(&|it| it.noise().powi(2)));
    let variance = mean(&|it| (it.speed.ln() - centre).powi(2));
    ((variance - chance).max(0.0).sqrt(), variance > chance * (1.0 + 3.0 * (2.0 / count).sqrt()))
}

/// Whether each third of the readings is clearly faster than the one before. One change of the machine's speed is not.
pub fn is_rising(readings: &[Reading]) -> bool {
    let third = |part: usize| {
        let readings = &readings[part * readings.len() / 3..(part + 1) * readings.len() / 3];
        let departures: f64 = readings.iter().map(|reading| reading.departures).sum();
        (readings.iter().map(|reading| reading.speed * reading.departures).sum::<f64>() / departures, departures)
    };
    let gains = |(before, few): (f64, f64), (after, many): (f64, f64)| {
        after > before * (1.0 + MIN_WARMING + (1.0 / few + 1.0 / many).sqrt())
    };
    gains(third(0), third(1)) && gains(third(1), third(2))
}
