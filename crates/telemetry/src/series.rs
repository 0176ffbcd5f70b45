//! Turns successive readings into series.

use corewise_model::reading::Reading;
use corewise_model::telemetry::TimeSeries;
use corewise_model::units::Share;

/// The most periods in one series. It bounds the size of a stored trial.
pub const MAX_PERIODS: usize = 30;

/// The increase of `counts` divided by the increase of `per` in each period. With times as `per`, it is a rate.
pub fn rate_of(counts: &[f64], per: &[f64]) -> TimeSeries {
    // A counter reset counts as no increase.
    let steps = |counts: &[f64]| counts.windows(2).map(|pair| (pair[1] - pair[0]).max(0.0)).collect::<Vec<_>>();
    let (parts, wholes) = (steps(counts), steps(per));
    let points = parts.iter().zip(&wholes).map(|(&part, &whole)| rounded(Share::of(part, whole).0) as f32).collect();
    TimeSeries { mean: rounded(Share::of(parts.iter().sum(), wholes.iter().sum()).0), points }
}

/// A gauge's value at the end of each period.
pub fn gauge(values: &[f64]) -> TimeSeries {
    let values = values.get(1..).unwrap_or_default();
    let mean = rounded(Share::of(values.iter().sum(), values.len() as f64).0);
    TimeSeries { mean, points: values.iter().map(|&value| rounded(value) as f32).collect() }
}

/// The ends of the periods between readings at these times.
pub fn ends(times: &[f64]) -> Vec<f32> {
    times.iter().skip(1).map(|time| (time * 1e3).round() as f32 / 1e3).collect()
}

/// Rounds to three significant digits, which is compact and more precise than the kernel's ticks.
pub fn rounded(number: f64) -> f64 {
    corewise_model::units::rounded(number, 3)
}

pub fn reading<T>(result: Result<T, String>) -> Reading<T> {
    result.map_or_else(Reading::Unavailable, Reading::Value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_of_a_rate_weighs_periods_by_their_length_and_a_reset_counts_as_nothing() {
        let rate = rate_of(&[100.0, 110.0, 410.0, 0.0], &[0.0, 1.0, 4.0, 5.0]);
        assert_eq!(rate, TimeSeries { mean: 62.0, points: vec![10.0, 100.0, 0.0] });
    }
}
