//! The trials as CSV. Users' scripts read its columns, so one may be added at the end and none may change.

use std::io::{self, Write};

use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::{Latencies, RequestCounts, RequestStats};
use corewise_model::run::StoredRun;
use corewise_model::slo::Slo;
use corewise_model::tally::Tally;
use corewise_model::trial::{Trial, TrialOutcome};

use crate::results::slos;
use crate::trial::verdict;

const TRIAL_COLUMNS: [&str; 8] = ["trial", "purpose", "deployment", "load", "load_unit", "outcome", "slo", "verdict"];
const COUNT_COLUMNS: [&str; 7] = ["scope", "class", "scheduled", "ok", "failed", "timed_out", "unsent"];
const LATENCY_COLUMNS: [&str; 6] = ["mean_ms", "p50_ms", "p90_ms", "p99_ms", "p999_ms", "max_ms"];
const MEASUREMENT_COLUMNS: [&str; 6] =
    ["duration_s", "offered_per_s", "achieved_per_s", "server_cpu", "generator_cpu", "lag_p99_ms"];
const LATER_COLUMNS: [&str; 3] = ["p95_ms", "cpu_ms_per_request", "round"];

/// For each trial, a row for all its requests and then one for each class.
pub fn csv(run: &StoredRun, out: impl Write) -> io::Result<()> {
    let slos = slos(run);
    let mut out = ::csv::Writer::from_writer(out);
    out.write_record(
        [&TRIAL_COLUMNS[..], &COUNT_COLUMNS, &LATENCY_COLUMNS, &MEASUREMENT_COLUMNS, &LATER_COLUMNS].concat(),
    )?;
    for (trial, number) in run.trials.iter().zip(1..) {
        let (first, measured) = (trial_cells(number, trial, slos.first()), trial.measurement());
        let last = measured.map(measurement_cells).unwrap_or_default();
        let cpu_ms = measured.and_then(Measurement::cpu_per_request).map(|seconds| (seconds * 1e9).round() / 1e6);
        let mut write_row = |scope, name, tally: Option<&Tally>| {
            let p95 = cell(tally.and_then(|tally| Latencies::from(&tally.latency()).p95));
            let (class, later) = (class_cells(scope, name, tally), [p95, cell(cpu_ms), cell(trial.spec.round)]);
            out.write_record(first.iter().chain(&class).chain(&last).chain(&later).map(|cell| escape_formula(cell)))
        };
        write_row("trial", "", measured.map(|measured| measured.observed(None)).as_ref())?;
        for class in measured.iter().flat_map(|measured| &measured.classes) {
            write_row(if class.derived { "derived" } else { "class" }, &class.name, Some(&class.observed))?;
        }
    }
    out.flush()
}

fn trial_cells(number: usize, trial: &Trial, slo: Option<&Slo>) -> [String; TRIAL_COLUMNS.len()] {
    let (load, unit) = match trial.spec.load {
        Load::OneOfEach => (None, ""),
        Load::Rate(rate) => (Some(rate.0), "requests/s"),
        Load::Visits(rate) => (Some(rate.0), "visits/s"),
        Load::Users(count) => (Some(count.0.into()), "users"),
        Load::Connections(count) => (Some(count.0.into()), "connections"),
        Load::Speed(times) => (Some(times), "speed"),
    };
    let outcome = match trial.outcome {
        TrialOutcome::Measured(_) => "measured",
        TrialOutcome::FailedToStart(_) => "failed_to_start",
        TrialOutcome::Crashed(_) => "crashed",
        TrialOutcome::Lost(_) => "lost",
    };
    [
        number.to_string(),
        trial.spec.purpose.to_string(),
        trial.spec.deployment.to_string(),
        cell(load),
        unit.to_owned(),
        outcome.to_owned(),
        cell(slo),
        cell(slo.and_then(|slo| verdict(trial, slo))),
    ]
}

fn class_cells(scope: &str, name: &str, tally: Option<&Tally>) -> Vec<String> {
    let mut cells = vec![scope.to_owned(), name.to_owned()];
    if let Some(RequestStats { requests, latency_ms }) = tally.map(|tally| RequestStats::new(tally, &[])) {
        let RequestCounts { scheduled, ok, failed, timed_out, unsent } = requests;
        let Latencies { mean, p50, p90, p99, p999, max, .. } = latency_ms;
        cells.extend([scheduled, ok, failed, timed_out, unsent].map(|count| count.to_string()));
        cells.extend([mean, p50, p90, p99, p999, max].map(cell));
    }
    cells.resize(COUNT_COLUMNS.len() + LATENCY_COLUMNS.len(), String::new());
    cells
}

fn measurement_cells(measured: &Measurement) -> [String; MEASUREMENT_COLUMNS.len()] {
    let figures = [
        Some(measured.duration.as_secs_f64()),
        Some(measured.offered().0),
        Some(measured.achieved().0),
        measured.server_cpu().map(|share| share.0),
        measured.generator_busy().map(|share| share.0),
        Latencies::from(&measured.lag()).p99,
    ];
    figures.map(|figure| cell(figure.map(|figure| (figure * 1e6).round() / 1e6)))
}

/// An unknown value is an empty cell.
fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
fn escape_formula(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula && !is_number { format!("'{cell}") } else { cell.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::escape_formula;

    #[test]
    fn formulas_become_text_and_numbers_stay_numbers() {
        for formula in ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " -A1", "-inf", "-", "＝1"] {
            assert_eq!(escape_formula(formula), format!("'{formula}"));
        }
        for plain in ["-5", "-0.25", "-1e-3", "+2", "workers=2", "a-b", ""] {
            assert_eq!(escape_formula(plain), plain);
        }
    }
}
