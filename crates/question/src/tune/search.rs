//! Narrows a case down to a few leaders: by bursts, which are cheap, and then by short readings of capacity.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::answer::LimitedBy;
use corewise_model::trial::Purpose;
use corewise_model::tune::{Ranked, Yardstick};
use corewise_stats::paired::Mean;
use rand::seq::SliceRandom;

use super::FEW;
use super::model::Model;
use super::space::{Case, Point, covering, spread};
use crate::compare::reading::{Bound, Reading, step};
use crate::compare::rig::Rig;
use crate::compare::rounds::exponential;
use crate::compare::script::{Script, Stop, Unfit};

/// Each stage's share of the time, and the trials that it means to give each deployment in it.
const STAGES: [(f64, f64); 4] = [(0.4, 1.0), (0.2, 2.0), (0.2, 5.0), (0.2, 10.0)];
/// A value that costs up to this much throughput, on a log scale, may still make up for it in latency.
const MAY_MAKE_UP: f64 = 0.25;
/// No pool is larger, however much time there is.
const MOST_RIVALS: usize = 200;
const FEWEST_RIVALS: usize = 3;
/// Many short trials tell more than a few long ones, since noise comes in spells.
const LONGEST_TRIAL: f64 = 1.2;
/// With time for fewer readings than this, or than a few for each deployment, bursts alone decide.
const FEWEST_READINGS: f64 = 30.0;
const READINGS_EACH: f64 = 3.0;
/// How far a log counts below the best so far. A wreck would bend the estimates of all that it shares a value with.
const WRECK: f64 = 1.5;
/// A value is given up when so many deployments with it did not run, and none did.
const HOPELESS: usize = 4;
/// The readings that tell where the next one should begin.
const RECENT: usize = 9;
/// In standard errors.
const CLEAR: f64 = 2.5;
const RANKED: usize = 8;

/// On the search's clock.
#[derive(Clone, Copy)]
struct Ends {
    stage: f64,
    /// Until then, a value that has had no trial goes before the later stages.
    half: f64,
}

pub struct Search<'a> {
    pub case: &'a Case,
    pub favoured: Vec<Option<usize>>,
    pub model: Model,
    unfit: BTreeSet<Point>,
    /// The seconds spent on those, which the budget does not count: one that hangs would take the whole search's.
    pub lost: f64,
    readings: Vec<Reading>,
    /// The highest throughput so far.
    fastest: f64,
    pub bursts: usize,
    /// Those of them in which the generator was at its limit.
    pub capped_bursts: usize,
}

impl<'a> Search<'a> {
    pub fn new(case: &'a Case, favoured: Vec<Option<usize>>) -> Self {
        let (unfit, lost, readings, fastest, bursts, capped_bursts) = Default::default();
        Self { case, favoured, model: Model::new(case), unfit, lost, readings, fastest, bursts, capped_bursts }
    }

    pub fn run(&mut self, script: &mut Script, rig: &Rig, seconds: f64, skipped: &mut Vec<Unfit>) -> Result<(), Stop> {
        let mut rig = rig.hurried(LONGEST_TRIAL.min(seconds / 100.0));
        let (size, affordable) = (self.case.size() as f64, seconds / rig.cost_of_reading());
        let shares = if affordable >= READINGS_EACH * size {
            [0.0, 1.0]
        } else if affordable >= FEWEST_READINGS {
            [0.5, 0.5]
        } else {
            [1.0, 0.0]
        };
        let mut until = script.spent;
        for (yardstick, share) in [Yardstick::Throughput, Yardstick::Capacity].into_iter().zip(shares) {
            let half = until + seconds * share;
            for (part, trials_each) in STAGES.into_iter().filter(|_| share > 0.0) {
                until += seconds * share * part;
                rig = rig.timed(script);
                let cost = if yardstick == Yardstick::Capacity { rig.cost_of_reading() } else { rig.cost_of_burst() };
                let left = until - self.clock(script);
                let rivals = ((left / cost / trials_each) as usize).clamp(FEWEST_RIVALS, MOST_RIVALS);
                let pool = match self.model.tried().len() {
                    0 => self.first_pool(script, &rig, rivals),
                    _ if yardstick == Yardstick::Capacity && self.readings.is_empty() => {
                        self.second_pool(script, rivals)
                    }
                    _ => self.shuffled_leaders(script, rivals),
                };
                self.stage(script, &rig, (pool, yardstick), Ends { stage: until, half }, skipped)?;
                // Better deployments may need more connections to be saturated.
                rig.throughput = rig.throughput.max(self.fastest);
            }
        }
        Ok(())
    }

