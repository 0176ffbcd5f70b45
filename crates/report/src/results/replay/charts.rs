//! The charts of a replay: the recorded traffic, the warm-up, and fidelity.

use corewise_model::recording::{Fidelity, TrafficOverTime};
use corewise_model::results::replay::{ReplayResult, WarmUpBlock, WarmUpSummary};
use corewise_model::trial::Trial;
use corewise_model::units::{readable_number, significant};

use crate::charts::axis::{Axis, number};
use crate::charts::chart::{Chart, ChartPoint, ChartSeries, Section, SeriesStyle};
use crate::format::{count, plural, recorded_time, seconds, time_unit, timestamp};

pub fn traffic(result: &ReplayResult) -> Option<Section> {
    let TrafficOverTime { start, step, rates } = result.traffic.as_ref().filter(|traffic| traffic.rates.len() > 1)?;
    let step = step.as_secs_f64();
    let (name, unit) = time_unit(step * rates.len() as f64);
    let (mut segments, mut sent, warm_up) =
        ([Vec::new(), Vec::new()], 0.0, result.warmup.as_ref().map_or(0, |warmup| warmup.requests));
    for (&rate, index) in rates.iter().zip(0..) {
        let middle = (f64::from(index) + 0.5) * step;
        let hover = format!("After {}: {} requests/s", recorded_time(middle), readable_number(rate));
        let is_measured = sent + rate * step / 2.0 >= warm_up as f64;
        segments[usize::from(is_measured)].push(ChartPoint { x: middle / unit, y: rate, hover });
        sent += rate * step;
    }
    let series = segments.into_iter().zip([("warm-up", SeriesStyle::Dashed), ("measured", SeriesStyle::Solid)]);
    let series = series.filter(|(points, _)| !points.is_empty());
    let series = series.map(|(points, (name, style))| ChartSeries::new(name, style, points)).collect();
    let x = Axis::linear(&format!("Recorded time ({name})"), [0.0, step * rates.len() as f64 / unit], number);
    let y = Axis::linear("Requests/s", rates.iter().copied().chain([0.0]), number);
    let (start, step) = (timestamp(*start), recorded_time(step));
    let note = format!("The requests that were sent, at their recorded rate, from {start} in steps of {step}.");
    Some(Section::new("Traffic over time", note, vec![Chart::on_axes("All requests".to_owned(), x, y, series)]))
}

pub fn warm_up(result: &WarmUpSummary) -> Section {
    let series = |name: &str, style, value: &dyn Fn(&WarmUpBlock) -> Option<f64>, written: fn(f64) -> String| {
        let mut sent = 0;
        let points = result.blocks.iter().filter_map(|block| {
            sent += block.requests;
            let y = value(block)?;
            let hover = format!("Up to {}\n{name} {}", plural(sent, "request"), written(y));
            Some(ChartPoint { x: sent as f64, y, hover })
        });
        ChartSeries::new(name, style, points)
    };
    let x = Axis::linear("Requests sent", [0.0, result.requests as f64], number);
    let linear = |title: &str, axis, series: Vec<ChartSeries>| {
        let y =
            Axis::linear(axis, series.iter().flat_map(ChartSeries::points).map(|point| point.y).chain([0.0]), number);
        Chart::on_axes(title.to_owned(), x.clone(), y, series)
    };
    let latency = vec![
        series("p99", SeriesStyle::Solid, &|block| Some(block.latency_ms.p99? / 1e3), seconds),
        series("p50", SeriesStyle::Dashed, &|block| Some(block.latency_ms.p50? / 1e3), seconds),
    ];
    let digits = |value| significant(value, 2);
    let distance = vec![
        series("distance", SeriesStyle::Solid, &|block| Some(block.distance), digits),
        series("critical value", SeriesStyle::Dotted, &|block| Some(block.critical_distance), digits),
    ];
    let io_wait = [series("I/O wait", SeriesStyle::Solid, &|block| Some(block.io_wait?.0 * 100.0), |value| {
        significant(value, 2) + "%"
    })];
    let io_wait = io_wait.into_iter().filter(|series| series.points().any(|point| point.y > 0.0)).collect();
    let charts = [
        Chart::new("Latency of each block".to_owned(), x.clone(), latency, None),
        linear("Difference from the end", "Kolmogorov-Smirnov distance", distance),
        linear("I/O wait of the CPU that waited most", "Per cent", io_wait),
    ];
    let note = "The traffic before the measured part, sent at full speed in blocks. A block counts as warm if its \
                distance from the last fifth of the warm-up is under the critical value.";
    Section::new("Warm-up", note, charts.into_iter().filter(|chart| chart.points() > 0).collect())
}

pub fn fidelity(trials: &[&Trial]) -> Option<Section> {
    let mut all = Fidelity::default();
    trials.iter().filter_map(|trial| trial.measurement()?.fidelity).for_each(|more| all.merge(more));
    let bars =
        [("Recorded status", all.status), ("Within 5% of the recorded size", all.size)].map(|(name, matches)| {
            let share = matches.share()?;
            Some((name, share.0, format!("{share}: {} of {}", count(matches.alike), count(matches.compared))))
        });
    let bars: Vec<_> = bars.into_iter().flatten().collect();
    let note = "The share of responses that matched the recording, where it has their status or size.";
    (!bars.is_empty()).then(|| Section::new("Fidelity", note, Vec::new()).with_figure("fidelity.html", &bars))
}
