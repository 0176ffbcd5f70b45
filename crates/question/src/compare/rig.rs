//! What is held the same for all deployments under one workload: the thresholds, and the shape of trials.

use std::time::Duration;

use corewise_model::answer::{Problem, ProblemCode, Unit};
use corewise_model::deployment::Deployment;
use corewise_model::explain::Code;
use corewise_model::measurement::Measurement;
use corewise_model::slo::{Goal, Slo, Test};
use corewise_model::trial::{Load, Outcome, Purpose, Scale, Trial, TrialSpec};
use corewise_model::units::{Count, Span};
use corewise_model::verdict::Verdict;

use super::script::{Script, Stop};
use crate::capacity::unfilled_queue;
use crate::{CapacityQuestion, Question, diagnosis, probe};

/// The opening of a capacity search has trials of the wanted length if it has so many of them as its budget.
const OPENING_BUDGET: f64 = 30.0;
const SHORTEST: f64 = 0.2;
/// A trial of a slow server is lengthened towards so many requests, but no more than threefold.
const ENOUGH_REQUESTS: f64 = 200.0;
/// For about so many seconds, a stack that has just started is still forking and filling its caches.
const COLD: f64 = 0.5;
/// The usual seconds that it takes to start a stack.
const RESTART: f64 = 0.3;
/// The usual number of trials in which a load that passes and one that fails are found.
const TRIALS_PER_READING: f64 = 2.4;
/// An invalid burst with less than this share of the expected throughput says nothing of the server.
const STALLED: f64 = 0.5;
/// How often such a burst is tried again.
const REPEATS: usize = 2;
/// The usual capacity of an open loop, as a share of the saturated throughput.
const OPEN_SHARE: f64 = 0.85;
/// Users at capacity wait on average for about this share of the tightest limit on latency.
const USUAL_WAIT: f64 = 0.6;
/// In cycles. A looser limit is more likely to be broken by errors first.
const LONGEST_WAIT: f64 = 3.0;

#[derive(Clone)]
pub struct Rig {
    /// The user's limits on load, and the workload's unit.
    pub search: CapacityQuestion,
    pub slo: Slo,
    /// The requests a second that a server is thought to answer, until it has shown its own.
    pub throughput: f64,
    /// What limits the baseline.
    pub limit: Option<Code>,
    cpus: usize,
    seconds: f64,
    latency: f64,
    restart: f64,
}

impl Rig {
    /// For telling costs before any trial has run: the server is taken to start quickly and to answer at once.
    pub fn foreseen(search: &CapacityQuestion, seconds: f64) -> Self {
        let (search, slo, throughput) = (search.clone(), Slo::errors_only(), f64::INFINITY);
        Self { search, slo, throughput, limit: None, cpus: 0, seconds, latency: 0.0, restart: RESTART }
    }

    /// Sizes up the baseline, which has just been probed, and resolves relative limits on it. Trials last `seconds`.
    pub fn open(
        script: &mut Script,
        search: &CapacityQuestion,
        baseline: &Deployment,
        seconds: f64,
    ) -> Result<Self, Stop> {
        let opening = CapacityQuestion { budget: Span::from_secs(OPENING_BUDGET * seconds), ..search.clone() };
        let mut own: Vec<Trial> = script.trials().last().into_iter().cloned().collect();
        let slo = loop {
            let resolved = opening.slos(&own).and_then(|slos| slos.into_iter().next());
            match (resolved, opening.next(&own)) {
                (Some(slo), _) if own.iter().any(|trial| trial.spec.purpose == Purpose::Saturate) => break slo,
                (_, Some(spec)) => {
                    let index = script.run(TrialSpec { deployment: baseline.clone(), ..spec })?;
                    own.push(script.trials()[index].clone());
                }
                (_, None) => return Err(Stop::DeadEnd(opening.conclude(&own).error.unwrap_or_else(unresolved))),
            }
        };
        let latency = probe::latency(&own);
        let burst = own.iter().find(|trial| trial.spec.purpose == Purpose::Saturate);
        let mut rig = Self {
            search: CapacityQuestion { goals: vec![Goal::from(&slo)], ..search.clone() },
            slo,
            throughput: 0.5 / latency,
            limit: diagnosis::top_finding(burst.as_slice(), None).map(|finding| finding.code),
            cpus: burst.and_then(Trial::measurement).map_or(0, Measurement::server_cpu_count),
            seconds,
            latency,
            restart: RESTART,
        };
        let shown = match burst.and_then(|burst| rig.shown_by(burst)) {
            None => {
                rig.burst(script, baseline, Purpose::Saturate).map(|index| rig.shown_by(&script.trials()[index]))?
            }
            shown => shown,
        };
        rig.throughput = shown.unwrap_or(rig.throughput);
        Ok(rig)
    }

    /// The same with trials no longer than this.
    pub fn hurried(&self, seconds: f64) -> Self {
        Self { seconds: self.seconds.min(seconds), ..self.clone() }
    }

    /// The same, knowing how long the run's deployments have taken to start.
    pub fn timed(&self, script: &Script) -> Self {
        Self { restart: script.restart().unwrap_or(self.restart), ..self.clone() }
    }

    /// For telling the costs of trials under another workload.
    pub fn under(&self, scale: Scale) -> Self {
        Self { search: CapacityQuestion { scale, ..self.search.clone() }, ..self.clone() }
    }

