//! One trial as evidence of a capacity.

use std::time::Duration;

use corewise_model::flow::{Flow, LevelCounts, MAX_LEVEL};
use corewise_model::measurement::{Measurement, SendBlocker};
use corewise_model::slo::Slo;
use corewise_model::tally::Tally;
use corewise_model::trend;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose};
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;

use super::inferred::{self, LatencyRow};

/// An inferred flow scatters twice as much as a recorded one, so its counts get this weight.
const INFERRED_WEIGHT: f64 = 0.25;
/// Refused requests depart at once. With more than this share of them, a trial does not show the server's speed.
const MAX_FAILED_FOR_SPEED: f64 = 0.05;

pub struct Sample<'a> {
    pub trial: &'a Trial,
    /// The load in the workload's unit. None for a closed loop.
    pub load: Option<f64>,
    pub verdict: Verdict,
    /// The lengths of the stalls that made it fail.
    pub stalls: Vec<Duration>,
    /// Samples of one block are resampled together, since they are not independent.
    pub block: usize,
    /// Empty for a closed loop, whose departures are not those of the same number of random arrivals, and after a crash.
    pub levels: Vec<(usize, LevelCounts)>,
    /// For each clause of the SLO, its requests, and their latencies by level.
    pub clauses: Vec<(Tally, Vec<LatencyRow>)>,
}

/// Whether a trial measured a warm server under load, with no instrument attached.
pub fn is_evidence(trial: &Trial) -> bool {
    // A resumed run starts its server for whatever trial is next. In older runs, each trial had a warm-up of its own.
    let is_cold = trial.plan.is_some() && trial.spec.flow.is_some();
    let is_skipped = matches!(trial.spec.purpose, TrialPurpose::Probe | TrialPurpose::WarmUp | TrialPurpose::Inspect);
    match &trial.outcome {
        TrialOutcome::Measured(measured) => !is_skipped && !is_cold && measured.scheduled() > 0,
        TrialOutcome::Crashed(_) => !is_skipped && trial.spec.load.is_paced(),
        TrialOutcome::FailedToStart(_) | TrialOutcome::Lost(_) => false,
    }
}

pub fn is_generator_saturated(measured: &Measurement) -> bool {
    measured.generator_busy().is_some_and(|busy| busy > Share::SATURATED)
}

/// Whether it was the server that set the throughput of a closed loop.
pub fn is_server_limited(measured: &Measurement) -> bool {
    !is_generator_saturated(measured) && !measured.held_back.contains_key(&SendBlocker::MaxRate)
}

impl<'a> Sample<'a> {
    /// None if the server did not get the load that the trial names.
    pub fn of(trial: &'a Trial, block: usize, slo: &Slo) -> Option<Self> {
        let (load, verdict) = (trial.spec.load.level().map(|(level, _)| level), trial.verdict(slo));
        let Some(measured) = trial.measurement() else {
            let clauses = vec![(Tally { failed: 1, ..Tally::COARSE }, Vec::new()); slo.clauses.len()];
            return Some(Self { trial, load, verdict, stalls: Vec::new(), block, levels: Vec::new(), clauses });
        };
        let is_delivered = match load {
            None => is_server_limited(measured),
            Some(_) => {
                let was_held =
                    measured.fell_behind() || is_generator_saturated(measured) || !measured.held_back.is_empty();
                verdict != Verdict::Invalid || !was_held
            }
        };
        let tallies = || slo.clauses.iter().map(|clause| measured.lag_corrected(clause.class.as_deref()));
        let flow = || {
            let recorded =
                || recorded(measured, slo).unwrap_or_else(|| inferred::flow(measured, trial.spec.turn, tallies()));
            let (levels, rows) =
                if load.is_some() { recorded() } else { (Vec::new(), vec![Vec::new(); slo.clauses.len()]) };
            let has_failed = verdict == Verdict::Fail && load.is_some() && !trial.spec.queue_grew(measured);
            let stalls = if has_failed { trend::stalls(measured) } else { Vec::new() };
            Self { trial, load, verdict, stalls, block, levels, clauses: tallies().zip(rows).collect() }
        };
        is_delivered.then(flow)
    }

    /// Its departures, or as many recorded ones as would tell as much.
    pub fn weighted_departures(&self) -> f64 {
        self.trial.measurement().map_or(0.0, weight) * self.levels.iter().map(|(_, it)| it.departures).sum::<f64>()
    }
}

/// The flow that the generator recorded, if it has the latencies of every clause.
fn recorded(measured: &Measurement, slo: &Slo) -> Option<inferred::Flow> {
    let flow = measured.flow.as_ref()?;
    let rows = slo.clauses.iter().map(|clause| {
        let table = flow.latencies.iter().find(|table| table.class == clause.class)?;
        let rows = table.by_level.iter();
        Some(
            rows.map(|(level, row)| LatencyRow { level: *level, sum: row.sum(), buckets: row.buckets().collect() })
                .collect(),
        )
    });
    Some((known_levels(flow), rows.collect::<Option<_>>()?))
}

fn weight(measured: &Measurement) -> f64 {
    if measured.flow.is_some() { 1.0 } else { INFERRED_WEIGHT }
}

/// The load of a trial and its counts by level, if it shows the server's speed under an open load.
pub fn for_speed(trial: &Trial) -> Option<(f64, Vec<(usize, LevelCounts)>)> {
    let ((load, _), measured) = trial.spec.load.level().zip(trial.measurement())?;
    let is_generators_speed = measured.fell_behind() && is_generator_saturated(measured);
    if is_generators_speed || measured.observed(None).failed as f64 > MAX_FAILED_FOR_SPEED * measured.scheduled() as f64
    {
        return None;
    }
    let inferred = || inferred::flow(measured, trial.spec.turn, std::iter::empty()).0;
    let weighted = |(level, counts): (usize, LevelCounts)| {
        (level, <[f64; 3]>::from(counts).map(|it| weight(measured) * it).into())
    };
    Some((load, measured.flow.as_ref().map_or_else(inferred, known_levels).into_iter().map(weighted).collect()))
}

/// A damaged run folder may name any level.
fn known_levels(flow: &Flow) -> Vec<(usize, LevelCounts)> {
    flow.levels.iter().copied().filter(|(level, _)| *level <= MAX_LEVEL).collect()
}
