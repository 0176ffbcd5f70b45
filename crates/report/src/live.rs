//! The figures of a run while it goes on: a few sparklines for a terminal, or a plain line.

use corewise_model::slo::Slo;
use corewise_model::timeline::TimelinePoint;
use corewise_model::units::readable_number;

use crate::format::{cpu_share, milliseconds, or_dash};
use crate::trial::Metric;

/// The points in a sparkline.
pub const LIVE_POINTS: usize = 40;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The name, the value and the text of each figure.
fn figures(point: &TimelinePoint, slos: &[Slo]) -> [(String, Option<f64>, String); 5] {
    let statistic = Metric::overall(slos).statistic;
    let latency = point.latency_ms.get(statistic);
    let rate = |name: &str, rate: f64| (name.to_owned(), Some(rate), format!("{}/s", readable_number(rate)));
    [
        rate("offered", point.offered),
        rate("achieved", point.achieved),
        (statistic.to_string(), latency, or_dash(latency.map(milliseconds))),
        rate("errors", point.errors),
        ("cpu".to_owned(), point.server_cpu.map(|share| share.0), or_dash(point.server_cpu.map(cpu_share))),
    ]
}

/// One second's figures.
pub fn live_line(point: &TimelinePoint, slos: &[Slo]) -> String {
    let cells: String = figures(point, slos).map(|(name, _, text)| format!("  {name} {text:>8}")).concat();
    format!("{:>5} s{cells}", point.second + 1.0)
}

/// A line for each figure, with its latest value and its course over `points`. Each ends in a newline.
pub fn live_view(points: &[TimelinePoint], slos: &[Slo]) -> String {
    let all = Vec::from_iter(points.iter().map(|point| figures(point, slos)));
    let highest = |row: usize| all.iter().filter_map(|it| it[row].1).fold(0.0, f64::max);
    // Both rates have one scale, and CPU use goes up to full.
    let rates = highest(0).max(highest(1));
    let tops = [rates, rates, highest(2), highest(3), 1.0];
    let line = |(row, (name, _, text)): (usize, &(String, Option<f64>, String))| {
        let bar = |value: f64| BARS[((value / tops[row] * 7.0).ceil() as usize).min(7)];
        let bars: String = all.iter().map(|it| it[row].1.map_or(' ', bar)).collect();
        format!("  {name:<8} {text:>10}  {bars}\n")
    };
    all.last().into_iter().flatten().enumerate().map(line).collect()
}

#[cfg(test)]
mod tests {
    use corewise_model::tally::Tally;

    use super::*;

    #[test]
    fn a_rate_that_falls_behind_the_offered_one_is_drawn_lower() {
        let point = |offered, completed| TimelinePoint {
            offered,
            ..TimelinePoint::new(0.0, 1.0, &Tally::COARSE, completed, &[])
        };
        let view = live_view(&[point(0.0, 0), point(300.0, 300), point(700.0, 300)], &[]);
        let lines = Vec::from_iter(view.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
        assert_eq!(lines, ["offered 700/s ▁▄█", "achieved 300/s ▁▄▄", "p99 -", "errors 0/s ▁▁▁", "cpu -"]);
    }
}
