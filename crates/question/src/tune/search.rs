//! Narrows a case down to a few leaders: by bursts, which are cheap, and then by short readings of capacity.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::results::LimitedBy;
use corewise_model::results::tune::{EffectMetric, RankedDeployment};
use corewise_model::trial::TrialPurpose;
use corewise_stats::paired::MeanEstimate;
use rand::seq::SliceRandom;

use super::model::EffectModel;
use super::space::{Case, Combination, Knob, SMALL_CASE, covering, spread};
use crate::compare::driver::{Driver, Stop, Unusable};
use crate::compare::reading::{Bound, CapacityReading, step};
use crate::compare::rounds::exponential;
use crate::compare::runner::TrialRunner;

/// Each stage's share of the time, and the number of trials that it aims to give each deployment.
const STAGES: [(f64, f64); 4] = [(0.4, 1.0), (0.2, 2.0), (0.2, 5.0), (0.2, 10.0)];
/// A value that costs up to this much throughput, on a log scale, may still make up for it in latency.
const MAX_THROUGHPUT_LOSS: f64 = 0.25;
/// The most deployments in one stage, however much time there is.
const MAX_POOL: usize = 200;
const MIN_POOL: usize = 3;
/// Many short trials tell more than a few long ones, since noise is correlated over time.
const MAX_TRIAL_SECONDS: f64 = 1.2;
/// With time for fewer readings than this, and fewer than [`READINGS_PER_DEPLOYMENT`] each, bursts alone decide.
const MIN_READINGS: f64 = 30.0;
const READINGS_PER_DEPLOYMENT: f64 = 3.0;
/// A result counts as at most this far below the best so far, on a log scale. A very bad one would distort the
/// estimates of all that share a value with it.
const MAX_LOG_LOSS: f64 = 1.5;
/// A value is given up when this many deployments with it failed to run, and none ran.
const MAX_FAILURES_PER_VALUE: usize = 4;
/// The number of recent readings that tell where the next one should start.
const RECENT_READINGS: usize = 9;
/// A gain of this many standard errors is clear.
const CLEAR_GAIN: f64 = 2.5;
/// The number of leaders in the result's ranking.
const RANKING_LENGTH: usize = 8;

/// The deadlines of a stage, in seconds on [`Search::clock`].
#[derive(Clone, Copy)]
struct Deadlines {
    stage: f64,
    /// The end of the throughput or capacity phase. Until then, untried values are measured even if the stage is over.
    phase: f64,
}

pub struct Search<'a> {
    pub case: &'a Case,
    pub preferred: Vec<Option<usize>>,
    pub model: EffectModel,
    unusable: BTreeSet<Combination>,
    /// The seconds lost on unusable deployments. The budget excludes them, since one that hangs would use it all.
    pub lost: f64,
    readings: Vec<CapacityReading>,
    /// The highest throughput so far.
    fastest: f64,
    pub bursts: usize,
    /// The number of bursts in which the generator was at its limit.
    pub capped_bursts: usize,
}

impl<'a> Search<'a> {
    pub fn new(case: &'a Case, preferred: Vec<Option<usize>>) -> Self {
        let (unusable, lost, readings, fastest, bursts, capped_bursts) = Default::default();
        Self {
            case,
            preferred,
            model: EffectModel::new(case),
            unusable,
            lost,
            readings,
            fastest,
            bursts,
            capped_bursts,
        }
    }

    pub fn run(
        &mut self,
        driver: &mut Driver,
        runner: &TrialRunner,
        seconds: f64,
        skipped: &mut Vec<Unusable>,
    ) -> Result<(), Stop> {
        let mut runner = runner.shortened(MAX_TRIAL_SECONDS.min(seconds / 100.0));
        let (size, affordable) = (self.case.size() as f64, seconds / runner.cost_of_reading());
        let shares = if affordable >= READINGS_PER_DEPLOYMENT * size {
            [0.0, 1.0]
        } else if affordable >= MIN_READINGS {
            [0.5, 0.5]
        } else {
            [1.0, 0.0]
        };
        let mut until = driver.spent;
        for (metric, share) in [EffectMetric::Throughput, EffectMetric::Capacity].into_iter().zip(shares) {
            let phase = until + seconds * share;
            for (part, trials_each) in STAGES.into_iter().filter(|_| share > 0.0) {
                until += seconds * share * part;
                runner = runner.with_restart_time(driver);
                let cost =
                    if metric == EffectMetric::Capacity { runner.cost_of_reading() } else { runner.cost_of_burst() };
                let left = until - self.clock(driver);
                let pool_size = ((left / cost / trials_each) as usize).clamp(MIN_POOL, MAX_POOL);
                let pool = match self.model.tried().len() {
                    0 => self.first_pool(driver, &runner, pool_size),
                    _ if metric == EffectMetric::Capacity && self.readings.is_empty() => {
                        self.second_pool(driver, pool_size)
                    }
                    _ => self.shuffled_leaders(driver, pool_size),
                };
                self.stage(driver, &runner, (pool, metric), Deadlines { stage: until, phase }, skipped)?;
                // Better deployments may need more connections to be saturated.
                runner.throughput = runner.throughput.max(self.fastest);
            }
        }
        Ok(())
    }

