//! Chooses the charts for the trials of one deployment.

use corewise_model::results::SloCapacity;
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::verdict::Verdict;

use super::chart::{Section, SeriesStyle};
use super::latency::{self, PercentileCurve};
use super::{search, telemetry};
use crate::trial::short_load;

/// The charts of a fixed load if the trials have one, and otherwise those of a capacity search.
pub fn sections(trials: &[Trial], objectives: &[SloCapacity], slos: &[Slo]) -> Vec<Section> {
    let measured = || trials.iter().zip(1..).filter(|(trial, _)| trial.measurement().is_some());
    let last = |purpose| measured().filter(|(trial, _)| trial.spec.purpose == purpose).last();
    if let Some(given) = last(TrialPurpose::Given) {
        let curves = Vec::from_iter(curve("", SeriesStyle::Solid, given));
        return [
            given.0.measurement().and_then(|measured| latency::over_time(measured, slos)),
            latency::percentiles(&curves, slos),
            curves.first().and_then(|curve| latency::against_size(curve, slos)),
            curves.first().and_then(|curve| telemetry::over_time(curve.measured, "the trial")),
        ]
        .into_iter()
        .flatten()
        .collect();
    }
    if measured().all(|(trial, _)| search::load_level(trial).is_none()) {
        return Vec::new();
    }
    let nearest = objectives.iter().find_map(|objective| {
        let interval = objective.capacity?.interval;
        let distance = |trial| Some((search::load_level(trial)? - interval.estimate.unwrap_or(interval.low)).abs());
        let passed = measured().filter(|(trial, _)| trial.verdict(&objective.slo) == Verdict::Pass);
        let distances = passed.filter_map(|numbered| Some((distance(numbered.0)?, numbered)));
        curve("nearest the capacity: ", SeriesStyle::Solid, distances.min_by(|one, other| one.0.total_cmp(&other.0))?.1)
    });
    let loaded = nearest.or_else(|| curve("last of the search: ", SeriesStyle::Solid, last(TrialPurpose::Search)?));
    let light = last(TrialPurpose::Light).and_then(|light| curve("light load: ", SeriesStyle::Dashed, light));
    let curves: Vec<_> = loaded.into_iter().chain(light).collect();
    let subjects = search::subjects(objectives);
    let search = [search::against_load(trials, &subjects), search::against_cpu(trials, &subjects)];
    let more = [
        search::tiers(trials),
        latency::percentiles(&curves, slos),
        curves.first().and_then(|curve| latency::against_size(curve, slos)),
        curves.first().and_then(|curve| telemetry::over_time(curve.measured, &format!("the trial {}", curve.name))),
    ];
    search.into_iter().chain(more.into_iter().flatten()).collect()
}

fn curve<'a>(role: &str, style: SeriesStyle, (trial, number): (&'a Trial, usize)) -> Option<PercentileCurve<'a>> {
    let name = format!("{role}{} (trial {number})", short_load(trial.spec.load));
    Some(PercentileCurve { name, style, measured: trial.measurement()? })
}
