//! Compares stored runs from their trials, all judged by the baseline's SLO limits.

use corewise_model::doubts::Doubt;
use corewise_model::load::{LoadScale, LoadUnit};
use corewise_model::results::compare::{
    CandidateResult, CompareResult, ComparedSide, ComparisonOutcome, LatencyComparison,
};
use corewise_model::results::{Capacity, CommandError, CommandResult, ErrorCode, Interval, ResultDetails};
use corewise_model::run::{RunMetadata, StoredRun};
use corewise_model::slo::{Slo, SloSpec};
use corewise_model::trial::{Trial, TrialPurpose, total_time};
use corewise_model::units::{Rate, counted};
use corewise_stats::paired::{MeanEstimate, mean};

use super::gate::{Checked, GateRule};
use super::latency::LatencySamples;
use crate::estimate::resample::TIME_BLOCKS;
use crate::estimate::sample::is_evidence;
use crate::paired::quotient;
use crate::{CapacityQuestion, Question, doubts_of};

/// Two loads count as the same if they differ by less than this share of their distance to the lower capacity.
const SAME_LOAD_TOLERANCE: f64 = 0.05;

/// A stored run of one deployment.
pub struct NamedRun {
    pub name: String,
    pub run: StoredRun,
    /// The `--max-rate` of its study.
    pub max_rate: Option<Rate>,
}

/// A run evaluated under one SLO.
struct EvaluatedRun<'a> {
    stored: &'a NamedRun,
    /// The capacity that its search found, if any. The outer none is for a run at one given load.
    search: Option<Option<Capacity>>,
    /// The lightest load that was tried, if no load meets the SLO.
    lightest: Option<f64>,
    doubts: Vec<Doubt>,
}

/// `goal` replaces the SLO that the baseline's run had. All runs must be of the same workload.
pub fn compare_runs(
    baseline: &NamedRun,
    others: &[NamedRun],
    goal: Option<&SloSpec>,
    gate: GateRule,
) -> Result<CommandResult, CommandError> {
    let slo = baseline.resolved_slo(goal)?;
    let base = baseline.evaluate(&slo)?;
    let others = others.iter().map(|stored| stored.evaluate(&slo)).collect::<Result<Vec<_>, _>>()?;
    let candidates = others.iter().map(|other| other.against(&base, &slo, gate)).collect::<Result<_, _>>()?;
    let apart = others.iter().flat_map(|other| {
        let doubts = differences(&baseline.run.metadata, &other.stored.run.metadata);
        doubts.map(|doubt| if others.len() > 1 { doubt.within(&other.stored.name) } else { doubt })
    });
    let own = std::iter::once(&base).chain(&others).flat_map(|evaluated| evaluated.doubts.clone());
    let doubts = apart.chain(own).collect();
    let is_unmet = std::iter::once(&base).chain(&others).all(|run| run.lightest.is_some());
    let unmet = ErrorCode::NoLoadMeetsSlo.with_message(format!("no load meets {slo} in any of the runs"));
    let (baseline, ended_early) = (base.side(), false);
    let found =
        CompareResult { slo, baseline, candidates: Vec::new(), pairs: None, starts: None, ended_early, gate: None };
    Ok(gate.build_result(found, candidates, doubts, is_unmet.then_some(unmet)))
}

fn differences(baseline: &RunMetadata, other: &RunMetadata) -> impl Iterator<Item = Doubt> + use<> {
    let [one, another] = [baseline, other].map(|metadata| {
        let hosts = metadata.hosts.iter().map(|host| {
            let model = host.cpu_model.as_deref().unwrap_or("an unknown processor");
            format!("{} ({model}, {}, Linux {})", host.name, counted(host.cores as f64, "core"), host.kernel)
        });
        hosts.collect::<Vec<_>>().join(" with ")
    });
    let apart = baseline.started.duration_since(other.started).unsigned_abs();
    let hosts = (one != another).then_some(Doubt::different_hosts(&one, &another));
    hosts.into_iter().chain((!apart.is_zero()).then_some(Doubt::different_times(apart)))
}

impl NamedRun {
    fn input_error(&self, cause: impl std::fmt::Display) -> CommandError {
        ErrorCode::BadInput.with_message(format!("{}: {cause}", self.name))
    }