    fn clock(&self, driver: &Driver) -> f64 {
        driver.spent - self.lost
    }

    /// The first stage's deployments: the suggestions, then each remaining value, then the rest or a sample of it.
    fn first_pool(&self, driver: &mut Driver, runner: &TrialRunner, pool_size: usize) -> Vec<Combination> {
        let mut pool = self.case.suggestions(&self.preferred, runner.bottleneck);
        pool.truncate(pool_size.div_ceil(3));
        pool = covering(pool, &self.case.knobs, &mut driver.random);
        if self.case.size() > SMALL_CASE.max(pool_size as u64) {
            let values = self.case.knobs.iter().map(|knob| Vec::from_iter(0..knob.values.len()));
            return spread(pool, pool_size, &Vec::from_iter(values), &mut driver.random);
        }
        let mut rest: Vec<_> = self.case.points().filter(|combo| !pool.contains(combo)).collect();
        rest.shuffle(&mut driver.random);
        [pool, rest].concat()
    }

    /// The deployments for the first capacity readings. They are spread out, since the leaders in throughput may all
    /// share a value that harms latency.
    fn second_pool(&self, driver: &mut Driver, pool_size: usize) -> Vec<Combination> {
        let mut pool = self.leaders(1);
        let Some(leader) = pool.first().cloned() else { return pool };
        let plausible = |(index, knob): (usize, &Knob)| {
            let is_near = |value: &usize| {
                let mut other = leader.clone();
                other[index] = *value;
                self.may_run(&other) && self.model.estimate(&other) > self.model.estimate(&leader) - MAX_THROUGHPUT_LOSS
            };
            Vec::from_iter((0..knob.values.len()).filter(is_near))
        };
        let values: Vec<_> = self.case.knobs.iter().enumerate().map(plausible).collect();
        pool = spread(pool, pool_size, &values, &mut driver.random);
        pool.shuffle(&mut driver.random);
        pool
    }

    fn shuffled_leaders(&self, driver: &mut Driver, pool_size: usize) -> Vec<Combination> {
        // Even where there is time for all, the worse half is not worth it.
        let pool_size = pool_size.min((self.case.size().div_ceil(2) as usize).max(MIN_POOL));
        let mut pool: Vec<_> = self.model.best_measured().into_iter().take(pool_size.div_ceil(6)).collect();
        let leaders: Vec<_> = self.leaders(pool_size).into_iter().filter(|combo| !pool.contains(combo)).collect();
        pool.extend(leaders);
        pool.truncate(pool_size);
        pool.shuffle(&mut driver.random);
        pool
    }

    /// Measures the pool repeatedly until the deadline, in a new order each time.
    fn stage(
        &mut self,
        driver: &mut Driver,
        runner: &TrialRunner,
        (mut pool, metric): (Vec<Combination>, EffectMetric),
        deadlines: Deadlines,
        skipped: &mut Vec<Unusable>,
    ) -> Result<(), Stop> {
        while pool.iter().any(|combo| self.is_due(combo, self.clock(driver), deadlines)) {
            for combo in &pool {
                if !self.is_due(combo, self.clock(driver), deadlines) {
                    continue;
                }
                let began = driver.spent;
                match self.measure(driver, runner, combo, metric) {
                    Err(Stop::Unusable(unusable)) => {
                        self.lost += driver.spent - began;
                        self.unusable.insert(combo.clone());
                        skipped.push(*unusable);
                    }
                    other => other?,
                }
            }
            pool.shuffle(&mut driver.random);
        }
        self.model.refit();
        Ok(())
    }

    fn measure(
        &mut self,
        driver: &mut Driver,
        runner: &TrialRunner,
        combo: &Combination,
        metric: EffectMetric,
    ) -> Result<(), Stop> {
        let deployment = self.case.deployment(combo);
        let reading = if metric == EffectMetric::Capacity {
            let recent = &self.readings[self.readings.len().saturating_sub(RECENT_READINGS)..];
            let grid = (recent, step(recent.iter()));
            let reading = CapacityReading::take(driver, runner, &deployment, TrialPurpose::Screen, grid)?;
            self.readings.push(reading.clone());
            reading
        } else {
            let reading = CapacityReading::of_burst(driver, runner, &deployment, TrialPurpose::Screen)?;
            self.bursts += 1;
            self.capped_bursts += usize::from(reading.bound == Bound::AtLeast(LimitedBy::Generator));
            reading
        };
        self.fastest = self.fastest.max(reading.throughput);
        let best =
            self.readings.iter().map(|reading| reading.level).reduce(f64::max).unwrap_or(runner.level_of(self.fastest));
        let relative_log = |level: f64| (level / runner.level_of(runner.throughput)).ln();
        let log = relative_log(reading.level).max(relative_log(best) - MAX_LOG_LOSS);
        self.model.observe(combo, metric, log);
        Ok(())
    }

