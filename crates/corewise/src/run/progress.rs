//! Live progress on standard error: lines for finished trials and, on a terminal, a live view of the latest figures.

use std::time::{Duration, Instant};

use corewise_model::cpus::CpuList;
use corewise_model::deployment::Deployment;
use corewise_model::run::{HostMetadata, RunMetadata};
use corewise_model::slo::Slo;
use corewise_model::text::keep_start;
use corewise_model::timeline::TimelinePoint;
use corewise_model::trial::{SurveyStage, Trial, TrialPurpose, TrialSpec};
use corewise_report::{LIVE_POINTS, live_line, live_view, printable, trial_line};
use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use super::metrics::MetricsServer;
use crate::output::note;

/// Long, because each redraw takes time from the CPUs that are being measured.
const REDRAW_INTERVAL: Duration = Duration::from_millis(500);
const BAR_WIDTH: usize = 24;
const MAX_NAMED_HOSTS: usize = 4;
/// Routine rounds are shown at most this often, and those of an inspection, whose figures say little, even less often.
const LINE_INTERVAL: Duration = Duration::from_secs(1);
const INSPECTION_LINE_INTERVAL: Duration = Duration::from_secs(10);
/// Where the name of a trial's deployment begins on its line, and the most characters that it takes.
const NAME_COLUMN: usize = 68;
const MAX_NAME_LENGTH: usize = 30;
/// Without a terminal, a trial's seconds are shown at this interval, or a longer one that gives this many lines.
const MIN_PLAIN_SECONDS: u64 = 5;
const MAX_PLAIN_LINES: u64 = 120;

pub struct Progress {
    bar: ProgressBar,
    stage: Option<SurveyStage>,
    /// The deployment of the last heading. Lines for any other have its name.
    heading: Deployment,
    /// When the last round was shown, and its purpose.
    shown: Option<(Instant, TrialPurpose)>,
    /// The latest seconds of a load test, or the latest trials of a search.
    recent: Vec<TimelinePoint>,
    /// The seconds of a load test since its last line.
    unshown: Vec<TimelinePoint>,
    metrics: Option<MetricsServer>,
}

impl Progress {
    /// `spent` of the `expected` time has passed already. The CPUs are shown only if the server `has_fixed_cpus`.
    pub fn begin(
        metadata: &RunMetadata,
        has_fixed_cpus: bool,
        spent: Duration,
        expected: Duration,
        metrics: Option<MetricsServer>,
    ) -> Self {
        note(&printable(&format!("Measuring {} with {}", metadata.target, metadata.workload)));
        let seconds = expected.saturating_sub(spent).as_secs_f64().ceil();
        let mut remarks = if has_fixed_cpus { placements(&metadata.hosts) } else { Vec::new() };
        remarks.extend((seconds > 0.0).then(|| format!("about {seconds} s")));
        if !remarks.is_empty() {
            note(&printable(&format!("({})", remarks.join("; "))));
        }
        let time = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let passed = spent + state.elapsed();
            let full = (passed.div_duration_f64(expected).min(1.0) * BAR_WIDTH as f64) as usize;
            let (done, rest) = ("█".repeat(full), "░".repeat(BAR_WIDTH - full));
            _ = write!(out, "{done}{rest} {}/{} s", passed.as_secs(), expected.as_secs());
        };
        let style =
            ProgressStyle::with_template("{prefix}{time} {msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style.with_key("time", time));
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW_INTERVAL);
        }
        let (stage, heading, shown, recent, unshown) = Default::default();
        Self { bar, stage, heading, shown, recent, unshown, metrics }
    }

    /// Shows the heading of a new stage, and of a new deployment that has the round to itself.
    pub fn begin_round(&mut self, round: &[TrialSpec], is_new: impl Fn(&Deployment) -> bool) {
        let Some(spec) = round.first() else { return };
        if let Some(stage) = spec.stage.filter(|_| spec.stage != self.stage) {
            self.line(stage.title());
        }
        self.stage = spec.stage;
        // Only a comparison inspects several deployments in one round, and it does so after its budget.
        let was_inspecting = self.shown.is_some_and(|(_, purpose)| purpose == TrialPurpose::Inspect);
        if spec.purpose == TrialPurpose::Inspect && round.len() > 1 && !was_inspecting {
            self.line("Finding where the added CPU time goes, which takes up to half the budget more");
        }
        self.unshown.clear();
        if round.len() == 1 && spec.deployment != self.heading && is_new(&spec.deployment) {
            self.line(&printable(&format!("   {}", spec.deployment)));
            self.heading = spec.deployment.clone();
        }
        let stages = if spec.profile.is_some() { "stages of up to " } else { "" };
        self.bar.set_message(format!("{stages}{}", spec.load));
    }

    /// Shows one more second of a trial. Where there is no terminal, that is a line every so often.
    pub fn end_second(&mut self, point: TimelinePoint, spec: &TrialSpec, slos: &[Slo]) {
        let interval = (spec.duration.as_secs() / MAX_PLAIN_LINES).max(MIN_PLAIN_SECONDS);
        self.unshown.push(point.clone());
        if (point.second as u64 + 1).is_multiple_of(interval) {
            let line = live_line(&std::mem::take(&mut self.unshown), slos);
            line.iter().filter(|_| self.bar.is_hidden()).for_each(|line| note(line));
        }
        self.add_point(point, &spec.deployment, slos);
    }

    fn add_point(&mut self, point: TimelinePoint, deployment: &Deployment, slos: &[Slo]) {
        self.metrics.iter().for_each(|metrics| metrics.publish(deployment, &point));
        self.recent.push(point);
        self.recent.drain(..self.recent.len().saturating_sub(LIVE_POINTS));
        if !self.bar.is_hidden() {
            self.bar.set_prefix(format!("\n{}", live_view(&self.recent, slos)));
        }
    }

    /// Shows a line for each trial, unless the round is one more step like the last that was shown a moment ago.
    pub fn end_round(&mut self, first_number: usize, trials: &[Trial], slos: &[Slo]) {
        let Some(purpose) = trials.first().map(|trial| trial.spec.purpose) else { return };
        for trial in trials.iter().filter(|trial| !trial.spec.has_timeline && purpose != TrialPurpose::Probe) {
            let Some(it) = trial.measurement() else { continue };
            let point = TimelinePoint::new(0.0, it.duration.as_secs_f64(), &it.observed(None), it.completed, slos);
            self.add_point(TimelinePoint { server_cpu: it.server_cpu(), ..point }, &trial.spec.deployment, slos);
        }
        let is_inspection = purpose == TrialPurpose::Inspect;
        let is_routine = |trial: &Trial| {
            let is_ok = trial.measurement().is_some_and(|measured| measured.failures.is_empty());
            is_ok && (is_inspection || trial.spec.flow.is_some()) && trial.plan.is_none()
        };
        let interval = if is_inspection { INSPECTION_LINE_INTERVAL } else { LINE_INTERVAL };
        if self.shown.is_some_and(|(at, last)| last == purpose && at.elapsed() < interval)
            && trials.iter().all(is_routine)
        {
            return;
        }
        self.shown = Some((Instant::now(), purpose));
        let deployments = Vec::from_iter(trials.iter().map(|trial| &trial.spec.deployment));
        for (trial, number) in trials.iter().zip(first_number..) {
            let (line, deployment) = (trial_line(number, trial, slos), &trial.spec.deployment);
            match trials.len() == 1 && *deployment == self.heading {
                true => self.line(&line),
                false => self.line(&format!("{line:NAME_COLUMN$} {}", short_name(deployment, &deployments))),
            }
        }
    }

    fn line(&self, line: &str) {
        self.bar.suspend(|| note(line));
    }
}

