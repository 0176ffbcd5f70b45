//! Runs trials the same way on all deployments under one workload: the same SLO limits and trial lengths.

use std::time::Duration;

use corewise_model::deployment::Deployment;
use corewise_model::finding::FindingCode;
use corewise_model::load::{Load, LoadScale, LoadUnit};
use corewise_model::measurement::Measurement;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::slo::{Slo, SloCondition, SloSpec};
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Span};
use corewise_model::verdict::Verdict;

use super::driver::{Driver, Stop};
use crate::capacity::unfilled_queue;
use crate::{CapacityQuestion, Question, diagnosis, probe};

/// A capacity search's opening trials get the wanted length if its budget is this multiple of that length.
const OPENING_BUDGET_FACTOR: f64 = 30.0;
const MIN_TRIAL_SECONDS: f64 = 0.2;
/// A trial of a slow server is lengthened towards this many requests, but at most threefold.
const TARGET_REQUESTS: f64 = 200.0;
/// For about this long, a stack that has just started is still forking and filling its caches.
const COLD_START_SECONDS: f64 = 0.5;
/// The typical time to start a stack.
const RESTART_SECONDS: f64 = 0.3;
/// The typical number of trials needed to find a load that passes and one that fails.
const TRIALS_PER_READING: f64 = 2.4;
/// An invalid burst with less than this share of the expected throughput says nothing of the server.
const STALLED_BURST_SHARE: f64 = 0.5;
/// How often a stalled burst is retried.
const MAX_BURST_RETRIES: usize = 2;
/// The typical capacity in an open loop, as a share of the saturated throughput.
const OPEN_LOOP_SHARE: f64 = 0.85;
/// At capacity, users wait on average for about this share of the tightest latency limit.
const TYPICAL_WAIT_SHARE: f64 = 0.6;
/// The cap on that wait, in think cycles. Under a looser limit, errors are likely to break the SLO first.
const MAX_WAIT_CYCLES: f64 = 3.0;

#[derive(Clone)]
pub struct TrialRunner {
    /// The user's limits on load, and the workload's unit.
    pub search: CapacityQuestion,
    pub slo: Slo,
    /// The throughput to assume for a server until it has shown its own, in requests per second.
    pub throughput: f64,
    /// The baseline's bottleneck.
    pub bottleneck: Option<FindingCode>,
    cpus: usize,
    seconds: f64,
    latency: f64,
    restart: f64,
}

impl TrialRunner {
    /// For estimating durations before any trial has run. It assumes a server that starts and responds quickly.
    pub fn for_estimates(search: &CapacityQuestion, seconds: f64) -> Self {
        let (search, slo, throughput) = (search.clone(), Slo::errors_only(), f64::INFINITY);
        Self { search, slo, throughput, bottleneck: None, cpus: 0, seconds, latency: 0.0, restart: RESTART_SECONDS }
    }

    /// Measures the just-probed baseline's throughput, and resolves relative limits on it. Trials last `seconds`.
    pub fn open(
        driver: &mut Driver,
        search: &CapacityQuestion,
        baseline: &Deployment,
        seconds: f64,
    ) -> Result<Self, Stop> {
        let opening = CapacityQuestion { budget: Span::from_secs(OPENING_BUDGET_FACTOR * seconds), ..search.clone() };
        let mut own: Vec<Trial> = driver.trials().last().into_iter().cloned().collect();
        let slo = loop {
            let resolved = opening.slos(&own).and_then(|slos| slos.into_iter().next());
            match (resolved, opening.next(&own)) {
                (Some(slo), _) if own.iter().any(|trial| trial.spec.purpose == TrialPurpose::Saturate) => break slo,
                (_, Some(spec)) => {
                    let index = driver.run(TrialSpec { deployment: baseline.clone(), ..spec })?;
                    own.push(driver.trials()[index].clone());
                }
                (_, None) => return Err(Stop::Fatal(opening.conclude(&own).error.unwrap_or_else(unresolved))),
            }
        };
        let latency = probe::latency(&own);
        let burst = own.iter().find(|trial| trial.spec.purpose == TrialPurpose::Saturate);
        let mut runner = Self {
            search: CapacityQuestion { goals: vec![SloSpec::from(&slo)], ..search.clone() },
            slo,
            throughput: 0.5 / latency,
            bottleneck: diagnosis::top_finding(burst.as_slice(), None).map(|finding| finding.code),
            cpus: burst.and_then(Trial::measurement).map_or(0, Measurement::server_cpu_count),
            seconds,
            latency,
            restart: RESTART_SECONDS,
        };
        let mut shown = burst.and_then(|burst| runner.valid_throughput(burst));
        if shown.is_none() {
            let index = runner.burst(driver, baseline, TrialPurpose::Saturate)?;
            shown = runner.valid_throughput(&driver.trials()[index]);
        }
        runner.throughput = shown.unwrap_or(runner.throughput);
        Ok(runner)
    }

