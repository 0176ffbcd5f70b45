//! The line that tells of a finished trial while the run goes on.

use corewise_model::measurement::Measurement;
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use textwrap::core::display_width;

use crate::terminal::printable;
use crate::trial::{Metric, achieved, errors, mishap, server_cpu, short_load, verdict};

const MOST_COLUMNS: usize = 99;
const METRIC_NAME_COLUMNS: usize = 20;

/// One line, with no newline or colour. Its columns align with those of other trials under the same objectives; where
/// verdicts differ, they stand in the objectives' order.
pub fn trial_line(number: usize, trial: &Trial, slos: &[Slo]) -> String {
    let mut line = format!("{number:>2} {:<8} {:>9}  ", trial.spec.purpose, short_load(trial.spec.load));
    if let Some((what, mishap)) = mishap(trial) {
        line += &format!("{what}: {}", printable(&mishap.message));
    } else if let Some(measured) = trial.measurement() {
        let rate = achieved(trial.spec.load, measured).map(|rate| format!("got {rate:>9}"));
        line += &format!("{:13}", rate.unwrap_or_default());
        let ending = ending(trial, measured, slos);
        for metric in Metric::named_by(slos) {
            let name = cut(printable(&metric.to_string()), METRIC_NAME_COLUMNS);
            let cell = format!("  {name} {:>7}", metric.written(measured));
            // The verdict matters more than one more statistic.
            if display_width(&line) + display_width(&cell) + display_width(&ending) > MOST_COLUMNS {
                break;
            }
            line += &cell;
        }
        line += &ending;
    }
    cut(line.trim_end().to_owned(), MOST_COLUMNS)
}

fn ending(trial: &Trial, measured: &Measurement, slos: &[Slo]) -> String {
    let mut verdicts: Vec<_> = slos.iter().filter_map(|slo| Some(verdict(trial, slo)?.to_string())).collect();
    if verdicts.is_sorted_by(|one, next| one == next) {
        verdicts.truncate(1);
    }
    let errors = errors(measured).map(|share| format!("{share} errors"));
    let grew = || (!verdicts.is_empty() && trial.spec.queue_grew(measured)).then(|| "queue grew".to_owned());
    format!(
        "  cpu {:>5}  {:<4}  {}",
        server_cpu(measured),
        verdicts.join("/"),
        errors.or_else(grew).unwrap_or_default()
    )
}

fn cut(text: String, columns: usize) -> String {
    if display_width(&text) <= columns {
        return text;
    }
    let ends = text.char_indices().map(|(at, _)| at);
    let end = ends.take_while(|&at| display_width(&text[..at]) < columns).last();
    format!("{}…", &text[..end.unwrap_or(0)])
}
