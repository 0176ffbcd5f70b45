//! The progress line that is printed after each trial.

use corewise_model::measurement::Measurement;
use corewise_model::slo::Slo;
use corewise_model::trial::Trial;
use textwrap::core::display_width;

use crate::terminal::printable;
use crate::trial::{Metric, achieved, errors, server_cpu, server_failure, short_load, verdict};

const MAX_WIDTH: usize = 99;
const MAX_METRIC_NAME_WIDTH: usize = 20;

/// One line, with no newline or colour. Its columns align with those of other trials under the same SLOs. If the SLOs
/// give different verdicts, it lists them in order.
pub fn trial_line(number: usize, trial: &Trial, slos: &[Slo]) -> String {
    let load = if trial.spec.profile.is_some() { "stages".to_owned() } else { short_load(trial.spec.load) };
    let mut line = format!("{number:>2} {:<8} {load:>9}  ", trial.spec.purpose);
    if let Some((what, failure)) = server_failure(trial) {
        line += &format!("{what}: {}", printable(&failure.message));
    } else if let Some(measured) = trial.measurement() {
        let rate = achieved(trial.spec.load, measured).map(|rate| format!("got {rate:>9}"));
        line += &format!("{:13}", rate.unwrap_or_default());
        let ending = ending(trial, measured, slos);
        for metric in Metric::named_by(slos) {
            let name = truncated(printable(&metric.to_string()), MAX_METRIC_NAME_WIDTH);
            let cell = format!("  {name} {:>7}", metric.format(measured));
            // The verdict matters more than one more statistic.
            if display_width(&line) + display_width(&cell) + display_width(&ending) > MAX_WIDTH {
                break;
            }
            line += &cell;
        }
        line += &ending;
    }
    truncated(line.trim_end().to_owned(), MAX_WIDTH)
}

fn ending(trial: &Trial, measured: &Measurement, slos: &[Slo]) -> String {
    let mut verdicts: Vec<_> = slos.iter().filter_map(|slo| Some(verdict(trial, slo)?.to_string())).collect();
    if verdicts.is_sorted_by(|one, next| one == next) {
        verdicts.truncate(1);
    }
    let errors = errors(measured).map(|share| format!("{share} errors"));
    let grew = || (!verdicts.is_empty() && trial.spec.queue_grew(measured)).then(|| "queue grew".to_owned());
    let invalid = slos.iter().find_map(|slo| verdict(trial, slo).and(trial.spec.judge(measured, slo).err()));
    let remark = errors.or(invalid.map(|reason| reason.to_string())).or_else(grew).unwrap_or_default();
    format!("  cpu {:>5}  {:<4}  {remark}", server_cpu(measured), verdicts.join("/"))
}

pub fn truncated(text: String, columns: usize) -> String {
    if display_width(&text) <= columns {
        return text;
    }
    let ends = text.char_indices().map(|(at, _)| at);
    let end = ends.take_while(|&at| display_width(&text[..at]) < columns).last();
    format!("{}…", &text[..end.unwrap_or(0)])
}
