//! The figures of a trial that progress lines, the table of trials and the charts share.

use std::fmt::{self, Display};
use std::time::Duration;

use corewise_model::failure::ServerFailure;
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::slo::{Clause, Slo, SloCondition, Statistic};
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose};
use corewise_model::units::{Share, readable_number, readable_time};
use corewise_model::verdict::Verdict;
use corewise_stats::paired::mean;

use crate::format::{cpu_share, plural};

/// A statistic of the latency of one class, or of all requests.
#[derive(Clone, Copy, PartialEq)]
pub struct Metric<'a> {
    pub class: Option<&'a str>,
    pub statistic: Statistic,
}

impl<'a> Metric<'a> {
    /// The metric that is shown if no SLO limits a latency.
    pub const DEFAULT: Self = Self { class: None, statistic: Statistic::Percentile(Share(0.99)) };

    /// The metric that a clause limits, and the limit. None for a clause on errors.
    pub fn limited_by(clause: &'a Clause) -> Option<(Self, Duration)> {
        let SloCondition::Latency(statistic, limit) = clause.condition else { return None };
        Some((Self { class: clause.class.as_deref(), statistic }, *limit))
    }

    /// Each latency limit in these SLOs, with its metric and its clause.
    pub fn limits(slos: &'a [Slo]) -> impl Iterator<Item = (Self, Duration, &'a Clause)> {
        let clauses = slos.iter().flat_map(|slo| &slo.clauses);
        clauses.filter_map(|clause| Self::limited_by(clause).map(|(metric, limit)| (metric, limit, clause)))
    }

    /// Each metric that the SLOs limit, once, or else the default one.
    pub fn named_by(slos: &'a [Slo]) -> Vec<Self> {
        let mut metrics = Vec::new();
        for (metric, ..) in Self::limits(slos) {
            if !metrics.contains(&metric) {
                metrics.push(metric);
            }
        }
        if metrics.is_empty() { vec![Self::DEFAULT] } else { metrics }
    }

    /// The first metric of all requests that the SLOs limit, or else p99.
    pub fn overall(slos: &'a [Slo]) -> Self {
        Self::limits(slos).map(|(metric, ..)| metric).find(|metric| metric.class.is_none()).unwrap_or(Self::DEFAULT)
    }

    pub fn of(self, measured: &Measurement) -> Option<Duration> {
        self.statistic.of(&measured.observed(self.class))
    }

    pub fn format(self, measured: &Measurement) -> String {
        self.of(measured).map_or(UNKNOWN.to_owned(), readable_time)
    }
}

impl Display for Metric<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.class.iter().try_for_each(|class| write!(out, "{class}:"))?;
        self.statistic.fmt(out)
    }
}

const UNKNOWN: &str = "n/a";

/// The most points on a line that joins trials.
const MAX_GROUPS: usize = 25;

/// Whether the trial's latency is that of a warm server at the trial's load.
pub fn is_steady(trial: &Trial) -> bool {
    !matches!(trial.spec.purpose, TrialPurpose::WarmUp | TrialPurpose::Saturate)
}

/// Sorts readings by their place on an axis and, if they are many, groups neighbours at their mean place.
pub fn in_groups<T: Clone>(mut readings: Vec<(f64, T)>) -> Vec<(f64, Vec<T>)> {
    readings.sort_by(|one, other| one.0.total_cmp(&other.0));
    let group = |group: &[(f64, T)]| {
        let (places, values): (Vec<f64>, Vec<T>) = group.iter().cloned().unzip();
        (mean(places), values)
    };
    readings.chunks(readings.len().div_ceil(MAX_GROUPS).max(1)).map(group).collect()
}

/// The trial's verdict. None if it is not meant to meet the SLO, such as a probe or a burst that saturates the server.
pub fn verdict(trial: &Trial, slo: &Slo) -> Option<Verdict> {
    match (trial.spec.purpose, trial.spec.load) {
        (TrialPurpose::Probe | TrialPurpose::WarmUp | TrialPurpose::Saturate | TrialPurpose::Inspect, _)
        | (TrialPurpose::Screen | TrialPurpose::Pair, Load::Connections(_)) => None,
        _ => Some(trial.verdict(slo)),
    }
}

/// Why a trial has no measurement: a short label, and the failure.
pub fn server_failure(trial: &Trial) -> Option<(&'static str, &ServerFailure)> {
    match &trial.outcome {
        TrialOutcome::Measured(_) => None,
        TrialOutcome::Crashed(failure) => Some(("server crashed", failure)),
        TrialOutcome::FailedToStart(failure) => Some(("server failed to start", failure)),
        TrialOutcome::Lost(failure) => Some(("trial lost", failure)),
    }
}

pub fn short_load(load: Load) -> String {
    match load {
        Load::OneOfEach => "1 of each".to_owned(),
        Load::Rate(rate) => format!("{}/s", readable_number(rate.0)),
        Load::Users(count) => plural(count.0, "user"),
        Load::Speed(times) => format!("{}x", readable_number(times)),
        Load::Visits(rate) => format!("{} visits/s", readable_number(rate.0)),
        Load::Connections(count) => format!("{} conn", readable_number(count.0.into())),
    }
}

/// The achieved request rate. None for a probe, which has too few requests for one.
pub fn achieved(load: Load, measured: &Measurement) -> Option<String> {
    (load != Load::OneOfEach).then(|| format!("{}/s", readable_number(measured.achieved().0)))
}

pub fn server_cpu(measured: &Measurement) -> String {
    measured.server_cpu().map_or(UNKNOWN.to_owned(), cpu_share)
}

/// The share of requests that failed, timed out or were not sent. None if there were none.
pub fn errors(measured: &Measurement) -> Option<Share> {
    let errors = measured.observed(None).errors();
    (errors > 0).then(|| Share::of(errors as f64, measured.scheduled() as f64))
}
