//! Charts that look inside a trial: its percentiles, and its latency over time.

use std::time::Duration;

use corewise_model::measurement::Measurement;
use corewise_model::slo::{Slo, Statistic};
use corewise_model::units::{Share, readable_number, readable_time};

use super::axis::{Axis, number};
use super::chart::{Chart, Look, Point, Section, Series};
use crate::summary::{count, seconds};
use crate::trial::Metric;

/// A percentile is drawn only if this many requests lie beyond it.
const LEAST_BEYOND: f64 = 10.0;

/// A trial whose percentiles are drawn as one line.
pub struct Curve<'a> {
    pub name: String,
    pub look: Look,
    pub measured: &'a Measurement,
}

pub fn percentiles(curves: &[Curve], slos: &[Slo]) -> Option<Section> {
    let classes = &curves.first()?.measured.classes;
    let classes = classes.iter().filter(|_| classes.len() > 1).map(|class| Some(class.name.as_str()));
    let chart = |class: Option<&str>| {
        let mut series: Vec<_> = curves.iter().map(|curve| curve.series(class)).collect();
        series.iter().flat_map(Series::points).next()?;
        series.push(limits(slos, class));
        let x = Axis::percentiles(series.iter().flat_map(Series::points).map(|point| point.x).fold(0.5, f64::max));
        Some(Chart::new(class.map_or("All requests".to_owned(), |class| format!("Class {class}")), x, series, None))
    };
    let charts: Vec<_> = [None].into_iter().chain(classes).filter_map(chart).collect();
    let note = match charts.is_empty() {
        true => "Too few requests were answered to draw them.".to_owned(),
        false => format!(
            "Ok answers, and timeouts at their length. A curve ends where fewer than {LEAST_BEYOND} requests lie \
             beyond it."
        ),
    };
    Some(Section::new("Latency percentiles", note, charts))
}

impl Curve<'_> {
    fn series(&self, class: Option<&str>) -> Series {
        let latency = self.measured.observed(class).latency();
        let tails = (1..10).flat_map(|nines| [5.0, 4.0, 3.0, 2.0, 1.5, 1.0].map(|tail| tail / 10f64.powi(nines)));
        let supported = tails.take_while(|tail| latency.count() as f64 * tail >= LEAST_BEYOND);
        let points = supported.filter_map(|tail| {
            let name = format!("{}\n{}", self.name, Statistic::Percentile(Share(1.0 - tail)));
            Some(point(1.0 - tail, &name, latency.quantile(1.0 - tail)?))
        });
        Series { name: self.name.clone(), look: self.look, runs: vec![points.collect()] }
    }
}

/// The percentile clauses for a class, each a point that the curve has to pass under.
fn limits(slos: &[Slo], class: Option<&str>) -> Series {
    let points = Metric::limits(slos).filter_map(|(metric, limit, _)| match metric.statistic {
        Statistic::Percentile(share) if metric.class == class => {
            Some(point(share.0, &format!("SLO: {metric} under"), limit))
        }
        _ => None,
    });
    Series { name: "SLO".to_owned(), look: Look::Limit, runs: vec![points.collect()] }
}

/// None unless the answers differ in size.
pub fn against_size(Curve { name, measured, .. }: &Curve) -> Option<Section> {
    let series = |(statistic, share, look): (&str, f64, Look)| {
        let points = measured.sizes.iter().filter(|(_, latency)| latency.count() as f64 * (1.0 - share) >= 1.0);
        let points = points.filter_map(|(&least, latency)| {
            let power = (least as f64).log2();
            let about =
                format!("{} answers of {} to {}\n{statistic}", count(latency.count()), size(power), size(power + 1.0));
            Some(point(power + 0.5, &about, latency.quantile(share)?))
        });
        Series { name: statistic.to_owned(), look, runs: vec![points.collect()] }
    };
    let series = [("p99", 0.99, Look::Solid), ("p50", 0.5, Look::Dashed)].map(series);
    let x = Axis::linear("Size of the answer", series[1].points().map(|point| point.x), size);
    let note = format!("Ok answers, in groups from one power of two to the next; {name}.");
    (series[1].points().count() > 1).then(|| {
        Section::new(
            "Latency against response size",
            note,
            vec![Chart::new("All requests".to_owned(), x, series.into(), None).with_dots()],
        )
    })
}

/// Two to this power, in bytes.
fn size(power: f64) -> String {
    let (unit, taken) = [("B", 0.0), ("KiB", 10.0), ("MiB", 20.0), ("GiB", 30.0)][((power / 10.0) as usize).min(3)];
    format!("{} {unit}", readable_number((power - taken).exp2()))
}

/// With the first limit that the objectives set on all requests.
pub fn over_time(measured: &Measurement, slos: &[Slo]) -> Option<Section> {
    let slices = measured.timeline();
    let (width, length) = (slices.first()?.0.end.as_secs_f64(), slices.last()?.0.end.as_secs_f64());
    let series = |(name, statistic, look): (String, Statistic, Look)| {
        let points = slices.iter().map(|(time, slice)| {
            let [start, end] = [time.start, time.end].map(|moment| moment.as_secs_f64());
            let [all, errors] = [slice.scheduled(), slice.errors()].map(count);
            let about = format!("{} to {}: {all} requests, {errors} not ok\n{name}", seconds(start), seconds(end));
            Some(point(start.midpoint(end), &about, statistic.of(slice)?))
        });
        let points: Vec<_> = points.collect();
        let runs = points.split(Option::is_none).map(|run| run.iter().flatten().cloned().collect());
        Series { name: name.clone(), look, runs: runs.collect() }
    };
    let limit = Metric::limits(slos).find(|(metric, ..)| metric.class.is_none());
    let limited = limit.map_or(Metric::USUAL, |(metric, ..)| metric).statistic;
    let [max, median] = [1.0, 0.5].map(|share| Statistic::Percentile(Share(share)));
    let mut lines = vec![("max".to_owned(), max, Look::Dotted), (limited.to_string(), limited, Look::Solid)];
    lines.extend((limited != median).then(|| (median.to_string(), median, Look::Dashed)));
    let limit = limit.map(|(_, limit, clause)| (limit.as_secs_f64(), clause.to_string()));
    let x = Axis::linear("Time into the trial (s)", [0.0, length], number);
    let chart = Chart::new("All requests".to_owned(), x, lines.into_iter().map(series).collect(), limit);
    let note = format!(
        "Requests by when they ended, in slices of {}, and then those awaited after the trial. A gap is a slice with \
         no answer.",
        seconds(width)
    );
    (chart.points() > 0).then(|| Section::new("Latency over time", note, vec![chart]))
}

fn point(x: f64, name: &str, latency: Duration) -> Point {
    Point { x, y: latency.as_secs_f64(), hover: format!("{name} {}", readable_time(latency)) }
}
