//! Formats estimates with their confidence intervals. Most functions give the value and its bounds apart, as `Parts`.

use corewise_model::load::LoadUnit;
use corewise_model::results::{Capacity, Interval, UserTraffic};
use corewise_model::units::{readable_number, readable_time};

use crate::format::{approximate, or_dash, times};

/// A value, and what follows it in brackets.
pub type Parts = (String, Option<String>);

/// Keeps a number that is already round from moving a whole step: in binary, 0.3 / 0.1 is under 3.
const EPSILON: f64 = 1e-9;

/// `1.84x (1.70x to 1.99x)`.
pub fn join((value, bounds): Parts) -> String {
    bounds.map_or(value.clone(), |bounds| format!("{value} ({bounds})"))
}

/// `95% confidence interval 1.70x to 1.99x`.
pub fn confidence(bounds: String) -> String {
    format!("95% confidence interval {bounds}")
}

/// The estimate and its bounds, each written by `format`. An exact value or a lower bound has no bounds after it.
pub fn parts(interval: Interval, format: impl Fn(f64) -> String) -> Parts {
    let Interval { estimate, low, high } = ordered(interval);
    match high {
        None => (format!("at least {}", format(low)), None),
        Some(high) if high == low => (format(high), None),
        Some(high) => (format(estimate.unwrap_or(low)), Some(format!("{} to {}", format(low), format(high)))),
    }
}

/// [`parts`] as one string.
pub fn inline(interval: Interval, format: impl Fn(f64) -> String) -> String {
    join(parts(interval, format))
}

/// None if the ratio has neither a lower nor an upper bound.
pub fn ratio_parts(ratio: Interval) -> Option<Parts> {
    let is_near_one = |end: f64| (end - 1.0).abs() < 0.005;
    let is_narrow = ratio.high.is_some_and(|high| high - ratio.low < 0.05);
    Some(match ratio.high {
        _ if ratio.low <= 0.0 => (format!("at most {}", times((ratio.high? * 100.0).ceil() / 100.0)), None),
        // Two decimals would blur a narrow interval, or show a bound that decides the outcome as 1.00x.
        high if high != Some(ratio.low) && (is_narrow || is_near_one(ratio.low) || high.is_some_and(is_near_one)) => {
            parts(ratio, |ratio| if ratio < 0.1 { times(ratio) } else { format!("{ratio:.3}x") })
        }
        _ => parts(ratio, times),
    })
}

/// `1.20x (1.10x to 1.31x)`, `at least 1.50x` or `unknown`.
pub fn ratio(ratio: Interval) -> String {
    ratio_parts(ratio).map_or("unknown".to_owned(), join)
}

/// A capacity with its unit, then its confidence interval and, for virtual users, their request rate and think time.
pub fn capacity_parts(capacity: &Capacity) -> Parts {
    let (value, bounds) = rounded_parts(capacity.interval);
    let details = bounds.map(confidence).into_iter().chain(capacity.traffic.map(user_traffic));
    (with_unit(&value, capacity.unit), details.reduce(|bounds, traffic| format!("{bounds}; {traffic}")))
}

/// Capacities for a table, as series that each have a heading and then a cell for each capacity. The first is headed by
/// the unit. Virtual users have two more: their request rate and their think time.
pub fn capacity_series(capacities: &[Option<Capacity>]) -> Vec<Vec<String>> {
    let unit = capacities.iter().flatten().next().map_or("capacity".to_owned(), |first| unit_name(first.unit));
    let series = |heading: &str, cell: fn(&Capacity) -> Option<String>| {
        let cells = capacities.iter().map(|capacity| capacity.as_ref().and_then(cell));
        let has_values = heading == unit || cells.clone().any(|cell| cell.is_some());
        has_values.then(|| [heading.to_owned()].into_iter().chain(cells.map(or_dash)).collect())
    };
    let mut all = Vec::from_iter(series(&unit, |it| Some(join(rounded_parts(it.interval)))));
    if capacities.iter().flatten().any(|capacity| capacity.traffic.is_some()) {
        all.extend(series("requests/s", |it| Some(approximate(it.traffic?.requests_per_second))));
        all.extend(series("think time", |it| Some(readable_time(*it.traffic?.think_time?))));
    }
    all
}

/// Inserts the [`capacity_series`] as columns after the first, in a table that has a row for each capacity.
pub fn insert_capacity_columns(table: &mut [Vec<String>], capacities: &[Option<Capacity>]) {
    for column in capacity_series(capacities).into_iter().rev() {
        table.iter_mut().zip(column).for_each(|(row, cell)| row.insert(1, cell));
    }
}

/// `1,200 requests/s with 5 s think time`.
pub fn user_traffic(UserTraffic { requests_per_second, think_time }: UserTraffic) -> String {
    let think_time = think_time.map(|time| format!(" with {} think time", readable_time(*time)));
    format!("{} requests/s{}", approximate(requests_per_second), think_time.unwrap_or_default())
}

pub fn unit_name(unit: LoadUnit) -> String {
    if unit == LoadUnit::Users { "virtual users".to_owned() } else { unit.to_string() }
}