    fn resolved_slo(&self, goal: Option<&SloSpec>) -> Result<Slo, CommandError> {
        let slo = match (goal, self.run.result.as_ref().and_then(|result| result.details.as_ref())) {
            (Some(goal), _) => self.question(goal.clone()).slos(&self.run.trials).and_then(|mut slos| slos.pop()),
            (_, Some(ResultDetails::Capacity(found))) => found.objectives.first().map(|first| first.slo.clone()),
            (_, Some(ResultDetails::Load(found))) => found.objectives.first().map(|first| first.slo.clone()),
            (_, Some(_)) => Some(Slo::errors_only()),
            (_, None) => None,
        };
        slo.ok_or_else(|| self.input_error("it has no SLO to judge by; give --slo with absolute limits"))
    }

    /// Reconstructs the run's search, with another SLO. The trials tell how many requests a level of load produced.
    fn question(&self, goal: SloSpec) -> CapacityQuestion {
        let think_time = match self.run.result.as_ref().and_then(|result| result.details.as_ref()) {
            Some(ResultDetails::Capacity(search)) => search.capacity.and_then(|capacity| capacity.traffic?.think_time),
            _ => None,
        };
        let scale = |trial: &Trial| {
            let (level, unit) = trial.spec.load.level().filter(|&(_, unit)| unit != LoadUnit::RequestsPerSecond)?;
            // Older runs did not record it, but had a light trial, in which requests hardly waited.
            let light = trial.measurement().filter(|_| trial.spec.purpose == TrialPurpose::Light);
            let requests_per_level = trial.spec.requests_per_level.or(light.map(|light| light.offered().0 / level));
            Some(LoadScale {
                unit,
                requests_per_level: requests_per_level.filter(|&rate| rate > 0.0)?,
                think_time,
                ..LoadScale::REQUESTS
            })
        };
        CapacityQuestion {
            goals: vec![goal],
            budget: total_time(&self.run.trials),
            max_rate: self.max_rate,
            connection_cap: None,
            warmup: None,
            seed: 0,
            scale: self.run.trials.iter().find_map(scale).unwrap_or(LoadScale::REQUESTS),
        }
    }

    /// The trials at a load that the user gave. The replay of a sample has one for each window.
    fn given(&self) -> impl Iterator<Item = &Trial> {
        let measured = self.run.trials.iter().filter(|trial| trial.measurement().is_some());
        measured.filter(|trial| trial.spec.purpose == TrialPurpose::Given)
    }

    fn evaluate(&self, slo: &Slo) -> Result<EvaluatedRun<'_>, CommandError> {
        let named = |doubt: Doubt| doubt.within(&self.name);
        let mut classes = slo.clauses.iter().filter_map(|clause| clause.class.as_ref());
        let known = || self.run.trials.iter().filter_map(Trial::measurement).flat_map(|measured| &measured.classes);
        if let Some(class) = classes.find(|class| !known().any(|known| known.name == **class)) {
            return Err(self.input_error(format!("it has no request class '{class}'")));
        }
        if self.given().next().is_some() {
            let doubts =
                self.given().flat_map(|trial| doubts_of(trial, std::slice::from_ref(slo))).map(named).collect();
            return Ok(EvaluatedRun { stored: self, search: None, lightest: None, doubts });
        }
        let CommandResult { details, doubts, error, .. } = self.question(slo.into()).conclude(&self.run.trials);
        // A search for another SLO may have tried no light load, but its probe shows that even one request misses this one.
        let mut measured = self.run.trials.iter().filter_map(Trial::measurement);
        let is_unmet = error.as_ref().is_some_and(|error| error.code == ErrorCode::NoLoadMeetsSlo)
            || measured.all(|measured| !measured.broken(slo).is_empty());
        let capacity = match (details, error) {
            (_, Some(error)) if ![ErrorCode::NoLoadMeetsSlo, ErrorCode::Undecided].contains(&error.code) => {
                return Err(self.input_error(error));
            }
            (Some(ResultDetails::Capacity(found)), _) => found.capacity,
            _ => None,
        };
        let levels = self.run.trials.iter().filter_map(|trial| trial.spec.load.level()).map(|(level, _)| level);
        let lightest = levels.reduce(f64::min).filter(|_| is_unmet);
        let doubts = doubts.into_iter().map(named).collect();
        Ok(EvaluatedRun { stored: self, search: Some(capacity), lightest, doubts })
    }
}

