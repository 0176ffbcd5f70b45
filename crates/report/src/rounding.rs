//! Writes an interval with no more digits than it supports, and never narrower than it is.

use corewise_model::answer::{Capacity, Interval};
use corewise_model::units::readable_number;

/// Keeps a number that is already round from moving a whole step: in binary, 0.3 / 0.1 is under 3.
const SLACK: f64 = 1e-9;

/// The capacity with its unit, and the interval around it if it has an estimate.
pub fn capacity(capacity: &Capacity) -> (String, Option<String>) {
    let (value, bounds) = digits(capacity.interval);
    let aside = capacity.interval.high.map(|_| format!("95% interval {}", bounds.unwrap_or_default()));
    (format!("{value} {}", capacity.unit), aside.map(|aside| aside.trim_end().to_owned()))
}

/// The estimate and its bounds, or in place of the estimate what bounds there are.
pub fn digits(Interval { estimate, low, high }: Interval) -> (String, Option<String>) {
    let down = |step| rounded(low, step, |steps| (steps + SLACK).floor());
    let Some(high) = high else { return (format!("at least {}", down(leading_place(low) / 100.0)), None) };
    // The interval spans 4 to 40 steps, so rounding outward widens it little.
    let step = leading_place((high - low) / 4.0);
    let bounds = format!("{} to {}", down(step), rounded(high, step, |steps| (steps - SLACK).ceil()));
    estimate.map_or((bounds.clone(), None), |estimate| (rounded(estimate, step, f64::round), Some(bounds)))
}

/// The place value of the first digit: 100 for 345.
pub fn leading_place(number: f64) -> f64 {
    10f64.powf(number.log10().floor())
}

/// Keeps the first digit at least, and no digit that `readable_number` would round again, perhaps inward.
fn rounded(number: f64, step: f64, to_whole: impl Fn(f64) -> f64) -> String {
    let place = leading_place(number);
    let step = step.max((place / 100.0).min(1.0)).min(place);
    readable_number(if number > 0.0 { to_whole(number / step) * step } else { 0.0 })
}

#[cfg(test)]
mod tests {
    use corewise_model::answer::{LimitedBy, Unit};

    use super::*;

    fn written(estimate: Option<f64>, low: f64, high: Option<f64>) -> String {
        let interval = Interval { estimate, low, high };
        let (value, bounds) = capacity(&Capacity::new(interval, Unit::RequestsPerSecond, LimitedBy::Server));
        format!("{value} {}", bounds.unwrap_or_default()).replace(" requests/s", "").replace(" 95% interval", ",")
    }

    #[test]
    fn digits_follow_the_width_and_bounds_move_outward() {
        for (estimate, low, high, expected) in [
            (1803.4, 1778.9, 1831.2, "1,800, 1,770 to 1,840"),
            (1803.4, 1798.9, 1807.2, "1,803, 1,798 to 1,808"),
            (123_456.0, 119_999.0, 127_001.0, "123,000, 119,000 to 128,000"),
            (123.46, 123.41, 123.49, "123, 123 to 124"),
            (0.52, 0.3, 0.7, "0.5, 0.3 to 0.7"),
            (900.0, 47.0, 8200.0, "900, 40 to 9,000"),
            (50.0, 50.0, 50.0, "50, 50 to 50"),
            (5.0, 0.0, 9.5, "5, 0 to 10"),
        ] {
            assert_eq!(written(Some(estimate), low, Some(high)), expected);
        }
    }

    #[test]
    fn a_lower_bound_is_rounded_down() {
        assert_eq!(written(None, 45_678.0, None), "at least 45,600 ");
        assert_eq!(written(None, 5000.0, None), "at least 5,000 ");
        assert_eq!(written(None, 999.9, None), "at least 999 ");
    }
}
