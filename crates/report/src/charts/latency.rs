//! Charts of the latency within a trial: by percentile, by response size and over time.

use std::time::Duration;

use corewise_model::measurement::Measurement;
use corewise_model::slo::{Slo, Statistic};
use corewise_model::units::{Share, readable_time};

use super::axis::{Axis, number};
use super::chart::{Chart, ChartPoint, ChartSeries, Section, SeriesStyle};
use crate::format::{binary_size, plural, seconds};
use crate::trial::Metric;

/// A percentile is drawn only if this many requests lie beyond it.
const MIN_TAIL_SAMPLES: f64 = 10.0;

/// A trial whose percentiles are drawn as one line.
pub struct PercentileCurve<'a> {
    pub name: String,
    pub style: SeriesStyle,
    pub measured: &'a Measurement,
}

pub fn percentiles(curves: &[PercentileCurve], slos: &[Slo]) -> Option<Section> {
    let classes = &curves.first()?.measured.classes;
    let classes = classes.iter().filter(|_| classes.len() > 1).map(|class| Some(class.name.as_str()));
    let chart = |class: Option<&str>| {
        let mut series: Vec<_> = curves.iter().map(|curve| curve.series(class)).collect();
        series.iter().flat_map(ChartSeries::points).next()?;
        series.push(limits(slos, class));
        let x = Axis::percentiles(series.iter().flat_map(ChartSeries::points).map(|point| point.x).fold(0.5, f64::max));
        Some(Chart::new(class.map_or("All requests".to_owned(), |class| format!("Class {class}")), x, series, None))
    };
    let charts: Vec<_> = [None].into_iter().chain(classes).filter_map(chart).collect();
    let note = match charts.is_empty() {
        true => "There were too few responses to draw them.".to_owned(),
        false => format!(
            "Successful responses, and timeouts at their length. A curve ends where fewer than {MIN_TAIL_SAMPLES} requests lie \
             beyond it."
        ),
    };
    Some(Section::new("Latency percentiles", note, charts))
}

impl PercentileCurve<'_> {
    fn series(&self, class: Option<&str>) -> ChartSeries {
        let latency = self.measured.observed(class).latency();
        let tails = (1..10).flat_map(|nines| [5.0, 4.0, 3.0, 2.0, 1.5, 1.0].map(|tail| tail / 10f64.powi(nines)));
        let supported = tails.take_while(|tail| latency.count() as f64 * tail >= MIN_TAIL_SAMPLES);
        let points = supported.filter_map(|tail| {
            let name = format!("{}\n{}", self.name, Statistic::Percentile(Share(1.0 - tail)));
            Some(point(1.0 - tail, &name, latency.quantile(1.0 - tail)?))
        });
        ChartSeries::new(&self.name, self.style, points)
    }
}

/// The SLO's percentile limits for a class, as points that the curve must pass under.
fn limits(slos: &[Slo], class: Option<&str>) -> ChartSeries {
    let points = Metric::limits(slos).filter_map(|(metric, limit, _)| match metric.statistic {
        Statistic::Percentile(share) if metric.class == class => {
            Some(point(share.0, &format!("SLO: {metric} under"), limit))
        }
        _ => None,
    });
    ChartSeries::new("SLO", SeriesStyle::Limit, points)
}

/// Latency against response size. None unless the responses differ in size.
pub fn against_size(PercentileCurve { name, measured, .. }: &PercentileCurve, slos: &[Slo]) -> Option<Section> {
    let series = |(share, style): (f64, SeriesStyle)| {
        let statistic = Statistic::Percentile(Share(share));
        let points = measured.sizes.iter().filter(|(_, latency)| latency.count() as f64 * (1.0 - share) >= 1.0);
        let points = points.filter_map(|(&least, latency)| {
            let power = (least as f64).log2();
            let responses = plural(latency.count(), "response");
            let about = format!("{responses} of {} to {}\n{statistic}", size(power), size(power + 1.0));
            Some(point(power + 0.5, &about, latency.quantile(share)?))
        });
        ChartSeries::new(statistic, style, points)
    };
    let tail = match Metric::overall(slos).statistic {
        Statistic::Percentile(Share(share)) if share > 0.5 => share,
        _ => 0.99,
    };
    let series = [(tail, SeriesStyle::Solid), (0.5, SeriesStyle::Dashed)].map(series);
    let x = Axis::linear("Response size", series[1].points().map(|point| point.x), size);
    let note = format!("Successful responses, grouped by size in powers of two; {name}.");
    let has_several_sizes = series[1].points().count() > 1;
    let chart = || Chart::new("All requests".to_owned(), x, series.into(), None).with_dots();
    has_several_sizes.then(|| Section::new("Latency against response size", note, vec![chart()]))
}

/// Formats a size of 2^`power` bytes.
fn size(power: f64) -> String {
    binary_size(power.exp2() as u64)
}

/// Latency over the time of a trial, with the first limit that the SLOs set on all requests.
pub fn over_time(measured: &Measurement, slos: &[Slo]) -> Option<Section> {
    let slices = measured.by_end_time();
    let (width, length) = (slices.first()?.0.end.as_secs_f64(), slices.last()?.0.end.as_secs_f64());
    let series = |(name, statistic, style): (String, Statistic, SeriesStyle)| {
        let points = slices.iter().map(|(time, slice)| {
            let [start, end] = [time.start, time.end].map(|time| time.as_secs_f64());
            let (all, errors) = (plural(slice.scheduled(), "request"), plural(slice.errors(), "error"));
            let about = format!("{} to {}: {all}, {errors}\n{name}", seconds(start), seconds(end));
            Some(point(start.midpoint(end), &about, statistic.of(slice)?))
        });
        let points: Vec<_> = points.collect();
        let segments = points.split(Option::is_none).map(|run| run.iter().flatten().cloned().collect());
        ChartSeries { name: name.clone(), style, segments: segments.collect() }
    };
    let limit = Metric::limits(slos).find(|(metric, ..)| metric.class.is_none());
    let limited = Metric::overall(slos).statistic;
    let [max, median] = [1.0, 0.5].map(|share| Statistic::Percentile(Share(share)));
    let mut lines =
        vec![("max".to_owned(), max, SeriesStyle::Dotted), (limited.to_string(), limited, SeriesStyle::Solid)];
    lines.extend((limited != median).then(|| (median.to_string(), median, SeriesStyle::Dashed)));
    let limit = limit.map(|(_, limit, clause)| (limit.as_secs_f64(), clause.to_string()));
    let x = Axis::linear("Time into the trial (s)", [0.0, length], number);
    let chart = Chart::new("All requests".to_owned(), x, lines.into_iter().map(series).collect(), limit);
    let note = format!(
        "Requests by end time, in slices of {}, followed by those that ended after the trial. A gap is a slice with \
         no response.",
        seconds(width)
    );
    (chart.points() > 0).then(|| Section::new("Latency over time", note, vec![chart]))
}

fn point(x: f64, name: &str, latency: Duration) -> ChartPoint {
    ChartPoint { x, y: latency.as_secs_f64(), hover: format!("{name} {}", readable_time(latency)) }
}