    pub fn used_only_bursts(&self) -> bool {
        self.readings.is_empty() && self.bursts > 0
    }

    /// Whether a combination still gets a trial. In a small case each gets one whatever the time, since only the
    /// search's choice can win the pairs.
    fn is_due(&self, combo: &Combination, now: f64, deadlines: Deadlines) -> bool {
        let is_owed = || self.case.size() <= SMALL_CASE && self.model.tried().all(|tried| tried != combo);
        (now < deadlines.stage || now < deadlines.phase && self.model.has_new_value(combo) || is_owed())
            && self.may_run(combo)
    }

    /// The combinations that have had a trial, whether or not they ran.
    pub fn attempted(&self) -> impl Iterator<Item = &Combination> {
        self.model.tried().chain(&self.unusable)
    }

    fn may_run(&self, combo: &Combination) -> bool {
        let is_given_up = |knob: usize| {
            let shares_it = |other: &&Combination| other[knob] == combo[knob];
            self.unusable.iter().filter(shares_it).count() >= MAX_FAILURES_PER_VALUE
                && !self.model.tried().any(|other| shares_it(&other))
        };
        self.unusable.is_empty() || !(self.unusable.contains(combo) || (0..combo.len()).any(is_given_up))
    }

    /// The best combinations by the model, tried or not. It explores their neighbours until no new leader appears.
    pub fn leaders(&self, count: usize) -> Vec<Combination> {
        let score = |combo: &Combination| self.model.score(combo, &self.preferred);
        let start = self.case.suggestions(&self.preferred, None).into_iter().take(1);
        let mut known: BTreeMap<_, _> =
            self.model.tried().cloned().chain(start).map(|combo| (combo.clone(), (score(&combo), false))).collect();
        loop {
            let mut ranked: Vec<_> = known.iter().collect();
            ranked.sort_by(|one, other| other.1.0.total_cmp(&one.1.0));
            let runs = ranked.iter().filter(|(combo, _)| self.may_run(combo)).take(count);
            let leaders: Vec<_> = runs.map(|(combo, _)| Combination::clone(combo)).collect();
            let frontier = leaders.iter().chain(ranked.first().map(|(combo, _)| *combo));
            let fresh: Vec<_> = frontier.filter(|combo| !known[*combo].1).cloned().collect();
            if fresh.is_empty() {
                return leaders;
            }
            for combo in fresh {
                for (_, neighbour) in self.case.neighbours(&combo) {
                    known.entry(neighbour).or_insert_with_key(|neighbour| (score(neighbour), false));
                }
                known.entry(combo).and_modify(|(_, is_explored)| *is_explored = true);
            }
        }
    }

    /// The leaders. If bursts alone chose them, the first also appears with its unclear changes reverted, since bursts
    /// do not show what a setting does under the real load.
    pub fn choices(&self, count: usize) -> Vec<Combination> {
        let leaders = self.leaders(count);
        let Some(mut choice) = leaders.first().filter(|_| self.used_only_bursts()).cloned() else {
            return leaders;
        };
        for (knob, value) in self.preferred.iter().enumerate().filter_map(|(knob, value)| Some((knob, (*value)?))) {
            let mut undone = choice.clone();
            undone[knob] = value;
            let gain = self.model.estimate(&choice) - self.model.estimate(&undone);
            if self.may_run(&undone) && gain < CLEAR_GAIN * self.model.error(&choice, &undone, EffectMetric::Throughput)
            {
                choice = undone;
            }
        }
        std::iter::once(choice).chain(leaders).collect()
    }

    /// The leaders, each relative to the first, without those that have an untried value. Empty if there was no search.
    pub fn ranking(&self) -> Vec<RankedDeployment> {
        let mut leaders = if self.model.tried().len() > 1 { self.leaders(RANKING_LENGTH) } else { Vec::new() };
        leaders.retain(|combo| !self.model.has_new_value(combo));
        let metric = if self.readings.is_empty() { EffectMetric::Throughput } else { EffectMetric::Capacity };
        let ranked = |combo: &Combination| {
            let value = self.model.estimate(combo) - self.model.estimate(&leaders[0]);
            let half_width =
                if *combo == leaders[0] { 0.0 } else { 2.0 * self.model.error(combo, &leaders[0], metric) };
            RankedDeployment {
                settings: self.case.settings(combo),
                ratio: exponential(MeanEstimate { value, half_width }),
            }
        };
        leaders.iter().map(ranked).collect()
    }
}
