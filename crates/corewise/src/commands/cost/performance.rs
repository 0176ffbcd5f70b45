//! The performance of each option: a number in the file, or what a run measured.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use corewise_model::doubts::Doubt;
use corewise_model::load::{Load, LoadUnit};
use corewise_model::refuse;
use corewise_model::results::cost::PerformanceMeasure;
use corewise_model::results::sizing::SharedTier;
use corewise_model::results::{Interval, ResultDetails, UserTraffic};
use corewise_model::run::StoredRun;
use corewise_model::slo::{Slo, SloCondition, SloSpec};
use corewise_model::text::BadInput;
use corewise_model::trial::TrialPurpose;
use corewise_question::cost::inverse_latency;

use super::file::{Amount, HardwareOption};
use crate::run::sent_traffic::SentTraffic;

#[derive(Clone)]
pub struct Performance {
    pub measure: PerformanceMeasure,
    pub unit: Option<LoadUnit>,
    /// Higher is better: for a latency, this is its reciprocal in seconds.
    pub value: Interval,
    pub requests_per_level: Option<f64>,
    pub user_traffic: Option<UserTraffic>,
    pub shared_tiers: Vec<SharedTier>,
    /// The doubts of its run.
    doubts: Vec<Doubt>,
    traffic: Option<SentTraffic>,
    load: Option<Load>,
    slo: Option<Slo>,
}

/// Reads the performance of one option after another.
pub struct PerformanceReader<'a> {
    origin: &'a Path,
    latency: &'a str,
    /// Many options may price the same run.
    of_runs: BTreeMap<PathBuf, Performance>,
    /// The performance of the first option, and of the first with a run. Each later option must be comparable with these.
    references: Vec<Performance>,
}

impl<'a> PerformanceReader<'a> {
    /// A run's path is relative to `origin`. `latency` names the statistic of a load run.
    pub fn new(origin: &'a Path, latency: &'a str) -> Self {
        Self { origin, latency, of_runs: BTreeMap::new(), references: Vec::new() }
    }

    /// An option's performance and the doubts about it. One that is not comparable with the earlier ones is refused.
    pub fn of(&mut self, option: &HardwareOption) -> Result<(Performance, Vec<Doubt>), BadInput> {
        let has_only_run = option.performance.is_none() && option.capacity.is_none();
        let found = match option.run.as_ref().filter(|_| has_only_run).and_then(|path| self.of_runs.get(path)) {
            Some(known) => known.clone(),
            None => Performance::of(option, self.origin, self.latency)?,
        };
        let doubts = found.check_against(&self.references, &option.name)?;
        if self.references.is_empty() || (option.run.is_some() && self.of_runs.is_empty()) {
            self.references.push(found.clone());
        }
        self.of_runs.extend(option.run.clone().map(|path| (path, found.clone())));
        Ok((found, doubts))
    }

    pub fn first(&self) -> Option<&Performance> {
        self.references.first()
    }
}

impl Performance {
    fn of(option: &HardwareOption, origin: &Path, latency: &str) -> Result<Self, BadInput> {
        let found = match (option.performance, option.capacity, &option.run) {
            (Some(Amount(number)), None, None) => Self::plain(PerformanceMeasure::Number, Interval::exactly(number)),
            (None, Some(Amount(rate)), None) => {
                let plain = Self::plain(PerformanceMeasure::Capacity, Interval::exactly(rate));
                Self { unit: Some(LoadUnit::RequestsPerSecond), requests_per_level: Some(1.0), ..plain }
            }
            (None, None, Some(path)) => {
                let (traffic, run) =
                    SentTraffic::read_with_run(&origin.join(path)).map_err(|error| BadInput(error.message))?;
                let found = Self::measured(&run, latency).map_err(|cause| cause.within(path.display()))?;
                let doubts = run.result.map(|result| result.doubts).unwrap_or_default();
                Self { traffic: Some(traffic), doubts, ..found }
            }
            _ => return refuse!("give one of performance, capacity and run"),
        };
        if found.value.low > 0.0 { Ok(found) } else { refuse!("its performance must be above 0") }
    }

