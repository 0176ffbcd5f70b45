//! The server as a queue: a birth-death process whose state is the number of active clients.
//!
//! In the long run, each number is left upwards as often as the next is left downwards. So the measured rates of
//! departure and the known rate of arrival give the share of clients that find each number, under any load. That is exact
//! at the load that was measured, whatever the server is like, and close at loads near it.

use corewise_model::flow::{CLEAR_DEVIATIONS, LevelCounts, MAX_LEVEL, active_at};

/// Neighbouring levels share one rate until they have this share of the departures, and at least this many.
const MIN_BIN_SHARE: f64 = 0.05;
const MIN_BIN_DEPARTURES: f64 = 25.0;
/// The highest levels share one rate up to this share of the departures, unless it clearly changes among them. That rate
/// also stands for the levels that never occurred, so it has to be the most precise.
const TOP_SHARE: f64 = 0.5;
/// A cautious fit follows a rate that falls among the highest levels by this many standard deviations.
const FALLS: f64 = 1.2;

/// How clients become active under a load.
#[derive(Clone, Copy)]
pub struct Arrivals {
    /// For each unit of load and each second.
    pub rate: f64,
    /// Whether the load is a number of users, of whom only those who are thinking can become active.
    pub is_closed: bool,
}

impl Arrivals {
    pub fn at(self, load: f64, level: usize) -> f64 {
        self.rate * if self.is_closed { (load - middle(level)).max(0.0) } else { load }
    }
}

pub fn middle(level: usize) -> f64 {
    let active = active_at(level);
    (active.start + active.end - 1) as f64 / 2.0
}

/// The weighted counts of one level, or of several.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    seconds: f64,
    departures: f64,
    arrivals: f64,
    /// The arrivals that a Poisson process would have had on average.
    expected: f64,
}

impl Totals {
    pub fn of(counts: &LevelCounts, arrival_rate: Option<f64>) -> Self {
        let (arrivals, expected) = arrival_rate.map_or((0.0, 0.0), |rate| (counts.arrivals, rate * counts.seconds));
        Self { seconds: counts.seconds, departures: counts.departures, arrivals, expected }
    }

    pub fn add(&mut self, other: &Self, weight: f64) {
        self.seconds += weight * other.seconds;
        self.departures += weight * other.departures;
        self.arrivals += weight * other.arrivals;
        self.expected += weight * other.expected;
    }

    fn departure_rate(&self) -> f64 {
        self.departures / self.seconds
    }
}

pub struct Queue {
    arrivals: Arrivals,
    /// For each level, the rate of departure, and the rate of arrival as a multiple of a Poisson process's. The last
    /// rate of departure holds for all higher levels too.
    rates: Vec<(f64, f64)>,
}

impl Queue {
    /// `levels` begins with level 0. None without a departure. The rate of departure falls at high levels if those are
    /// reached mostly behind a costly request, in a slow period, or as the server thrashes. Only a cautious fit allows for that.
    pub fn fit(levels: &[Totals], arrivals: Arrivals, is_cautious: bool) -> Option<Self> {
        let all: f64 = levels.iter().map(|level| level.departures).sum();
        // Each bin is the level after its last, and its totals. Nothing departs from level 0.
        let mut bins = vec![(1, *levels.first()?)];
        for (level, totals) in levels.iter().enumerate().skip(1) {
            match bins[1..].last_mut().filter(|(_, bin)| bin.departures < MIN_BIN_DEPARTURES.max(MIN_BIN_SHARE * all)) {
                Some((end, bin)) => {
                    bin.add(totals, 1.0);
                    *end = level + 1;
                }
                None => bins.push((level + 1, *totals)),
            }
        }
        let sum = |bins: &[(usize, Totals)]| {
            let mut sum = Totals::default();
            bins.iter().for_each(|(_, bin)| sum.add(bin, 1.0));
            sum
        };
        let first_of_top =
            |share: f64| (1..bins.len()).rfind(|&first| sum(&bins[first..]).departures >= share * all).unwrap_or(1);
        let (mut share, mut top) = (TOP_SHARE, first_of_top(TOP_SHARE));
        while share > 2.0 * MIN_BIN_SHARE {
            share /= 2.0;
            let middle = first_of_top(share).max(top);
            let (lower, upper) = (sum(&bins[top..middle]), sum(&bins[middle..]));
            let change = (upper.departure_rate() / lower.departure_rate()).ln()
                / (1.0 / lower.departures + 1.0 / upper.departures).sqrt();
            if upper.departures >= MIN_BIN_DEPARTURES && (change > CLEAR_DEVIATIONS || is_cautious && change < -FALLS) {
                top = middle;
            }
        }
        let highest = sum(&bins.split_off(top));
        bins.push((levels.len(), highest));
        // Arrivals are taken as Poisson, which removes their luck, unless they clearly are not: uniform ones, or bursts.
        let squares: f64 =
            bins.iter().map(|(_, bin)| (bin.arrivals - bin.expected).powi(2) / (bin.expected + 1.0)).sum();
        let trust =
            (1.0 - (bins.len() as f64).sqrt().mul_add(2.0 * CLEAR_DEVIATIONS, bins.len() as f64) / squares).max(0.0);
        let mut rates = Vec::new();
        for (end, bin) in &bins {
            rates.resize(
                *end,
                (bin.departure_rate(), 1.0 + trust * ((bin.arrivals + 1.0) / (bin.expected + 1.0) - 1.0)),
            );
        }
        let queue = Self { arrivals, rates };
        queue.top_rate().is_normal().then_some(queue)
    }