    /// Saturates a server, which warms one that has just been started. Gives the trial's index.
    pub fn burst(&self, script: &mut Script, deployment: &Deployment, purpose: Purpose) -> Result<usize, Stop> {
        let load = match self.search.max_rate {
            // Nothing bounds the rate of a closed loop.
            Some(_) => self.search.load_at(self.level_of(self.throughput).min(self.search.highest_level())),
            None => {
                // As many as the server clears in half a second.
                let wanted = Count(((self.throughput / 2.0) as usize).clamp(8, usize::max(64, 16 * self.cpus)) as u32);
                Load::Connections(wanted.min(self.search.connection_cap.unwrap_or(wanted)))
            }
        };
        let mut index = self.run(script, deployment, purpose, load, self.burst_lengths())?;
        for _ in 0..REPEATS {
            let trial = &script.trials()[index];
            if trial.measurement().is_some() && self.shown_by(trial).is_none() {
                index = self.run(script, deployment, purpose, load, self.burst_lengths())?;
            }
        }
        Ok(index)
    }

    /// A burst's throughput, unless it had no answer or the generator held it far below what was expected.
    pub fn shown_by(&self, burst: &Trial) -> Option<f64> {
        throughput(burst)
            .filter(|&rate| rate > STALLED * self.throughput || burst.verdict(&self.slo) != Verdict::Invalid)
    }

    pub fn paced(
        &self,
        script: &mut Script,
        deployment: &Deployment,
        purpose: Purpose,
        level: f64,
    ) -> Result<usize, Stop> {
        let [settling, seconds] = self.paced_lengths();
        let is_cold = script.trials().last().is_some_and(|last| matches!(last.outcome, Outcome::Crashed(_)));
        let warmup = if is_cold { settling.max(self.burst_lengths()[0]) } else { settling };
        self.run(script, deployment, purpose, self.search.load_at(level), [warmup, seconds])
    }

    fn run(
        &self,
        script: &mut Script,
        deployment: &Deployment,
        purpose: Purpose,
        load: Load,
        lengths: [f64; 2],
    ) -> Result<usize, Stop> {
        let [warmup, duration] = lengths.map(|seconds| Span::from_millis((seconds * 1e3) as u64));
        let spec = TrialSpec::new(purpose, load, warmup, duration, rand::RngExt::random(&mut script.random));
        script.run(TrialSpec { deployment: deployment.clone(), ..spec })
    }

    /// The seconds of warm-up, and those that are measured.
    fn burst_lengths(&self) -> [f64; 2] {
        let seconds = (0.7 * self.length()).max(SHORTEST).max(10.0 * self.latency);
        [self.search.warmup.map_or((seconds / 2.0).max(seconds.min(COLD)), |warmup| warmup.as_secs_f64()), seconds]
    }

    fn paced_lengths(&self) -> [f64; 2] {
        // As in a capacity search, a queue among users who think gets two cycles to fill.
        let cycle = self.search.scale.cycle.as_secs_f64();
        let seconds = self.length().max(0.6 * cycle).max(10.0 * self.latency);
        [(seconds / 10.0).max(2.0 * self.latency).max(2.0 * cycle), seconds]
    }

    fn length(&self) -> f64 {
        let seconds = self.seconds.max(SHORTEST);
        (ENOUGH_REQUESTS / self.throughput).clamp(seconds, 3.0 * seconds)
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

    /// Relative limits take a trial under a light load.
    pub fn cost_of_opening(&self) -> f64 {
        self.cost_of_burst() + if self.search.slos(&[]).is_none() { self.cost_of_paced() } else { 0.0 }
    }

    pub fn cost_of_reading(&self) -> f64 {
        self.cost_of_burst() + TRIALS_PER_READING * self.cost_of_paced()
    }

    /// The load that makes so many requests a second.
    pub fn level_of(&self, throughput: f64) -> f64 {
        throughput / self.search.scale.requests_per_level
    }

    /// Where the capacity of a server with this saturated throughput is likely to be. Users who wait send nothing, so by
    /// Little's law there can be more of them by the share that their wait adds to their cycle.
    pub fn likely_capacity(&self, throughput: f64) -> f64 {
        let wait = USUAL_WAIT * self.tightest_limit().as_secs_f64();
        self.level_of(throughput)
            * match self.search.scale.unit {
                Unit::Users => 1.0 + (wait / self.search.period()).min(LONGEST_WAIT),
                _ => OPEN_SHARE,
            }
    }

    /// The share by which readings near `level` can all be too high, since their trials end before a queue has filled.
    pub fn unfilled_queue(&self, level: f64) -> f64 {
        match self.search.scale {
            // Their warm-up fills it.
            Scale { unit: Unit::Users, .. } => 0.0,
            scale => unfilled_queue(self.tightest_limit(), level * scale.requests_per_level, self.paced_lengths()[1]),
        }
    }

    /// Zero if the objective has none on latency.
    fn tightest_limit(&self) -> Duration {
        let limits = self.slo.clauses.iter().filter_map(|clause| match clause.test {
            Test::Latency(_, limit) => Some(*limit),
            Test::Errors(_) => None,
        });
        limits.min().unwrap_or_default()
    }

    /// The lightest load worth a trial, on a server that saturates at `level`.
    pub fn lightest(&self, level: f64) -> f64 {
        (20.0 * self.search.period() / self.paced_lengths()[1]).clamp(level / 100.0, level / 10.0)
    }
}

fn unresolved() -> Problem {
    ProblemCode::ProbeFailed.because("the baseline gave no answers to take the limits from")
}

/// The ok answers a second, if there were any.
pub fn throughput(burst: &Trial) -> Option<f64> {
    burst.measurement().map(|measured| measured.achieved().0).filter(|&rate| rate > 0.0)
}