    /// A copy whose trials last at most `seconds`.
    pub fn shortened(&self, seconds: f64) -> Self {
        Self { seconds: self.seconds.min(seconds), ..self.clone() }
    }

    /// A copy that uses the start-up time measured so far in this run.
    pub fn with_restart_time(&self, driver: &Driver) -> Self {
        Self { restart: driver.restart().unwrap_or(self.restart), ..self.clone() }
    }

    /// A copy for estimating durations under another workload.
    pub fn with_scale(&self, scale: LoadScale) -> Self {
        Self { search: CapacityQuestion { scale, ..self.search.clone() }, ..self.clone() }
    }

    /// Runs a burst that saturates a server, and warms it if it has just started. Returns the trial's index.
    pub fn burst(&self, driver: &mut Driver, deployment: &Deployment, purpose: TrialPurpose) -> Result<usize, Stop> {
        let load = match self.search.max_rate {
            // Nothing bounds the rate of a closed loop.
            Some(_) => self.search.load_at(self.level_of(self.throughput).min(self.search.highest_level())),
            None => {
                // As many as the server clears in half a second.
                let connections =
                    Count(((self.throughput / 2.0) as usize).clamp(8, usize::max(64, 16 * self.cpus)) as u32);
                Load::Connections(connections.min(self.search.connection_cap.unwrap_or(connections)))
            }
        };
        let mut index = self.run(driver, deployment, purpose, load, self.burst_lengths())?;
        for _ in 0..MAX_BURST_RETRIES {
            let trial = &driver.trials()[index];
            if trial.measurement().is_some() && self.valid_throughput(trial).is_none() {
                index = self.run(driver, deployment, purpose, load, self.burst_lengths())?;
            }
        }
        Ok(index)
    }

    /// A burst's throughput. None if it had no response, or if the generator held it far below the expected value.
    pub fn valid_throughput(&self, burst: &Trial) -> Option<f64> {
        throughput(burst).filter(|&rate| {
            rate > STALLED_BURST_SHARE * self.throughput || burst.verdict(&self.slo) != Verdict::Invalid
        })
    }

    pub fn paced(
        &self,
        driver: &mut Driver,
        deployment: &Deployment,
        purpose: TrialPurpose,
        level: f64,
    ) -> Result<usize, Stop> {
        let [settling, seconds] = self.paced_lengths();
        let is_cold = driver.trials().last().is_some_and(|last| matches!(last.outcome, TrialOutcome::Crashed(_)));
        let warmup = if is_cold { settling.max(self.burst_lengths()[0]) } else { settling };
        self.run(driver, deployment, purpose, self.search.load_at(level), [warmup, seconds])
    }

    fn run(
        &self,
        driver: &mut Driver,
        deployment: &Deployment,
        purpose: TrialPurpose,
        load: Load,
        lengths: [f64; 2],
    ) -> Result<usize, Stop> {
        let [warmup, duration] = lengths.map(|seconds| Span::from_millis((seconds * 1e3) as u64));
        let spec = TrialSpec::new(purpose, load, warmup, duration, rand::RngExt::random(&mut driver.random));
        driver.run(TrialSpec { deployment: deployment.clone(), ..spec })
    }