/// A deployment's name, without the settings that all of its round's deployments share.
fn short_name(deployment: &Deployment, round: &[&Deployment]) -> String {
    let mut own = deployment.clone();
    own.settings.retain(|key, value| round.len() == 1 || round.iter().any(|it| it.settings.get(key) != Some(value)));
    keep_start(&printable(&own.to_string()), MAX_NAME_LENGTH)
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        note("");
    }
}

/// Where the server and the generator run.
fn placements(hosts: &[HostMetadata]) -> Vec<String> {
    let part = |role: &str, cpus: fn(&HostMetadata) -> &CpuList| {
        let used: Vec<_> = hosts.iter().filter(|host| !cpus(host).is_empty()).collect();
        let named: Vec<_> = used.iter().map(|host| format!("{} CPU {}", host.name, cpus(host))).collect();
        Some(match used.len() {
            0 => return None,
            1 if hosts.len() == 1 => format!("{role} on CPU {}", cpus(used[0])),
            1 => format!("{role} on {}", named[0]),
            2..=MAX_NAMED_HOSTS => format!("{role}s on {}", named.join(", ")),
            count => format!("{count} {role}s with {} CPUs", used.iter().map(|host| cpus(host).len()).sum::<usize>()),
        })
    };
    let parts = [part("server", |host| &host.server_cpus), part("generator", |host| &host.generator_cpus)];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if hosts.len() == 1 { vec![parts.join(", ")] } else { parts }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str, server: &str, generator: &str) -> HostMetadata {
        let metadata = serde_json::json!({
            "name": name, "kernel": "", "packages": 1, "cores": 8, "cpus": "0-7",
            "server_cpus": server, "generator_cpus": generator,
        });
        serde_json::from_value(metadata).unwrap()
    }

    #[test]
    fn a_name_on_a_line_has_only_what_tells_the_rounds_deployments_apart() {
        let with = |workers: &str| {
            let settings = [("backlog", "511"), ("workers", workers)].map(|(key, value)| (key.into(), value.into()));
            Deployment { settings: settings.into(), ..Deployment::default() }
        };
        let (one, long) = (with("1"), with(&"9".repeat(40)));
        assert_eq!(
            [short_name(&one, &[&one, &long]), short_name(&one, &[&one])],
            ["workers=1", "backlog=511, workers=1"]
        );
        assert_eq!(short_name(&long, &[&one, &long]), format!("workers={}…", "9".repeat(21)));
    }

    #[test]
    fn hosts_are_named_if_there_are_several_and_counted_if_there_are_many() {
        assert_eq!(placements(&[host("a", "0", "1")]), ["server on CPU 0, generator on CPU 1"]);
        let mut hosts = vec![host("web", "0-7", ""), host("a", "", "0-1"), host("b", "", "2")];
        assert_eq!(placements(&hosts), ["server on web CPU 0-7", "generators on a CPU 0-1, b CPU 2"]);
        hosts.extend(vec![host("c", "", "0-3"); 3]);
        assert_eq!(placements(&hosts[1..]), ["5 generators with 15 CPUs"]);
    }
}
