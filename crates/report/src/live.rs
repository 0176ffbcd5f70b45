//! The figures of a run while it goes on: a few sparklines for a terminal, or a plain line.

use corewise_model::slo::Slo;
use corewise_model::timeline::TimelinePoint;
use corewise_model::units::{Share, readable_number};
use corewise_stats::paired;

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

/// The figures of some seconds: their means, and the latency of the slowest, since percentiles have no mean.
pub fn live_line(points: &[TimelinePoint], slos: &[Slo]) -> Option<String> {
    let (statistic, end) = (Metric::overall(slos).statistic, points.last()?.second + 1.0);
    let mean = |figure: fn(&TimelinePoint) -> Option<f64>| {
        Some(paired::mean(points.iter().filter_map(figure))).filter(|mean| !mean.is_nan())
    };
    let latency = |point: &&TimelinePoint| point.latency_ms.get(statistic).unwrap_or_default();
    let all = TimelinePoint {
        offered: mean(|it| Some(it.offered))?,
        achieved: mean(|it| Some(it.achieved))?,
        errors: mean(|it| Some(it.errors))?,
        server_cpu: mean(|it| Some(it.server_cpu?.0)).map(Share),
        ..points.iter().max_by(|one, other| latency(one).total_cmp(&latency(other)))?.clone()
    };
    let [offered, achieved, (name, latency, text), errors, cpu] = figures(&all, slos);
    let figures = [offered, achieved, (format!("worst {name}"), latency, text), errors, cpu];
    let cells: String = figures.map(|(name, _, text)| format!("  {name} {text:>8}")).concat();
    Some(format!("{end:>5} s{cells}"))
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
    use std::time::Duration;

    use corewise_model::tally::{RequestOutcome, Tally};

    use super::*;

    #[test]
    fn a_line_shows_the_errors_and_the_slow_second_that_came_since_the_last() {
        let point = |second: f64, failed, millis| {
            let mut requests = Tally { failed, ..Tally::COARSE };
            (0..1000).for_each(|_| requests.record(RequestOutcome::Ok(Duration::from_millis(millis))));
            TimelinePoint::new(second, 1.0, &requests, 1000, &[])
        };
        let line = live_line(&[point(3.0, 4, 900), point(4.0, 0, 10)], &[]).unwrap();
        let words = Vec::from_iter(line.split_whitespace()).join(" ");
        assert_eq!(words, "5 s offered 1,002/s achieved 1,000/s worst p99 900 ms errors 2/s cpu -");
    }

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