impl EvaluatedRun<'_> {
    fn side(&self) -> ComparedSide {
        ComparedSide {
            name: self.stored.name.clone(),
            capacity: self.search.flatten(),
            throughput: None,
            cpu_ms_per_request: self.cpu().map(|log| 1e3 * log.value.exp()),
            warm_up_seconds: None,
        }
    }

    fn against(&self, base: &Self, slo: &Slo, gate: GateRule) -> Result<Checked, CommandError> {
        let latency = self.latency(base, slo);
        let refuse = |cause| Err(self.stored.input_error(cause));
        let (ratio, outcome) = match (self.search, base.search, &latency) {
            (Some(_), Some(_), _) => {
                let ratio = quotient(self.interval(), base.interval());
                (Some(ratio), ComparisonOutcome::against(1.0, ratio))
            }
            (None, None, Some(latency)) => (None, self.by_latency(base, latency)),
            (None, None, None) => {
                return refuse("its load is not the baseline's, or it has too few responses to compare");
            }
            _ => return refuse("a capacity search cannot be compared with a run at one given load"),
        };
        let candidate = CandidateResult {
            side: self.side(),
            outcome,
            ratio,
            throughput_ratio: None,
            cpu_ratio: self.cpu().zip(base.cpu()).map(|(own, base)| Interval::of_logs(own.minus(base))),
            latency,
            broken: None,
            cold: false,
            cpu_gains: None,
        };
        Ok(gate.check(candidate, &[base, self].map(|run| run.stored.run.trials.iter().collect()), slo))
    }

    /// The log of the CPU time for each request. None with fewer than two trials.
    fn cpu(&self) -> Option<MeanEstimate> {
        let trials = self
            .stored
            .run
            .trials
            .iter()
            .filter(|trial| is_evidence(trial) && trial.spec.purpose != TrialPurpose::Light);
        let logs: Vec<_> = trials.filter_map(|trial| trial.measurement()?.cpu_per_request()).map(f64::ln).collect();
        let blocks = logs.chunks(logs.len().div_ceil(TIME_BLOCKS).max(1));
        MeanEstimate::of(&Vec::from_iter(blocks.map(|block| mean(block.iter().copied()))))
    }

    fn interval(&self) -> Interval {
        let unmet = Interval { high: self.lightest, ..Interval::UNKNOWN };
        self.search.flatten().map_or(unmet, |capacity| capacity.interval)
    }

    /// Ranks by mean latency. Fast responses do not count for a server that also fails requests.
    fn by_latency(&self, base: &Self, latency: &LatencyComparison) -> ComparisonOutcome {
        let is_sound = |evaluated: &Self| {
            let mut measured = evaluated.stored.given().filter_map(Trial::measurement);
            measured.all(|measured| measured.broken(&Slo::errors_only()).is_empty())
        };
        match latency.ratios.get("mean").map(|&ratio| ComparisonOutcome::against(1.0, ratio)) {
            Some(ComparisonOutcome::Worse) if is_sound(self) => ComparisonOutcome::Better,
            Some(ComparisonOutcome::Better) if is_sound(base) => ComparisonOutcome::Worse,
            _ => ComparisonOutcome::Undecided,
        }
    }

    /// Compares latency window by window, or else at the highest load that both runs had.
    fn latency(&self, base: &Self, slo: &Slo) -> Option<LatencyComparison> {
        if let Some(second) = [self, base].iter().find_map(|evaluated| evaluated.stored.given().nth(1)) {
            let place = |trial: &Trial| (trial.spec.segment, trial.spec.load);
            let pair = |one: &Trial| self.stored.given().find(|other| place(other) == place(one))?.measurement();
            let pairs = base.stored.given().filter_map(|one| Some([vec![one.measurement()?], vec![pair(one)?]]));
            return LatencySamples::Paired(pairs.collect()).compare(second.spec.load, slo);
        }
        let level = |trial: &Trial| trial.spec.load.level().map_or(0.0, |(level, _)| level);
        let lower = self.interval().low.min(base.interval().low);
        let is_opening = |trial: &Trial| !is_evidence(trial) || trial.spec.purpose == TrialPurpose::Saturate;
        let alike = |(one, other): &(&Trial, &Trial)| {
            let is_near = (level(one) - level(other)).abs() < SAME_LOAD_TOLERANCE * (lower - level(one));
            !is_opening(one) && !is_opening(other) && (one.spec.load == other.spec.load || is_near)
        };
        let pairs =
            base.stored.run.trials.iter().flat_map(|one| self.stored.run.trials.iter().map(move |other| (one, other)));
        let (one, other) = pairs.filter(alike).max_by(|a, b| level(a.0).total_cmp(&level(b.0)))?;
        LatencySamples::Unpaired([one.measurement()?, other.measurement()?]).compare(one.spec.load, slo)
    }
}