    fn top_rate(&self) -> f64 {
        self.rates.last().map_or(0.0, |rates| rates.0)
    }

    /// The highest load under which the queue does not grow without limit.
    pub fn saturation(&self) -> f64 {
        if self.arrivals.is_closed { f64::INFINITY } else { self.top_rate() / self.arrivals.rate }
    }

    /// The mean of `values`, one for each level, over the levels that arriving clients find under `load`; and how many
    /// clients arrive in a second. The mean is infinite beyond saturation.
    pub fn mean(&self, load: f64, values: &[f64]) -> (f64, f64) {
        if load >= self.saturation() {
            return (f64::INFINITY, self.top_rate());
        }
        let top = (self.top_rate(), 1.0);
        let rates = |level: usize| self.rates.get(level).unwrap_or(&top);
        // The probability of a level's first number, and the sums so far, are all relative to the likeliest number yet.
        let (mut first, mut time, mut arrivals, mut sum) = (1.0, 0.0, 0.0, 0.0);
        for (level, value) in values.iter().enumerate().take(MAX_LEVEL) {
            let (arrival, further) =
                (self.arrivals.at(load, level) * rates(level).1, active_at(level).len() as i32 - 1);
            let ratio = if further == 0 { 0.0 } else { arrival / rates(level).0 };
            // Within a level the probabilities form a geometric series, which is summed from its larger end.
            let falling = ratio.min(1.0 / ratio).min(1.0 - 1e-9);
            let smaller_end = falling.powi(further);
            let series = (1.0 - falling * smaller_end) / (1.0 - falling);
            let (largest, rescale) = match (ratio > 1.0, first > smaller_end) {
                (true, true) => (1.0, smaller_end / first),
                (true, false) => (first / smaller_end, 1.0),
                (false, _) => (first.min(1.0), 1.0 / f64::max(first, 1.0)),
            };
            let here = largest * series;
            (time, arrivals) = (rescale * time + here, rescale * arrivals + here * arrival);
            sum = rescale * sum + here * arrival * value;
            first = largest * if ratio > 1.0 { 1.0 } else { smaller_end } * arrival / rates(level + 1).0;
            if first < 1e-12 && arrival < self.top_rate() || first == 0.0 {
                break;
            }
        }
        (sum / arrivals, arrivals / time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One server that completes 100 requests a second.
    fn mean_found(arrivals: Arrivals, load: f64) -> (f64, f64) {
        let busy = Totals { seconds: 1.0, departures: 100.0, ..Totals::default() };
        let found: Vec<_> = (0..=MAX_LEVEL).map(middle).collect();
        Queue::fit(&[Totals::default(), busy], arrivals, false).unwrap().mean(load, &found)
    }

    #[test]
    fn it_agrees_with_the_open_and_the_closed_exponential_queue() {
        let open = Arrivals { rate: 1.0, is_closed: false };
        for load in [10.0, 90.0, 99.9] {
            let (found, rate) = mean_found(open, load);
            assert!(
                (found / (load / (100.0 - load)) - 1.0).abs() < 0.005 && (rate - load).abs() < 1e-6,
                "{found} {rate}"
            );
        }
        assert_eq!(mean_found(open, 101.0), (f64::INFINITY, 100.0));
        // Users who think for 10 s saturate it from 1,000 on, and all further ones wait.
        let (found, rate) = mean_found(Arrivals { rate: 0.1, is_closed: true }, 3000.0);
        assert!((found / 2000.0 - 1.0).abs() < 0.01 && (rate - 100.0).abs() < 0.5, "{found} {rate}");
    }
}
