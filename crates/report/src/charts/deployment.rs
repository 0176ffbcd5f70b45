//! Chooses the charts for the trials of one deployment.

use corewise_model::results::CapacityResult;
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::verdict::Verdict;

use super::chart::{Section, SeriesStyle};
use super::latency::{self, PercentileCurve};
use super::{search, speed, telemetry, timeline};
use crate::trial::short_load;

/// The charts of a fixed load if the trials have one, and otherwise those of a capacity search.
pub fn sections(trials: &[Trial], found: Option<&CapacityResult>, slos: &[Slo]) -> Vec<Section> {
    let measured = || trials.iter().zip(1..).filter(|(trial, _)| trial.measurement().is_some());
    let last = |purpose| measured().filter(|(trial, _)| trial.spec.purpose == purpose).last();
    if let Some(given) = last(TrialPurpose::Given) {
        let over_time = given.0.measurement().and_then(|measured| {
            let by_second = measured.timeline.as_ref().and_then(|it| timeline::section(&it.points, slos));
            by_second.or_else(|| latency::over_time(measured, slos))
        });
        let curves = Vec::from_iter(curve("", SeriesStyle::Solid, given));
        return over_time.into_iter().chain(within_trials(&curves, slos, |_| "the trial".to_owned())).collect();
    }
    let speed = found.and_then(|found| speed::over_time(found.speed.as_ref()?));
    if measured().all(|(trial, _)| search::load_level(trial).is_none()) {
        return Vec::from_iter(speed);
    }
    let objectives = found.map_or(&[][..], |found| &found.objectives);
    let nearest = objectives.iter().find_map(|objective| {
        let interval = objective.capacity?.interval;
        let distance = |trial| Some((search::load_level(trial)? - interval.estimate_or_low()).abs());
        let passed = measured().filter(|(trial, _)| trial.verdict(&objective.slo) == Verdict::Pass);
        let distances = passed.filter_map(|numbered| Some((distance(numbered.0)?, numbered)));
        curve("nearest the capacity: ", SeriesStyle::Solid, distances.min_by(|one, other| one.0.total_cmp(&other.0))?.1)
    });
    let loaded = nearest.or_else(|| curve("last of the search: ", SeriesStyle::Solid, last(TrialPurpose::Search)?));
    let light = last(TrialPurpose::Light).and_then(|light| curve("light load: ", SeriesStyle::Dashed, light));
    let curves: Vec<_> = loaded.into_iter().chain(light).collect();
    let subjects = search::subjects(objectives);
    let (load, cpu) = (search::against_load(trials, &subjects), search::against_cpu(trials, &subjects));
    let within = within_trials(&curves, slos, |curve| format!("the trial {}", curve.name));
    [Some(load), speed, Some(cpu), search::tiers(trials)].into_iter().flatten().chain(within).collect()
}

/// The percentiles of all `curves`, then the response sizes and the telemetry of the first, under its `name`.
fn within_trials(curves: &[PercentileCurve], slos: &[Slo], name: fn(&PercentileCurve) -> String) -> Vec<Section> {
    let Some(first) = curves.first() else { return Vec::new() };
    let telemetry = telemetry::over_time(first.measured, &name(first));
    [latency::percentiles(curves, slos), latency::against_size(first, slos), telemetry].into_iter().flatten().collect()
}

fn curve<'a>(role: &str, style: SeriesStyle, (trial, number): (&'a Trial, usize)) -> Option<PercentileCurve<'a>> {
    let name = format!("{role}{} (trial {number})", short_load(trial.spec.load));
    Some(PercentileCurve { name, style, measured: trial.measurement()? })
}
