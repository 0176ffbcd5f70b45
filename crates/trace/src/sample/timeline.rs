//! Requests counted in equal steps of time.

use corewise_model::units::Share;
use jiff::Timestamp;

/// Over a year of minutes.
pub const MAX_STEPS: u64 = 600_000;

pub struct Timeline {
    pub(super) start: Timestamp,
    pub(super) step_seconds: u64,
    pub(super) counts: Vec<f64>,
    /// For each step, its requests by type. A series has none.
    pub(super) types: Vec<Vec<f64>>,
}

impl Timeline {
    /// When a step begins.
    pub(super) fn time(&self, step: usize) -> Timestamp {
        Timestamp::from_second(self.start.as_second() + (step as u64 * self.step_seconds) as i64)
            .unwrap_or(Timestamp::MAX)
    }

    /// The mean requests per second over these steps.
    pub(super) fn rate(&self, counts: &[f64]) -> f64 {
        counts.iter().sum::<f64>() / (counts.len().max(1) as u64 * self.step_seconds) as f64
    }

    /// The requests of these steps by type.
    pub(super) fn mix(&self, steps: impl Iterator<Item = usize>) -> Vec<f64> {
        let mut mix = vec![0.0; self.types.first().map_or(0, Vec::len)];
        steps.filter_map(|step| self.types.get(step)).for_each(|more| add(&mut mix, more, 1.0));
        mix
    }
}

/// Adds `times` times `more` to `mix`.
pub fn add(mix: &mut [f64], more: &[f64], times: f64) {
    mix.iter_mut().zip(more).for_each(|(count, more)| *count += times * more);
}

/// The total variation distance between two request mixes, each given as counts by type.
pub fn mix_difference(one: &[f64], other: &[f64]) -> Share {
    let totals = [one, other].map(|mix| mix.iter().sum::<f64>().max(f64::MIN_POSITIVE));
    Share(one.iter().zip(other).map(|(a, b)| (a / totals[0] - b / totals[1]).abs()).sum::<f64>() / 2.0)
}