/// `amount` is a number, perhaps after `at least`.
pub fn with_unit(amount: &str, unit: LoadUnit) -> String {
    match amount {
        "1" | "at least 1" if unit == LoadUnit::Users => format!("{amount} virtual user"),
        _ => format!("{amount} {}", unit_name(unit)),
    }
}

/// Widens the bounds to enclose each other and the estimate.
fn ordered(interval: Interval) -> Interval {
    let level = interval.estimate_or_low();
    Interval {
        low: interval.low.min(level),
        high: interval.high.map(|high| high.max(level).max(interval.low)),
        ..interval
    }
}

/// Like [`parts`], but with no more digits than the interval supports. The bounds are rounded outward.
pub fn rounded_parts(interval: Interval) -> Parts {
    let Interval { estimate, low, high } = ordered(interval);
    let down = |step| rounded(low, step, |steps| (steps + EPSILON).floor());
    let Some(high) = high else { return (format!("at least {}", down(leading_place(low) / 100.0)), None) };
    // The interval spans 4 to 40 steps, so rounding outward widens it little.
    let step = leading_place((high - low) / 4.0);
    let bounds = format!("{} to {}", down(step), rounded(high, step, |steps| (steps - EPSILON).ceil()));
    estimate.map_or((bounds.clone(), None), |estimate| (rounded(estimate, step, f64::round), Some(bounds)))
}

/// The place value of the first digit: 100 for 345.
pub fn leading_place(number: f64) -> f64 {
    10f64.powf(number.log10().floor())
}

/// Rounds to a multiple of `step`. It keeps at least two digits, since one could halve a bound, and no digit that
/// `readable_number` would round again, perhaps inward.
fn rounded(number: f64, step: f64, to_whole: impl Fn(f64) -> f64) -> String {
    let place = leading_place(number);
    let step = step.max((place / 100.0).min(1.0)).min(place / 10.0);
    readable_number(if number > 0.0 { to_whole(number / step) * step } else { 0.0 })
}

#[cfg(test)]
mod tests {
    use corewise_model::results::LimitedBy;

    use super::*;

    fn formatted(estimate: Option<f64>, low: f64, high: Option<f64>) -> String {
        join(rounded_parts(Interval { estimate, low, high }))
    }

    #[test]
    fn a_ratio_shows_the_bounds_that_it_has_and_is_never_zero() {
        for (estimate, low, high, expected) in [
            (Some(1.2), 1.1, Some(1.31), "1.20x (1.10x to 1.31x)"),
            (Some(1.02), 1.002, Some(1.04), "1.020x (1.002x to 1.040x)"),
            (Some(0.947), 0.9432, Some(0.9514), "0.947x (0.943x to 0.951x)"),
            (Some(0.14), 0.00158, Some(12.37), "0.14x (0.0016x to 12.37x)"),
            (Some(0.004), 1e-9, Some(0.5), "0.004x (under 0.001x to 0.50x)"),
            (Some(1.0), 1.0, Some(1.0), "1.00x"),
            (None, 1.5, None, "at least 1.50x"),
            (Some(0.0005), -0.2, Some(0.001), "at most 0.01x"),
            (None, 0.0, None, "unknown"),
        ] {
            assert_eq!(ratio(Interval { estimate, low, high }), expected);
        }
    }

    #[test]
    fn one_user_is_singular() {
        let capacity =
            Capacity::new(Interval { estimate: None, low: 1.0, high: None }, LoadUnit::Users, LimitedBy::Server);
        assert_eq!(join(capacity_parts(&capacity)), "at least 1 virtual user");
    }

    #[test]
    fn digits_follow_the_width_and_bounds_move_outward() {
        for (estimate, low, high, expected) in [
            (1803.4, 1778.9, 1831.2, "1,800 (1,770 to 1,840)"),
            (1803.4, 1798.9, 1807.2, "1,803 (1,798 to 1,808)"),
            (123_456.0, 119_999.0, 127_001.0, "123,000 (119,000 to 128,000)"),
            (123.46, 123.41, 123.49, "123 (123 to 124)"),
            (0.52, 0.3, 0.7, "0.52 (0.3 to 0.7)"),
            (900.0, 47.0, 8200.0, "900 (47 to 8,200)"),
            (3303.7, 1615.8, 6102.0, "3,300 (1,600 to 6,200)"),
            (50.0, 50.0, 50.0, "50 (50 to 50)"),
            (5.0, -3.0, 9.5, "5 (0 to 9.5)"),
            (50.0, 60.0, 40.0, "50 (50 to 60)"),
            (5.0, 0.0, 9.5, "5 (0 to 9.5)"),
        ] {
            assert_eq!(formatted(Some(estimate), low, Some(high)), expected);
        }
    }

    #[test]
    fn a_lower_bound_is_rounded_down() {
        assert_eq!(formatted(None, 45_678.0, None), "at least 45,600");
        assert_eq!(formatted(None, 5000.0, None), "at least 5,000");
        assert_eq!(formatted(None, 999.9, None), "at least 999");
    }
}