    fn plain(measure: PerformanceMeasure, value: Interval) -> Self {
        let (unit, requests_per_level, user_traffic, shared_tiers, doubts, traffic, load, slo) = Default::default();
        Self { measure, unit, value, requests_per_level, user_traffic, shared_tiers, doubts, traffic, load, slo }
    }

    fn measured(run: &StoredRun, latency: &str) -> Result<Self, BadInput> {
        let Some(result) = &run.result else { return refuse!("the run is unfinished") };
        if let Some(error) = &result.error {
            return refuse!("the run has no result: {error}");
        }
        if let Some(ResultDetails::Capacity(found)) = &result.details
            && let Some((for_slo, capacity)) = found.objectives.first().zip(found.capacity)
        {
            let requests_per_level =
                for_slo.at_capacity.as_ref().map(|at| at.requests_per_second / capacity.interval.estimate_or_low());
            let plain = Self::plain(PerformanceMeasure::Capacity, capacity.interval);
            let (slo, user_traffic) = (Some(for_slo.slo.clone()), capacity.traffic);
            return Ok(Self {
                unit: Some(capacity.unit),
                requests_per_level,
                user_traffic,
                slo,
                shared_tiers: for_slo.shared_tiers.clone(),
                ..plain
            });
        }
        let mut given = run.trials.iter().filter(|trial| trial.spec.purpose == TrialPurpose::Given);
        let last = given.next_back();
        if given.any(|trial| trial.measurement().is_some()) {
            return refuse!("it replayed a sample of windows; corewise compare gives a ratio to write as performance");
        }
        let Some((load, measured)) = last.and_then(|trial| Some((trial.spec.load, trial.measurement()?))) else {
            return refuse!("it is a run of {}; give one of capacity, load or replay", run.metadata.question);
        };
        if !measured.broken(&Slo::errors_only()).is_empty() {
            return refuse!("too many of its requests failed for its latency to count: {}", measured.describe_errors());
        }
        let slo = format!("{latency}<1s").parse::<SloSpec>().ok();
        let Some((class, SloCondition::Latency(statistic, _))) =
            slo.and_then(|slo| slo.clauses.into_iter().next()).map(|it| (it.class, it.condition))
        else {
            return refuse!("latency = '{latency}' is not a statistic; write mean, p99 or dynamic:p95");
        };
        match inverse_latency(measured, class.as_deref(), statistic) {
            Some(speed) => Ok(Self { load: Some(load), ..Self::plain(PerformanceMeasure::RelativeLatency, speed) }),
            None => refuse!("it has too few responses for a {latency}"),
        }
    }

    /// Refuses what is not comparable with the `earlier` options, and returns the doubts about what is.
    fn check_against(&self, earlier: &[Self], option: &str) -> Result<Vec<Doubt>, BadInput> {
        let mut unchecked = None;
        for other in earlier {
            if (other.measure, other.unit) != (self.measure, self.unit) {
                return refuse!("its performance is of another kind or unit than that of the first option");
            }
            if let Some((its, theirs)) = self.traffic.as_ref().zip(other.traffic.as_ref()) {
                unchecked = its.check_comparable(theirs)?.or(unchecked);
            }
            if let Some((its, theirs)) = self.load.zip(other.load).filter(|(a, b)| a != b) {
                return refuse!("its latency is under {its}, and an earlier option's under {theirs}");
            }
        }
        let slos = self.slo.as_ref().zip(earlier.iter().find_map(|other| other.slo.as_ref())).filter(|(a, b)| a != b);
        let differing =
            slos.map(|(its, first)| Doubt::different_objectives(option, &its.to_string(), &first.to_string()));
        let bound = self.value.high.is_none().then(|| Doubt::capacity_is_lower_bound(option));
        let of_run = self.doubts.iter().map(|doubt| doubt.clone().within(format!("In the run of '{option}'")));
        let unchecked = unchecked.map(|doubt| doubt.within(option));
        Ok([differing, bound, unchecked].into_iter().flatten().chain(of_run).collect())
    }
}