    fn clock(&self, script: &Script) -> f64 {
        script.spent - self.lost
    }

    /// What is suggested, then each further value, and then all the rest or a sample of it.
    fn first_pool(&self, script: &mut Script, rig: &Rig, rivals: usize) -> Vec<Point> {
        let mut pool = self.case.suggestions(&self.favoured, rig.limit);
        pool.truncate(rivals.div_ceil(3));
        pool = covering(pool, &self.case.knobs, &mut script.random);
        if self.case.size() > FEW.max(rivals as u64) {
            let values = self.case.knobs.iter().map(|knob| Vec::from_iter(0..knob.values.len()));
            return spread(pool, rivals, &Vec::from_iter(values), &mut script.random);
        }
        let mut rest: Vec<_> = self.case.points().filter(|point| !pool.contains(point)).collect();
        rest.shuffle(&mut script.random);
        [pool, rest].concat()
    }

    /// For the first readings: the leaders in throughput may all share a value that harms latency.
    fn second_pool(&self, script: &mut Script, rivals: usize) -> Vec<Point> {
        let mut pool = self.leaders(1);
        let Some(leader) = pool.first().cloned() else { return pool };
        let plausible = |(index, knob): (usize, &super::Knob)| {
            let is_near = |value: &usize| {
                let mut other = leader.clone();
                other[index] = *value;
                self.may_run(&other) && self.model.estimate(&other) > self.model.estimate(&leader) - MAY_MAKE_UP
            };
            Vec::from_iter((0..knob.values.len()).filter(is_near))
        };
        let values: Vec<_> = self.case.knobs.iter().enumerate().map(plausible).collect();
        pool = spread(pool, rivals, &values, &mut script.random);
        pool.shuffle(&mut script.random);
        pool
    }

    fn shuffled_leaders(&self, script: &mut Script, rivals: usize) -> Vec<Point> {
        // Even where there is time for all, the worse half is not worth it.
        let rivals = rivals.min((self.case.size().div_ceil(2) as usize).max(FEWEST_RIVALS));
        let mut pool: Vec<_> = self.model.proven().into_iter().take(rivals.div_ceil(6)).collect();
        let leaders: Vec<_> = self.leaders(rivals).into_iter().filter(|point| !pool.contains(point)).collect();
        pool.extend(leaders);
        pool.truncate(rivals);
        pool.shuffle(&mut script.random);
        pool
    }

    /// Goes through the pool again and again, in a new order each time.
    fn stage(
        &mut self,
        script: &mut Script,
        rig: &Rig,
        (mut pool, yardstick): (Vec<Point>, Yardstick),
        ends: Ends,
        skipped: &mut Vec<Unfit>,
    ) -> Result<(), Stop> {
        while pool.iter().any(|point| self.is_due(point, self.clock(script), ends)) {
            for point in &pool {
                if !self.is_due(point, self.clock(script), ends) {
                    continue;
                }
                let began = script.spent;
                match self.measure(script, rig, point, yardstick) {
                    Err(Stop::Unfit(unfit)) => {
                        self.lost += script.spent - began;
                        self.unfit.insert(point.clone());
                        skipped.push(*unfit);
                    }
                    other => other?,
                }
            }
            pool.shuffle(&mut script.random);
        }
        self.model.refit();
        Ok(())
    }

    fn measure(&mut self, script: &mut Script, rig: &Rig, point: &Point, yardstick: Yardstick) -> Result<(), Stop> {
        let deployment = self.case.deployment(point);
        let level = match yardstick {
            Yardstick::Capacity => {
                let recent = &self.readings[self.readings.len().saturating_sub(RECENT)..];
                let reading = Reading::take(script, rig, &deployment, Purpose::Screen, (recent, step(recent.iter())))?;
                self.fastest = self.fastest.max(reading.throughput);
                self.readings.push(reading.clone());
                reading.level
            }
            Yardstick::Throughput => {
                let reading = Reading::of_burst(script, rig, &deployment, Purpose::Screen)?;
                self.fastest = self.fastest.max(reading.throughput);
                self.bursts += 1;
                self.capped_bursts += usize::from(reading.bound == Bound::AtLeast(LimitedBy::Generator));
                reading.level
            }
        };
        let best =
            self.readings.iter().map(|reading| reading.level).reduce(f64::max).unwrap_or(rig.level_of(self.fastest));
        let log = (level / rig.level_of(rig.throughput)).ln().max((best / rig.level_of(rig.throughput)).ln() - WRECK);
        self.model.observe(point, yardstick, log);
        Ok(())
    }

