//! The charts of `scale`.

use corewise_model::results::scale::{ScalePoint, ScaleResult, ScalingCurve, SteadyTrial, varies_quota};
use corewise_model::slo::Slo;
use corewise_model::tally::Tally;
use corewise_model::trial::Trial;
use corewise_model::units::{Share, readable_time};

use crate::charts::axis::{Axis, number};
use crate::charts::chart::{Chart, ChartPoint, ChartSeries, Section, SeriesStyle};
use crate::charts::{latency, placement};
use crate::format::{clauses, cpu_share, list, plural, times};
use crate::interval;
use crate::trial::{Metric, in_groups, is_steady, short_load};

pub fn sections(result: &ScaleResult, trials: &[Trial], slos: &[Slo]) -> Vec<Section> {
    let is_quota = varies_quota(result.points.iter().map(|point| &point.deployment));
    let unit = if is_quota { "CPUs of quota".to_owned() } else { format!("{}s", result.per) };
    let speedups = result.objectives.iter().filter_map(|curve| speedup(curve, &unit)).collect();
    let note =
        "Capacity relative to the smallest size, with its 95% confidence interval. A lower bound is drawn as a square.";
    let plan = |point: &ScalePoint| {
        let mut own = trials.iter().filter(|trial| trial.spec.deployment == point.deployment);
        Some((point.name.clone(), own.find_map(|trial| trial.plan.as_ref())?))
    };
    let placed = placement::section(&Vec::from_iter(result.points.iter().filter_map(plan)));
    let more = [against_utilisation(&result.points, slos, trials), steady(&result.steady, slos, trials), Some(placed)];
    [Section::new("Speedup", note, speedups)].into_iter().chain(more.into_iter().flatten()).collect()
}

fn speedup(curve: &ScalingCurve, unit: &str) -> Option<Chart> {
    let (first, last) = curve.points.first().zip(curve.points.last())?;
    let base = first.speedup.and(first.capacity)?.interval.estimate_or_low();
    let measured = || curve.points.iter().filter_map(|point| Some((point, point.speedup?)));
    let markers = |name: &str, style, bounded: bool| {
        let points =
            measured().filter(|(_, speedup)| speedup.high.is_some() == bounded).map(|(point, speedup)| ChartPoint {
                x: point.size,
                y: speedup.estimate_or_low(),
                hover: format!("{}\n{}", point.name, interval::ratio(speedup)),
            });
        ChartSeries::new(name, style, points)
    };
    let line = |name: &str, style, steps: u32, at: &dyn Fn(f64) -> f64| {
        let sizes = (0..=steps).map(|step| first.size + (last.size - first.size) * f64::from(step) / f64::from(steps));
        let points =
            sizes.map(|size| ChartPoint { x: size, y: at(size), hover: format!("{name} {}", times(at(size))) });
        ChartSeries::new(name, style, points)
    };
    let mut series = vec![line("ideal", SeriesStyle::Dashed, 1, &|size| size / first.size)];
    series.extend(curve.fit.iter().map(|fit| line("USL fit", SeriesStyle::Solid, 32, &|size| fit.at(size) / base)));
    series.extend([markers("measured", SeriesStyle::Pass, true), markers("at least", SeriesStyle::Invalid, false)]);
    series.retain(|series| series.points().next().is_some());
    let whiskers: Vec<_> =
        measured().filter_map(|(point, it)| Some([(point.size, it.low), (point.size, it.high?)])).collect();
    let heights =
        series.iter().flat_map(ChartSeries::points).map(|point| point.y).chain(whiskers.iter().map(|ends| ends[1].1));
    let y = Axis::linear("Speedup", heights.chain([0.0]), |ratio| number(ratio) + "x");
    let whole = |size: f64| if size.fract() == 0.0 { number(size) } else { String::new() };
    let is_whole = curve.points.iter().all(|point| point.size.fract() == 0.0);
    let x = Axis::linear(&format!("Size ({unit})"), [0.0, last.size], if is_whole { whole } else { number });
    Some(Chart::on_axes(format!("Within {}", clauses(&curve.slo)), x, y, series).with_whiskers(whiskers))
}

fn against_utilisation(points: &[ScalePoint], slos: &[Slo], trials: &[Trial]) -> Option<Section> {
    let chart = |metric: Metric| {
        let series = |(index, point): (usize, &ScalePoint)| {
            let own = trials.iter().filter(|trial| trial.spec.deployment == point.deployment);
            let steady = own.filter(|trial| trial.spec.load.is_paced() && is_steady(trial));
            let readings = steady.filter_map(|trial| Some((trial.utilisation()?.0.min(1.0), trial.measurement()?)));
            let line = in_groups(readings.collect()).into_iter().filter_map(|(busy, group)| {
                let all = Tally::sum(group.iter().map(|measured| measured.observed(metric.class)));
                let (latency, pooled) = (metric.statistic.of(&all)?, plural(group.len(), "trial"));
                let hover =
                    format!("{}, {pooled}\n{} busy\n{metric} {}", point.name, Share(busy), readable_time(latency));
                Some(ChartPoint { x: busy, y: latency.as_secs_f64(), hover })
            });
            ChartSeries::new(&point.name, SeriesStyle::nth(index), line)
        };
        let limit = Metric::limits(slos).find(|(limited, ..)| *limited == metric);
        let limit = limit.map(|(_, limit, clause)| (limit.as_secs_f64(), clause.to_string()));
        let x = Axis::linear("Server CPU use", [0.0, 1.0], |share| Share(share).to_string());
        Chart::new(metric.to_string(), x, points.iter().enumerate().map(series).collect(), limit).with_dots()
    };
    let charts: Vec<_> = Metric::named_by(slos).into_iter().map(chart).filter(|chart| chart.points() > 0).collect();
    let note = "Each line joins the trials of one size. If a server scales well, latency rises no earlier on many cores than on few.";
    (!charts.is_empty()).then(|| Section::new("Latency against utilisation", note, charts))
}

fn steady(steady: &[SteadyTrial], slos: &[Slo], trials: &[Trial]) -> Option<Section> {
    let curve = |(index, one): (usize, &SteadyTrial)| {
        let measured = trials.get(one.trial.checked_sub(1)?)?.measurement()?;
        Some(latency::PercentileCurve { name: one.name.clone(), style: SeriesStyle::nth(index), measured })
    };
    let section = latency::percentiles(&Vec::from_iter(steady.iter().enumerate().filter_map(curve)), slos)?;
    let ran = steady.iter().map(|one| {
        let busy = one.utilisation.map(|share| format!(" and {} busy", cpu_share(share))).unwrap_or_default();
        format!("{} at {}{busy}", one.name, short_load(one.load))
    });
    let note = format!(
        "One trial for each size, aimed at 80% of its CPU time, or of its capacity if it never gets so busy: {}. {}",
        list(ran),
        section.note
    );
    Some(Section::new("Latency at equal utilisation", note, section.charts))
}
