//! The axes of charts: their range, their ticks, and where a value falls.

use corewise_model::units::{Share, readable_number, significant};
use serde::Serialize;

use crate::format::seconds;
use crate::interval::leading_place;

#[derive(Clone, Serialize)]
pub struct Axis {
    title: String,
    /// Each tick's position, from 0 to 100, and its label.
    ticks: Vec<(f64, String)>,
    /// Whether a phone has room for only every other label.
    crowded: bool,
    #[serde(skip)]
    scale: fn(f64) -> f64,
    #[serde(skip)]
    ends: [f64; 2],
}

const MAX_STEPS: f64 = 5.0;
/// The characters that fit side by side under a chart on a phone.
const LABEL_ROOM: usize = 30;

impl Axis {
    /// A linear axis from the round number below `values` to the one above.
    pub fn linear(title: &str, values: impl IntoIterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let [low, high] = extent(values);
        let least = if high > low { (high - low) / MAX_STEPS } else { 1.0 };
        let steps = [1.0, 2.0, 5.0, 10.0].map(|digit| digit * leading_place(least));
        let step = steps.into_iter().find(|&step| step >= least * 0.999).unwrap_or(least);
        let first = (low / step).floor() as i64;
        let ticks = (first..=((high / step).ceil() as i64).max(first + 1)).map(|index| index as f64 * step);
        Self::new(title, |value| value, ticks.collect(), label)
    }

    /// A logarithmic axis of latencies in seconds.
    pub fn latency(title: &str, values: impl IntoIterator<Item = f64>) -> Self {
        let [low, high] = extent(values.into_iter().map(|value| value.max(1e-6)));
        let digits: &[f64] = if high / low > 300.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let round = (-7..11).flat_map(|power| digits.iter().map(move |digit| digit * 10f64.powi(power)));
        // The margins keep points off the frame, and leave room for a label above the highest line.
        let first = round.clone().rfind(|&tick| tick < low / 1.05).unwrap_or(low);
        let last = round.clone().find(|&tick| tick > high * 1.25).unwrap_or(high);
        Self::new(title, f64::log10, round.filter(|tick| (first..=last).contains(tick)).collect(), seconds)
    }

    /// A percentile axis from the median to beyond `highest`, on which p90, p99 and p99.9 are evenly spaced.
    pub fn percentiles(highest: f64) -> Self {
        let last = (nines(highest) - 1e-6).ceil().clamp(1.0, 12.0) as i32;
        let ticks = [0.5].into_iter().chain((1..=last).map(|nines| 1.0 - 0.1f64.powi(nines)));
        Self::new("Percentile", nines, ticks.collect(), |share| number(share * 100.0))
    }

    fn new(title: &str, scale: fn(f64) -> f64, ticks: Vec<f64>, label: fn(f64) -> String) -> Self {
        let ends = extent(ticks.iter().copied()).map(scale);
        let mut axis = Self { title: title.to_owned(), ticks: Vec::new(), crowded: false, scale, ends };
        axis.ticks = ticks.into_iter().map(|tick| (axis.place(tick), label(tick))).collect();
        axis.crowded = axis.ticks.iter().map(|(_, label)| label.len()).sum::<usize>() > LABEL_ROOM;
        axis
    }

    /// The position of `value` on the axis, from 0 to 100. A value beyond an end is put on that end.
    pub fn place(&self, value: f64) -> f64 {
        let [start, end] = self.ends;
        (Share::of((self.scale)(value) - start, end - start).0.clamp(0.0, 1.0) * 1e4).round() / 100.0
    }

    /// Whether `value` is within the axis, allowing for binary rounding such as that of 99.9 / 100.
    pub fn holds(&self, value: f64) -> bool {
        (self.ends[0] - 1e-6..=self.ends[1] + 1e-6).contains(&(self.scale)(value))
    }
}

/// 2 for p99, 3 for p99.9.
fn nines(share: f64) -> f64 {
    -(1.0 - share).log10()
}

/// A tick's label, with the digits that tell it from a close neighbour.
pub fn number(tick: f64) -> String {
    if tick >= 1000.0 && tick.fract() == 0.0 { readable_number(tick) } else { significant(tick, 9) }
}

/// The least and the greatest of the finite values.
fn extent(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    let each = values.into_iter().filter(|value| value.is_finite()).map(|value| [value; 2]);
    each.reduce(|[low, high], [value, _]| [low.min(value), high.max(value)]).unwrap_or([1.0; 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> String {
        axis.ticks.iter().map(|(_, label)| label.as_str()).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn ticks_are_round_and_enclose_the_values() {
        assert_eq!(labels(&Axis::linear("", [0.0, 1930.0], number)), "0|500|1,000|1,500|2,000");
        assert_eq!(labels(&Axis::linear("", [7.0], number)), "7|8");
        assert_eq!(labels(&Axis::linear("", [123.1, 124.4], number)), "123|123.5|124|124.5");
        assert_eq!(labels(&Axis::latency("", [0.0007, 0.005])), "500 µs|1 ms|2 ms|5 ms|10 ms");
        assert_eq!(labels(&Axis::latency("", [0.002, 3.0, f64::INFINITY])), "1 ms|10 ms|100 ms|1 s|10 s");
        assert_eq!(labels(&Axis::percentiles(0.999)), "50|90|99|99.9");
    }

    #[test]
    fn an_axis_holds_the_value_that_it_was_made_for() {
        for share in [90.0, 99.0, 99.9, 99.99, 99.9999].map(|percent| percent / 100.0) {
            assert!(Axis::percentiles(share).holds(share), "{share}");
        }
        assert!(!Axis::percentiles(0.99).holds(0.995));
    }

    #[test]
    fn values_are_placed_by_the_scale() {
        let axis = Axis::latency("", [0.002, 3.0]);
        assert_eq!([0.0, 0.01, 0.1, f64::INFINITY].map(|value| axis.place(value)), [0.0, 25.0, 50.0, 100.0]);
        assert_eq!(Axis::linear("", [0.0, 1930.0], number).place(1800.0), 90.0);
    }
}
