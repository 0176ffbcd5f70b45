//! The rates, latency, errors and CPU use of a load test, second by second.

use corewise_model::slo::{Slo, Statistic};
use corewise_model::timeline::TimelinePoint;
use corewise_model::units::{Share, readable_number};

use super::axis::{Axis, number};
use super::chart::{Chart, ChartPoint, ChartSeries, Section, SeriesStyle};
use crate::format::{cpu_share, seconds};
use crate::trial::Metric;

/// A shorter trial is drawn from its slices, which are finer.
const MIN_SECONDS: usize = 5;
/// A line of more points keeps the lowest and the highest of each of this many stretches, so that no spike is lost.
const MAX_STRETCHES: usize = 400;

/// None if the trial was too short.
pub fn section(points: &[TimelinePoint], slos: &[Slo]) -> Option<Section> {
    let end = points.last().filter(|_| points.len() >= MIN_SECONDS)?.second + 1.0;
    let x = || Axis::linear("Time into the trial (s)", [0.0, end], number);
    let linear = |title: &str, unit: &str, top: f64, series: Vec<ChartSeries>| {
        let y =
            Axis::linear(unit, series.iter().flat_map(ChartSeries::points).map(|it| it.y).chain([0.0, top]), number);
        series.iter().any(|it| it.points().next().is_some()).then(|| Chart::on_axes(title.to_owned(), x(), y, series))
    };
    let rate = |name, style, value: fn(&TimelinePoint) -> f64| {
        line(points, name, style, |point| Some(value(point)), |rate| format!("{}/s", readable_number(rate)))
    };
    let rates = vec![
        rate("achieved", SeriesStyle::Solid, |it| it.achieved),
        rate("offered", SeriesStyle::Dashed, |it| it.offered),
    ];
    let latency = |name: &str, statistic, style| {
        line(points, name, style, |point| Some(point.latency_ms.get(statistic)? / 1e3), seconds)
    };
    let (limited, [max, median]) =
        (Metric::overall(slos).statistic, [1.0, 0.5].map(|it| Statistic::Percentile(Share(it))));
    let mut latencies = vec![
        line(points, "max", SeriesStyle::Dotted, |point| Some(point.latency_ms.max? / 1e3), seconds),
        latency(&limited.to_string(), limited, SeriesStyle::Solid),
    ];
    latencies.extend((limited != median && limited != max).then(|| latency("p50", median, SeriesStyle::Dashed)));
    let limit = Metric::limits(slos).find(|(metric, ..)| metric.class.is_none());
    let limit = limit.map(|(_, limit, clause)| (limit.as_secs_f64(), clause.to_string()));
    let busy = |point: &TimelinePoint| Some(100.0 * point.server_cpu?.0);
    let cpu = line(points, "server CPU", SeriesStyle::Solid, busy, |percent| cpu_share(Share(percent / 100.0)));
    let charts = [
        linear("Rate", "Requests/s", 0.0, rates),
        Some(Chart::new("Latency".to_owned(), x(), latencies, limit)).filter(|chart| chart.points() > 0),
        linear("Errors", "Errors/s", 1.0, vec![rate("errors", SeriesStyle::Solid, |it| it.errors)]),
        linear("Server CPU", "Busy (%)", 100.0, vec![cpu]),
    ];
    let note = "Each point is one second. Latency and errors are those of the requests that were scheduled in it.";
    Some(Section::new("Load over time", note, charts.into_iter().flatten().collect()))
}

/// It has a gap where no second of a stretch has a value.
fn line(
    points: &[TimelinePoint],
    name: &str,
    style: SeriesStyle,
    value: impl Fn(&TimelinePoint) -> Option<f64>,
    format: impl Fn(f64) -> String,
) -> ChartSeries {
    let extremes = |stretch: &[TimelinePoint]| {
        let values = stretch.iter().filter_map(|point| Some((point.second, value(point)?)));
        let by_value = |one: &(f64, f64), other: &(f64, f64)| one.1.total_cmp(&other.1);
        let mut both = Vec::from_iter(values.clone().min_by(by_value).into_iter().chain(values.max_by(by_value)));
        both.sort_by(|one, other| one.0.total_cmp(&other.0));
        both.dedup();
        let point =
            |(second, y)| ChartPoint { x: second + 0.5, y, hover: format!("second {second}\n{name} {}", format(y)) };
        Vec::from_iter(both.into_iter().map(point))
    };
    let stretches = Vec::from_iter(points.chunks(points.len().div_ceil(MAX_STRETCHES)).map(extremes));
    ChartSeries { name: name.to_owned(), style, segments: stretches.split(Vec::is_empty).map(<[_]>::concat).collect() }
}

#[cfg(test)]
mod tests {
    use corewise_model::tally::Tally;

    use super::*;

    #[test]
    fn a_day_is_drawn_with_few_points_and_keeps_a_spike_of_one_second() {
        let point =
            |second: u32| TimelinePoint::new(second.into(), 1.0, &Tally::COARSE, 9 + u64::from(second == 5000), &[]);
        let points = Vec::from_iter((0..86_400).map(point));
        let series = line(&points, "achieved", SeriesStyle::Solid, |it| Some(it.achieved), readable_number);
        assert!(series.points().count() <= 2 * MAX_STRETCHES);
        assert_eq!(Vec::from_iter(series.points().filter(|it| it.y > 9.0).map(|it| it.x)), [5000.5]);
    }
}
