//! Charts with a point for each trial of a search: latency against load, and against the server's CPU use.

use std::collections::BTreeSet;

use corewise_model::load::LoadUnit;
use corewise_model::measurement::TierCpuUsage;
use corewise_model::reading::Reading;
use corewise_model::results::{Capacity, SloCapacity};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialOutcome};
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;

use super::axis::{Axis, number};
use super::chart::{Chart, ChartPoint, ChartSeries, LINE_STYLES, Section, SeriesStyle};
use crate::trial::{Metric, errors, server_cpu, server_failure, verdict};

/// A close-up chart shows the trials within this share of the capacity.
const CLOSE_UP_RANGE: f64 = 0.15;

/// What one chart shows: a latency metric, with its limit, SLO and capacity if those are known.
pub struct ChartSubject<'a> {
    metric: Metric<'a>,
    limit: Option<(f64, String)>,
    slo: Option<&'a Slo>,
    capacity: Option<Capacity>,
}

pub fn subjects(objectives: &[SloCapacity]) -> Vec<ChartSubject<'_>> {
    let mut subjects = Vec::new();
    for SloCapacity { slo, capacity, .. } in objectives {
        let subject = |metric, limit| ChartSubject { metric, limit, slo: Some(slo), capacity: *capacity };
        let before = subjects.len();
        subjects.extend(slo.clauses.iter().filter_map(|clause| {
            let (metric, limit) = Metric::limited_by(clause)?;
            Some(subject(metric, Some((limit.as_secs_f64(), clause.to_string()))))
        }));
        if subjects.len() == before {
            subjects.push(subject(Metric::DEFAULT, None));
        }
    }
    if subjects.is_empty() {
        subjects.push(ChartSubject { metric: Metric::DEFAULT, limit: None, slo: None, capacity: None });
    }
    subjects
}

pub fn load_level(trial: &Trial) -> Option<f64> {
    Some(trial.spec.load.level()?.0)
}

fn load_title(trials: &[Trial]) -> String {
    let unit =
        trials.iter().find_map(|trial| trial.spec.load.level()).map_or(LoadUnit::RequestsPerSecond, |(_, unit)| unit);
    format!("Offered load ({unit})")
}

/// A small chart for each tier, where there are several or one is on several hosts.
pub fn tiers(trials: &[Trial]) -> Option<Section> {
    let tiers = &trials.iter().find_map(Trial::measurement).filter(|measured| measured.tiers.len() > 1)?.tiers;
    let x = Axis::linear(&load_title(trials), trials.iter().filter_map(load_level).chain([0.0]), number);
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

/// The CPU use of a tier on one host in each trial, by rising load.
fn tier_use(trials: &[Trial], TierCpuUsage { name, host, .. }: &TierCpuUsage) -> Vec<ChartPoint> {
    let point = |trial: &Trial| {
        let tier = trial.measurement()?.tiers.iter().find(|tier| (&tier.name, &tier.host) == (name, host))?;
        let share = tier.cpu.value()?;
        let hover = format!("{}\n{name} on {host}: {share}", trial.spec.load);
        Some(ChartPoint { x: load_level(trial)?, y: share.0, hover })
    };
    let mut points: Vec<_> = trials.iter().filter_map(point).collect();
    points.sort_by(|one, other| one.x.total_cmp(&other.x));
    points
}

pub fn against_load(trials: &[Trial], subjects: &[ChartSubject]) -> Section {
    let mut charts = Vec::new();
    for subject in subjects {
        let series = subject.series(trials, load_level);
        let interval = subject.capacity.map(|capacity| capacity.interval);
        let bounds = interval.iter().flat_map(|interval| [Some(interval.low), interval.high]).flatten();
        let levels = series.iter().flat_map(ChartSeries::points).map(|point| point.x);
        let chart = |title: &str, levels: Vec<f64>| {
            let x = Axis::linear(&load_title(trials), bounds.clone().chain(levels), number);
            Chart::new(format!("{}{title}", subject.metric), x, series.clone(), subject.limit.clone())
                .with_capacity(subject.capacity)
        };
        charts.push(chart(" at every load", levels.clone().chain([0.0]).collect()));
        // A close-up must show the whole confidence interval, so there is none if that is wide.
        let narrow = interval
            .filter(|it| it.high.is_some_and(|high| high - it.low < 3.0 * CLOSE_UP_RANGE * it.estimate_or_low()));
        if let Some(estimate) = narrow.and_then(|interval| interval.estimate) {
            let near = levels.filter(|level| (level / estimate - 1.0).abs() <= CLOSE_UP_RANGE);
            charts.push(chart(" near the capacity", near.collect()));
        }
    }
    let mut note = "Each point is one trial at a fixed load.".to_owned();
    if subjects.iter().any(|subject| subject.limit.is_some()) {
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
    /// One series for each verdict, of the trials that have an `x`.
    fn series(&self, trials: &[Trial], x: impl Fn(&Trial) -> Option<f64>) -> Vec<ChartSeries> {
        let point = |(trial, number)| self.point(number, trial, x(trial)?);
        let points: Vec<_> = trials.iter().zip(1..).filter_map(point).collect();
        let series = |(style, name): (SeriesStyle, &str)| {
            let own = points.iter().filter(|(own_style, _)| *own_style == style).map(|(_, point)| point.clone());
            ChartSeries::new(name, style, own)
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
        hover.extend(verdict.map(|verdict| format!(": {verdict}")));
        hover.extend(server_failure(trial).map(|(what, _)| format!("\n{what}")));
        let latency = match &trial.outcome {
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
