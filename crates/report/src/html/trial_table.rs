//! The table of trials. Of a long run it has the first, the last, and those in which the server failed.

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

/// How many trials are listed from each end of a run, and how many failures of the server from between them.
const MAX_AT_EACH_END: usize = 100;
const MAX_FAILURES: usize = 30;

#[derive(Serialize)]
pub struct TrialTable<'a> {
    /// The number of trials in the run.
    total: usize,
    /// The SLOs, each of which has a column of verdicts.
    slos: Vec<String>,
    /// The headings of [`TrialRow::figures`].
    headings: Vec<String>,
    rows: Vec<TrialRow<'a>>,
}

#[derive(Serialize)]
struct TrialRow<'a> {
    number: usize,
    /// How many trials are left out just before this one.
    skipped: usize,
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
        let between = MAX_AT_EACH_END..trials.len().saturating_sub(MAX_AT_EACH_END);
        let failures = between.clone().filter(|&index| trials[index].measurement().is_none()).take(MAX_FAILURES);
        let mut listed: Vec<_> = (0..trials.len()).filter(|index| !between.contains(index)).chain(failures).collect();
        listed.sort_unstable();
        let row = |(place, &index): (usize, &usize)| {
            let (trial, above) = (&trials[index], place.checked_sub(1).map(|place| listed[place]));
            let before = above.map(|above| trials[above].spec.deployment.clone()).unwrap_or_default();
            let errors = trial.measurement().and_then(|measured| {
                errors(measured).map(|share| format!("{share} errors: {}", measured.describe_errors()))
            });
            TrialRow {
                number: index + 1,
                skipped: above.map_or(0, |above| index - above - 1),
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
        let rows = listed.iter().enumerate().map(row).collect();
        Self { total: trials.len(), slos: slos.iter().map(clauses).collect(), headings, rows }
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
