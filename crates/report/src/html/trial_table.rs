//! The table of every trial.

use corewise_model::failure::ServerFailure;
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::units::readable_time;
use corewise_model::verdict::Verdict;
use serde::Serialize;

use crate::format::{clauses, count, cpu_share};
use crate::trial::{Metric, achieved, errors, server_cpu, server_failure, short_load, verdict};

#[derive(Serialize)]
pub struct TrialTable<'a> {
    /// The SLOs, each of which has a column of verdicts.
    slos: Vec<String>,
    /// The headings of [`TrialRow::figures`].
    headings: Vec<String>,
    rows: Vec<TrialRow<'a>>,
}

#[derive(Serialize)]
struct TrialRow<'a> {
    /// The trial's deployment, if it differs from that of the row before.
    deployment: Option<String>,
    purpose: TrialPurpose,
    load: String,
    verdicts: Vec<Option<Verdict>>,
    /// None if the trial has no measurement.
    figures: Option<Vec<String>>,
    failure: Option<(&'static str, &'a ServerFailure)>,
    notes: Vec<String>,
}

impl<'a> TrialTable<'a> {
    pub fn new(trials: &'a [Trial], slos: &[Slo]) -> Self {
        let metrics = Metric::named_by(slos);
        let row = |(index, trial): (usize, &'a Trial)| {
            let before = index.checked_sub(1).map(|index| trials[index].spec.deployment.clone()).unwrap_or_default();
            let errors = trial.measurement().and_then(|measured| {
                errors(measured).map(|share| format!("{share} errors: {}", measured.describe_errors()))
            });
            TrialRow {
                deployment: (before != trial.spec.deployment).then(|| trial.spec.deployment.to_string()),
                purpose: trial.spec.purpose,
                load: short_load(trial.spec.load),
                verdicts: slos.iter().map(|slo| verdict(trial, slo)).collect(),
                figures: trial.measurement().map(|measured| figures(trial.spec.load, measured, &metrics)),
                failure: server_failure(trial),
                notes: errors.into_iter().chain(trial.doubts.iter().map(|doubt| doubt.symptom.clone())).collect(),
            }
        };
        let rest = ["Achieved", "Requests", "Length", "Server CPU", "Generator CPU", "Lag p99"].map(str::to_owned);
        let headings = metrics.iter().map(Metric::to_string).chain(rest).collect();
        Self { slos: slos.iter().map(clauses).collect(), headings, rows: trials.iter().enumerate().map(row).collect() }
    }
}

fn figures(load: Load, measured: &Measurement, metrics: &[Metric]) -> Vec<String> {
    let rest = [
        achieved(load, measured),
        Some(count(measured.scheduled())),
        Some(readable_time(*measured.duration)),
        Some(server_cpu(measured)),
        measured.generator_busy().map(cpu_share),
        measured.lag().quantile(0.99).map(readable_time),
    ];
    metrics.iter().map(|metric| metric.format(measured)).chain(rest.map(Option::unwrap_or_default)).collect()
}
