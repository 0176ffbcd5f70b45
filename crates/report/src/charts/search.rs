//! The charts of a capacity search: latency against load, and against the server's CPU use.

use std::collections::BTreeSet;

use corewise_model::load::LoadUnit;
use corewise_model::measurement::TierCpuUsage;
use corewise_model::reading::Reading;
use corewise_model::results::{Capacity, CurvePoint, SloCapacity};
use corewise_model::slo::{Slo, Statistic};
use corewise_model::trial::{Trial, TrialOutcome};
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;

use super::axis::{Axis, number};
use super::chart::{Chart, ChartPoint, ChartSeries, LINE_STYLES, Section, SeriesStyle};
use crate::format::{approximate, milliseconds};
use crate::interval::{self, with_unit};
use crate::trial::{Metric, errors, in_groups, is_steady, server_cpu, server_failure, verdict};

/// A close-up chart shows the trials within this share of the capacity.
const CLOSE_UP_RANGE: f64 = 0.15;
/// The most trials that one chart draws, apart from rounding.
const MAX_POINTS: usize = 200;

/// What one chart shows: a latency metric, with its limit, SLO and capacity if those are known.
pub struct ChartSubject<'a> {
    metric: Metric<'a>,
    limit: Option<(f64, String)>,
    slo: Option<&'a Slo>,
    capacity: Option<Capacity>,
    /// The metric as estimated from all trials together. At most one metric of an SLO has it.
    curve: &'a [CurvePoint],
    /// Whether the capacity came from the trials' verdicts, as it did before results had a curve.
    uses_verdicts: bool,
}

/// Those with a curve come first.
pub fn subjects(objectives: &[SloCapacity]) -> Vec<ChartSubject<'_>> {
    let mut subjects = Vec::new();
    for SloCapacity { slo, capacity, curve, curve_of, .. } in objectives {
        let subject = |metric, limit: Option<(f64, String)>| ChartSubject {
            curve: if limit.as_ref().map(|(_, clause)| clause) == curve_of.as_ref() { curve } else { &[] },
            uses_verdicts: curve.is_empty(),
            metric,
            limit,
            slo: Some(slo),
            capacity: *capacity,
        };
        let before = subjects.len();
        let limits = Metric::limits(std::slice::from_ref(slo));
        subjects.extend(limits.map(|(metric, limit, it)| subject(metric, Some((limit.as_secs_f64(), it.to_string())))));
        if subjects.len() == before {
            let mean = Metric { class: None, statistic: Statistic::Mean };
            subjects.push(subject(if curve.is_empty() { Metric::DEFAULT } else { mean }, None));
        }
    }
    if subjects.is_empty() {
        let (limit, slo, capacity, curve, uses_verdicts) = Default::default();
        subjects.push(ChartSubject { metric: Metric::DEFAULT, limit, slo, capacity, curve, uses_verdicts });
    }
    subjects.sort_by_key(|subject| subject.curve.is_empty());
    subjects
}

/// None for a trial that does not show the latency at a load, such as one of the warm-up.
pub fn load_level(trial: &Trial) -> Option<f64> {
    Some(trial.spec.load.level().filter(|_| is_steady(trial))?.0)
}

fn load_unit(trials: &[Trial]) -> LoadUnit {
    trials.iter().find_map(|trial| trial.spec.load.level()).map_or(LoadUnit::RequestsPerSecond, |(_, unit)| unit)
}

fn load_axis(trials: &[Trial], levels: impl IntoIterator<Item = f64>) -> Axis {
    Axis::linear(&format!("Offered load ({})", load_unit(trials)), levels, number)
}

/// A small chart for each tier, where there are several or one is on several hosts.
pub fn tiers(trials: &[Trial]) -> Option<Section> {
    let tiers = &trials.iter().find_map(Trial::measurement).filter(|measured| measured.tiers.len() > 1)?.tiers;
    let x = load_axis(trials, trials.iter().filter_map(load_level).chain([0.0]));
    let is_one_host = tiers.iter().all(|tier| tier.host == tiers[0].host);
    let chart = |name: &String| {
        let parts: Vec<_> = tiers.iter().filter(|tier| tier.name == *name).collect();
        let place = match parts[..] {
            [one] if is_one_host => format!("CPU {}", one.cpus),
            [one] => format!("CPU {} of {}", one.cpus, one.host),
            _ => format!("on {} hosts", parts.len()),
        };
        let segments = parts.iter().map(|part| tier_use(trials, part));
        let series = if (2..=LINE_STYLES).contains(&parts.len()) {
            let line =
                |(index, points): (usize, _)| ChartSeries::new(&parts[index].host, SeriesStyle::nth(index), points);
            segments.enumerate().map(line).collect()
        } else {
            vec![ChartSeries { name: "trial".to_owned(), style: SeriesStyle::NoVerdict, segments: segments.collect() }]
        };
        let y = Axis::linear("CPU use", [0.0, 1.0], |share| Share(share).to_string());
        Chart::on_axes(format!("{name} ({place})"), x.clone(), y, series).with_dots()
    };
    let mut seen = BTreeSet::new();
    let charts = tiers.iter().map(|tier| &tier.name).filter(|name| seen.insert(*name)).map(chart);
    let note = "Each tier's CPU time, as a share of the CPUs that it may run on.";
    Some(Section::new("CPU per tier", note, charts.filter(|chart| chart.points() > 0).collect()))
}

