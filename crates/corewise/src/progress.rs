//! Live progress on standard error: a line for each finished trial and, on a terminal, a bar for the one under way.

use std::time::Duration;

use corewise_model::run::{Facts, HostFacts};
use corewise_model::trial::TrialSpec;
use corewise_report::printable;
use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use crate::output::note;

/// Seldom, because each redraw takes from the CPUs that are being measured.
const REDRAW: Duration = Duration::from_millis(500);
const BAR: usize = 24;

pub struct Progress(ProgressBar);

impl Progress {
    /// `spent` of the `expected` time has passed already. Only a server that `stays_put` has the CPUs that the facts give.
    pub fn begin(facts: &Facts, stays_put: bool, spent: Duration, expected: Duration) -> Self {
        note(&printable(&format!("Measuring {} with {}", facts.target, facts.workload)));
        let place = |host: &HostFacts| {
            let server = (!host.server_cpus.is_empty()).then(|| format!("server on CPU {}, ", host.server_cpus));
            format!("{}generator on CPU {}", server.unwrap_or_default(), host.generator_cpus)
        };
        let seconds = expected.saturating_sub(spent).as_secs_f64().ceil();
        let places = facts.hosts.iter().filter(|_| stays_put).map(place);
        let remarks: Vec<_> = places.chain((seconds > 0.0).then(|| format!("about {seconds} s"))).collect();
        if !remarks.is_empty() {
            note(&format!("({})", remarks.join("; ")));
        }
        let time = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let passed = spent + state.elapsed();
            let full = (passed.div_duration_f64(expected).min(1.0) * BAR as f64) as usize;
            let (done, rest) = ("█".repeat(full), "░".repeat(BAR - full));
            _ = write!(out, "{done}{rest} {}/{} s", passed.as_secs(), expected.as_secs());
        };
        let style =
            ProgressStyle::with_template("{time} {wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style.with_key("time", time));
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW);
        }
        Self(bar)
    }

    pub fn running(&self, spec: &TrialSpec) {
        self.0.set_message(spec.load.to_string());
    }

    pub fn line(&self, line: &str) {
        self.0.suspend(|| note(line));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        note("");
    }
}
