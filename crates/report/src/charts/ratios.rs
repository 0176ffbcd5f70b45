//! A chart of ratios with their confidence intervals, one on each row.

use corewise_model::results::Interval;
use serde::Serialize;

use super::axis::{Axis, number};
use super::chart::Section;
use crate::interval;

#[derive(Serialize)]
struct RatioChart {
    axis: Axis,
    /// The position of the ratio 1 on the axis.
    parity: f64,
    rows: Vec<RatioRow>,
}

#[derive(Serialize)]
struct RatioRow {
    name: String,
    text: String,
    low: f64,
    high: f64,
    /// Whether the interval goes on beyond the axis.
    open: bool,
    estimate: Option<f64>,
    /// The CSS class that colours the row.
    tone: &'static str,
}

/// None if there are no rows. `more_is_better` decides which side of 1 is coloured as a pass.
pub fn section(title: &str, note: &str, rows: Vec<(String, Interval)>, more_is_better: bool) -> Option<Section> {
    let ends = rows.iter().flat_map(|(_, interval)| [Some(interval.low), interval.high]).flatten();
    // Two pairs give an interval so wide that it would squeeze the rest into a line.
    let axis_end = 2.0 * rows.iter().map(|(_, interval)| interval.estimate_or_low()).fold(1.0, f64::max);
    let axis = Axis::linear("", ends.map(|end| end.min(axis_end)).chain([1.0]), |ratio| number(ratio) + "x");
    let row = |(name, interval): (String, Interval)| RatioRow {
        name,
        text: interval::ratio(interval),
        low: axis.place(interval.low),
        high: interval.high.map_or(100.0, |high| axis.place(high)),
        open: !interval.high.is_some_and(|high| axis.holds(high)),
        estimate: interval.estimate.map(|estimate| axis.place(estimate)),
        tone: match (interval.low > 1.0, interval.high.is_some_and(|high| high < 1.0)) {
            (false, false) => "no_verdict",
            (is_more, _) if is_more == more_is_better => "pass",
            _ => "fail",
        },
    };
    let rows: Vec<_> = rows.into_iter().map(row).collect();
    let is_empty = rows.is_empty();
    let chart = RatioChart { parity: axis.place(1.0), axis, rows };
    (!is_empty).then(|| Section::new(title, note, Vec::new()).with_figure("ratios.html", &chart))
}