/// The CPU use of a tier on one host, by rising load.
fn tier_use(trials: &[Trial], TierCpuUsage { name, host, .. }: &TierCpuUsage) -> Vec<ChartPoint> {
    let reading = |trial: &Trial| {
        let tier = trial.measurement()?.tiers.iter().find(|tier| (&tier.name, &tier.host) == (name, host))?;
        Some((load_level(trial)?, tier.cpu.value()?.0))
    };
    let unit = load_unit(trials);
    let point = |(level, shares): (f64, Vec<f64>)| {
        let share = Share::of(shares.iter().sum(), shares.len() as f64);
        let hover = format!("{}\n{name} on {host}: {share}", with_unit(&approximate(level), unit));
        ChartPoint { x: level, y: share.0, hover }
    };
    in_groups(trials.iter().filter_map(reading).collect()).into_iter().map(point).collect()
}

pub fn against_load(trials: &[Trial], subjects: &[ChartSubject]) -> Section {
    let mut charts = Vec::new();
    for subject in subjects {
        let mut series = subject.series(trials, load_level);
        let interval = subject.capacity.map(|capacity| capacity.interval);
        let bounds = interval.iter().flat_map(|interval| [Some(interval.low), interval.high]).flatten();
        // A trial far beyond the curve would squeeze it.
        let levels: Vec<_> = match subject.curve {
            [] => series.iter().flat_map(ChartSeries::points).map(|point| point.x).collect(),
            curve => curve.iter().map(|point| point.load).collect(),
        };
        series.push(subject.curve_series(load_unit(trials)));
        let chart = |title: &str, levels: Vec<f64>| {
            let x = load_axis(trials, bounds.clone().chain(levels));
            Chart::new(format!("{}{title}", subject.metric), x, series.clone(), subject.limit.clone())
                .with_ribbon(subject.curve.iter().map(|point| (point.load, point.latency_ms.map(|ms| ms / 1e3))))
                .with_capacity(subject.capacity)
        };
        charts.push(chart(" against load", [&levels[..], &[0.0]].concat()));
        // A close-up must show the whole confidence interval, so there is none if that is wide.
        let narrow = interval
            .filter(|it| it.high.is_some_and(|high| high - it.low < 3.0 * CLOSE_UP_RANGE * it.estimate_or_low()));
        if let Some(estimate) = narrow.and_then(|interval| interval.estimate).filter(|_| subject.uses_verdicts) {
            let near = levels.into_iter().filter(|level| (level / estimate - 1.0).abs() <= CLOSE_UP_RANGE);
            charts.push(chart(" near the capacity", near.collect()));
        }
    }
    let mut note = "Each point is one trial at a fixed load.".to_owned();
    if trials.iter().filter_map(load_level).count() > MAX_POINTS {
        note += &format!(" About {MAX_POINTS} of them are drawn, spread over the loads.");
    }
    if subjects.iter().any(|subject| !subject.curve.is_empty()) {
        note += " The curve is estimated from all their requests together, so short trials scatter around it.";
    } else if subjects.iter().any(|subject| subject.limit.is_some()) {
        note += " Its verdict covers the whole SLO, so a trial under the line can fail on errors, on another clause or on a growing queue.";
    }
    Section::new("Latency against load", note, charts)
}