    pub fn went_by_bursts_alone(&self) -> bool {
        self.readings.is_empty() && self.bursts > 0
    }

    /// Each of a few gets one trial whatever the time. The pairs will measure them all, and only the choice can win.
    fn is_due(&self, point: &Point, now: f64, ends: Ends) -> bool {
        let is_owed = || self.case.size() <= FEW && self.model.tried().all(|tried| tried != point);
        (now < ends.stage || now < ends.half && self.model.has_new_value(point) || is_owed()) && self.may_run(point)
    }

    /// All that have had a trial, whether or not they ran.
    pub fn attempted(&self) -> impl Iterator<Item = &Point> {
        self.model.tried().chain(&self.unfit)
    }

    fn may_run(&self, point: &Point) -> bool {
        let hopeless = |knob: usize| {
            let shares_it = |other: &&Point| other[knob] == point[knob];
            self.unfit.iter().filter(shares_it).count() >= HOPELESS
                && !self.model.tried().any(|other| shares_it(&other))
        };
        self.unfit.is_empty() || !(self.unfit.contains(point) || (0..point.len()).any(hopeless))
    }

    /// The best by the model, tried or not: it looks beside the leaders until it finds no new ones.
    pub fn leaders(&self, count: usize) -> Vec<Point> {
        let merit = |point: &Point| self.model.merit(point, &self.favoured);
        let start = self.case.suggestions(&self.favoured, None).into_iter().take(1);
        let mut known: BTreeMap<_, _> =
            self.model.tried().cloned().chain(start).map(|point| (point.clone(), (merit(&point), false))).collect();
        loop {
            let mut ranked: Vec<_> = known.iter().collect();
            ranked.sort_by(|one, other| other.1.0.total_cmp(&one.1.0));
            let runs = ranked.iter().filter(|(point, _)| self.may_run(point)).take(count);
            let leaders: Vec<_> = runs.map(|(point, _)| Point::clone(point)).collect();
            let ends = leaders.iter().chain(ranked.first().map(|(point, _)| *point));
            let fresh: Vec<_> = ends.filter(|point| !known[*point].1).cloned().collect();
            if fresh.is_empty() {
                return leaders;
            }
            for point in fresh {
                for (_, neighbour) in self.case.neighbours(&point) {
                    known.entry(neighbour).or_insert_with_key(|neighbour| (merit(neighbour), false));
                }
                known.entry(point).and_modify(|(_, was_looked_beside)| *was_looked_beside = true);
            }
        }
    }

    /// The leaders, after the first of them with its doubtful changes undone, if bursts alone have chosen it. They do
    /// not show what a setting does under the real load, so only a clear gain is worth leaving a favoured value for.
    pub fn choices(&self, count: usize) -> Vec<Point> {
        let leaders = self.leaders(count);
        let Some(mut choice) = leaders.first().filter(|_| self.went_by_bursts_alone()).cloned() else {
            return leaders;
        };
        for (knob, value) in self.favoured.iter().enumerate().filter_map(|(knob, value)| Some((knob, (*value)?))) {
            let mut undone = choice.clone();
            undone[knob] = value;
            let gain = self.model.estimate(&choice) - self.model.estimate(&undone);
            if self.may_run(&undone) && gain < CLEAR * self.model.error(&choice, &undone, Yardstick::Throughput) {
                choice = undone;
            }
        }
        std::iter::once(choice).chain(leaders).collect()
    }

    /// The leaders, each against the first. Empty if there was no search. Of a value without a trial nothing is known.
    pub fn ranking(&self) -> Vec<Ranked> {
        let mut leaders = if self.model.tried().len() > 1 { self.leaders(RANKED) } else { Vec::new() };
        leaders.retain(|point| !self.model.has_new_value(point));
        let yardstick = if self.readings.is_empty() { Yardstick::Throughput } else { Yardstick::Capacity };
        let ranked = |point: &Point| {
            let value = self.model.estimate(point) - self.model.estimate(&leaders[0]);
            let reach = if *point == leaders[0] { 0.0 } else { 2.0 * self.model.error(point, &leaders[0], yardstick) };
            Ranked { settings: self.case.settings(point), ratio: exponential(Mean { value, reach }) }
        };
        leaders.iter().map(ranked).collect()
    }
}