    /// The seconds of a burst's warm-up and of its measurement.
    fn burst_lengths(&self) -> [f64; 2] {
        let seconds = (0.7 * self.length()).max(MIN_TRIAL_SECONDS).max(10.0 * self.latency);
        let cold_start = (seconds / 2.0).max(seconds.min(COLD_START_SECONDS));
        [self.search.warmup.map_or(cold_start, |warmup| warmup.as_secs_f64()), seconds]
    }

    fn paced_lengths(&self) -> [f64; 2] {
        // As in a capacity search, a queue of users with think times gets two cycles to fill.
        let cycle = self.search.scale.think_cycle.as_secs_f64();
        let seconds = self.length().max(0.6 * cycle).max(10.0 * self.latency);
        [(seconds / 10.0).max(2.0 * self.latency).max(2.0 * cycle), seconds]
    }

    fn length(&self) -> f64 {
        let seconds = self.seconds.max(MIN_TRIAL_SECONDS);
        (TARGET_REQUESTS / self.throughput).clamp(seconds, 3.0 * seconds)
    }

    /// The seconds that a burst is expected to take, on a deployment that has to be started.
    pub fn cost_of_burst(&self) -> f64 {
        self.restart + self.burst_lengths().iter().sum::<f64>()
    }

    pub fn cost_of_probe(&self) -> f64 {
        self.restart
    }

    pub fn cost_of_paced(&self) -> f64 {
        self.paced_lengths().iter().sum()
    }

    /// The seconds of the opening. Relative limits add a trial under a light load.
    pub fn cost_of_opening(&self) -> f64 {
        self.cost_of_burst() + if self.search.slos(&[]).is_none() { self.cost_of_paced() } else { 0.0 }
    }

    pub fn cost_of_reading(&self) -> f64 {
        self.cost_of_burst() + TRIALS_PER_READING * self.cost_of_paced()
    }

    /// The load level that produces this many requests per second.
    pub fn level_of(&self, throughput: f64) -> f64 {
        throughput / self.search.scale.requests_per_level
    }

    /// The likely capacity of a server with this saturated throughput. Waiting users send nothing, so by Little's law
    /// there can be more of them by the share that the wait adds to their cycle.
    pub fn likely_capacity(&self, throughput: f64) -> f64 {
        let wait = TYPICAL_WAIT_SHARE * self.tightest_limit().as_secs_f64();
        self.level_of(throughput)
            * match self.search.scale.unit {
                LoadUnit::Users => 1.0 + (wait / self.search.period()).min(MAX_WAIT_CYCLES),
                _ => OPEN_LOOP_SHARE,
            }
    }

    /// The share by which readings near `level` can all be too high, since their trials end before a queue has filled.
    pub fn unfilled_queue(&self, level: f64) -> f64 {
        match self.search.scale {
            // The warm-up fills the queue of virtual users.
            LoadScale { unit: LoadUnit::Users, .. } => 0.0,
            scale => unfilled_queue(self.tightest_limit(), level * scale.requests_per_level, self.paced_lengths()[1]),
        }
    }

    /// The SLO's lowest latency limit, or zero if it has none.
    fn tightest_limit(&self) -> Duration {
        let limits = self.slo.clauses.iter().filter_map(|clause| match clause.condition {
            SloCondition::Latency(_, limit) => Some(*limit),
            SloCondition::Errors(_) => None,
        });
        limits.min().unwrap_or_default()
    }

    /// The lightest load worth a trial, on a server that saturates at `level`.
    pub fn lightest(&self, level: f64) -> f64 {
        (20.0 * self.search.period() / self.paced_lengths()[1]).clamp(level / 100.0, level / 10.0)
    }
}

fn unresolved() -> CommandError {
    ErrorCode::ProbeFailed.with_message("the baseline gave no responses to resolve the relative limits from")
}

/// The successful responses per second, if there were any.
pub fn throughput(burst: &Trial) -> Option<f64> {
    burst.measurement().map(|measured| measured.achieved().0).filter(|&rate| rate > 0.0)
}