pub fn against_cpu(trials: &[Trial], subjects: &[ChartSubject]) -> Section {
    let busy = |trial: &Trial| load_level(trial).and(trial.measurement()?.server_cpu()).map(|share| share.0);
    let title = "Latency against the server's CPU use";
    if trials.iter().all(|trial| busy(trial).is_none()) {
        let mut tiers = trials.iter().filter_map(Trial::measurement).flat_map(|measured| &measured.tiers);
        let reason = tiers.find_map(|tier| match &tier.cpu {
            Reading::Unavailable(reason) => Some(reason.as_str()),
            Reading::Value(_) => None,
        });
        let note = format!("Unavailable: {}.", reason.unwrap_or("no process of the server was watched"));
        return Section::new(title, note, Vec::new());
    }
    // Clock ticks can put a full CPU a little over 100%, which is not worth a further step of the axis.
    let busy = |trial: &Trial| busy(trial).map(|share| if share < 1.02 { share.min(1.0) } else { share });
    let shares = trials.iter().filter_map(busy).chain([0.0, 1.0]);
    let x = Axis::linear("Server CPU use", shares, |share| Share(share).to_string());
    let chart = |subject: &ChartSubject| {
        Chart::new(subject.metric.to_string(), x.clone(), subject.series(trials, busy), subject.limit.clone())
    };
    let note = "CPU use is a share of the CPUs that the server may run on. Latency that climbs well short of 100% \
                points to another bottleneck, such as a lock, a back end or too few workers.";
    Section::new(title, note, subjects.iter().map(chart).collect())
}

impl ChartSubject<'_> {
    fn curve_series(&self, unit: LoadUnit) -> ChartSeries {
        let point = |&CurvePoint { load, latency_ms }: &CurvePoint| {
            let (at, latency) = (with_unit(&approximate(load), unit), interval::inline(latency_ms, milliseconds));
            Some(ChartPoint {
                x: load,
                y: latency_ms.estimate? / 1e3,
                hover: format!("{at}\n{} {latency}", self.metric),
            })
        };
        ChartSeries::new("estimate", SeriesStyle::Solid, self.curve.iter().filter_map(point))
    }

    /// One series for each verdict, of the trials that have an `x`. If they are too many, every nth along `x` is kept.
    fn series(&self, trials: &[Trial], x: impl Fn(&Trial) -> Option<f64>) -> Vec<ChartSeries> {
        let point = |(trial, number)| self.point(number, trial, x(trial)?);
        let mut points: Vec<_> = trials.iter().zip(1..).filter_map(point).collect();
        points.sort_by(|one, other| one.1.x.total_cmp(&other.1.x));
        let series = |(style, name): (SeriesStyle, &str)| {
            let own = points.iter().filter(|(own_style, _)| *own_style == style).map(|(_, point)| point.clone());
            ChartSeries::new(name, style, own.step_by(points.len().div_ceil(MAX_POINTS).max(1)))
        };
        let styles = [
            (SeriesStyle::Pass, "pass"),
            (SeriesStyle::Fail, "fail"),
            (SeriesStyle::Invalid, "invalid"),
            (SeriesStyle::NoVerdict, "trial"),
            (SeriesStyle::NoResponse, "crashed or no responses"),
        ];
        styles.map(series).into()
    }

    fn point(&self, number: usize, trial: &Trial, x: f64) -> Option<(SeriesStyle, ChartPoint)> {
        let mut hover = format!("Trial {number}, {}", trial.spec.load);
        let verdict = self.slo.and_then(|slo| verdict(trial, slo));
        let verdict = verdict.filter(|&verdict| self.uses_verdicts || verdict == Verdict::Invalid);
        hover.extend(verdict.map(|verdict| format!(": {verdict}")));
        hover.extend(server_failure(trial).map(|(what, _)| format!("\n{what}")));
        let latency = match &trial.outcome {
            // A short trial may have no request of the class.
            TrialOutcome::Measured(measured) if measured.observed(self.metric.class).scheduled() == 0 => return None,
            TrialOutcome::Measured(measured) => {
                hover += &format!("\n{} {}", self.metric, self.metric.format(measured));
                hover += &format!("\nserver CPU {}", server_cpu(measured));
                hover.extend(errors(measured).map(|share| format!("\n{share} errors")));
                self.metric.of(measured)
            }
            TrialOutcome::Crashed(_) => None,
            TrialOutcome::FailedToStart(_) | TrialOutcome::Lost(_) => return None,
        };
        let style = match (latency, verdict) {
            (None, _) => SeriesStyle::NoResponse,
            (_, None) => SeriesStyle::NoVerdict,
            (_, Some(Verdict::Pass)) => SeriesStyle::Pass,
            (_, Some(Verdict::Fail)) => SeriesStyle::Fail,
            (_, Some(Verdict::Invalid)) => SeriesStyle::Invalid,
        };
        Some((style, ChartPoint { x, y: latency.map_or(f64::INFINITY, |latency| latency.as_secs_f64()), hover }))
    }
}
