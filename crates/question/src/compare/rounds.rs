//! Deployments measured in turns, round after round, and the ratios between them.
//!
//! Every other round goes backwards. A ratio comes from readings of the same round only, so drift that outlasts a round
//! cancels, and what is left of it is in the variation between rounds, which gives the interval.

use corewise_model::answer::{Capacity, Interval, LimitedBy};
use corewise_model::compare::CompareDoubt;
use corewise_model::deployment::Deployment;
use corewise_model::doubt::Caveat;
use corewise_model::trial::{Outcome, Purpose, Trial};
use corewise_model::tune::Yardstick;
use corewise_model::units::{Share, Span};
use corewise_stats::paired::Mean;

use super::reading::{Bound, Reading, step};
use super::rig::Rig;
use super::script::{Script, Stop};
use crate::doubts_of;

/// Trials are of such a length that about so many rounds fit.
const WANTED_ROUNDS: f64 = 10.0;
/// A reading takes about as long as so many trials.
const READING: f64 = 3.7;
/// Longer trials would put the two of a pair too far apart.
const LONGEST_TRIAL: f64 = 10.0;
/// Latency is compared at this share of the lowest capacity in the first round.
const STEADY: f64 = 0.7;
/// The share of a step by which interpolating across it can err the same way in every round.
const INTERPOLATION: f64 = 0.2;
/// An undecided ratio whose interval reaches further than this gets a doubt.
const WIDE: f64 = 0.05;
const MOST_NAMED: usize = 2;

pub struct Rounds {
    pub rig: Rig,
    /// The first is the one that the others are compared with.
    pub subjects: Vec<Subject>,
    pub yardstick: Yardstick,
    /// Whether each round but the first also has all subjects under one load.
    compares_latency: bool,
    /// The rounds that all subjects have been through.
    pub count: usize,
}

pub struct Subject {
    pub deployment: Deployment,
    pub readings: Vec<Reading>,
    /// Its trials under the common load.
    pub steady: Vec<usize>,
}

/// The length of trials that suits rounds of so many readings within so many seconds.
pub fn trial_seconds(seconds: f64, readings: f64) -> f64 {
    (seconds / (WANTED_ROUNDS * READING * readings)).min(LONGEST_TRIAL)
}

/// The seconds that so many readings of one subject take. The first has no earlier one to begin near.
pub fn cost_of_first(rig: &Rig, rounds: usize) -> f64 {
    rounds as f64 * rig.cost_of_reading() + rig.cost_of_paced()
}

/// Plays `least` rounds, and more while they fit. Only the clock ends them: stopping once the result looks clear would
/// find differences where there are none.
pub fn repeat(
    script: &mut Script,
    (least, until): (usize, f64),
    mut round: impl FnMut(&mut Script) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let (mut played, mut last) = (0, 0.0);
    while played < least || (last > 0.0 && script.spent + last <= until) {
        let began = script.spent;
        round(script)?;
        (played, last) = (played + 1, script.spent - began);
    }
    Ok(())
}

impl Rounds {
    pub fn new(rig: Rig, yardstick: Yardstick, deployments: impl IntoIterator<Item = Deployment>) -> Self {
        let subject = |deployment| Subject { deployment, readings: Vec::new(), steady: Vec::new() };
        let subjects = deployments.into_iter().map(subject).collect();
        Self { rig, subjects, yardstick, compares_latency: false, count: 0 }
    }

    pub fn with_latency(self) -> Self {
        Self { compares_latency: true, ..self }
    }

    /// Plays what is left of the present round. The first subject goes in the middle, to be near all the others.
    pub fn play(&mut self, script: &mut Script) -> Result<(), Stop> {
        let mut order: Vec<_> = (0..self.subjects.len()).collect();
        order[..self.subjects.len().div_ceil(2)].rotate_left(1);
        if self.count % 2 == 1 {
            order.reverse();
        }
        let (step, steady) = (self.step(), self.steady_level());
        for index in order {
            let Subject { deployment, readings, steady: at_steady } = &mut self.subjects[index];
            if readings.len() > self.count {
                continue;
            }
            readings.push(match self.yardstick {
                Yardstick::Capacity => Reading::take(script, &self.rig, deployment, Purpose::Pair, (readings, step))?,
                Yardstick::Throughput => Reading::of_burst(script, &self.rig, deployment, Purpose::Screen)?,
            });
            at_steady
                .extend(steady.map(|level| self.rig.paced(script, deployment, Purpose::Steady, level)).transpose()?);
        }
        self.count += 1;
        Ok(())
    }

    fn step(&self) -> f64 {
        step(self.subjects.iter().flat_map(|subject| self.readings(subject)))
    }

    fn interval(&self, mean: Mean) -> Interval {
        let bias = if self.yardstick == Yardstick::Capacity { INTERPOLATION * self.step() } else { 0.0 };
        exponential(Mean { reach: mean.reach.hypot(bias), ..mean })
    }

    fn steady_level(&self) -> Option<f64> {
        let first = self.subjects.iter().filter_map(|subject| subject.readings.first());
        let lowest = first.map(|reading| STEADY * reading.level).reduce(f64::min);
        lowest.filter(|_| self.compares_latency && self.count > 0)
    }

    pub fn find(&self, deployment: &Deployment) -> Option<&Subject> {
        self.subjects.iter().find(|subject| subject.deployment == *deployment)
    }

    fn readings<'a>(&self, subject: &'a Subject) -> &'a [Reading] {
        &subject.readings[..self.count]
    }

    /// A stray reading that is only a bound is taken at its value. A third of them make the whole a bound.
    pub fn bound(&self, subject: &Subject) -> Bound {
        let usual = |bound: &Bound| {
            3 * self.readings(subject).iter().filter(|reading| reading.bound == *bound).count() >= self.count.max(1)
        };
        let bounds = [Bound::AtMost, Bound::AtLeast(LimitedBy::Generator), Bound::AtLeast(LimitedBy::MaxRate)];
        bounds.into_iter().find(usual).unwrap_or(Bound::Exact)
    }

    /// None if no load meets the objective, or before the second round.
    pub fn capacity(&self, subject: &Subject) -> Option<Capacity> {
        let logs: Vec<_> = self.readings(subject).iter().map(|reading| reading.level.ln()).collect();
        let (interval, unit) = (self.interval(Mean::of(&logs)?), self.rig.search.scale.unit);
        let capacity = match self.bound(subject) {
            Bound::Exact => {
                let low = interval.low / (1.0 + self.rig.unfilled_queue(interval.level()));
                Capacity::new(Interval { low, ..interval }, unit, LimitedBy::Server)
            }
            Bound::AtLeast(limited_by) => {
                Capacity::new(Interval { estimate: None, high: None, ..interval }, unit, limited_by)
            }
            Bound::AtMost => return None,
        };
        let sum = |term: fn(&Reading) -> f64| self.readings(subject).iter().map(term).sum::<f64>();
        let rate = capacity.interval.level() * sum(|reading| reading.rate) / sum(|reading| reading.level);
        Some(capacity.with_traffic(Some(rate), self.rig.search.scale.think_time))
    }

    /// None before the second round. An end that a mere bound leaves open is zero or none.
    pub fn ratio(&self, subject: &Subject, base: &Subject) -> Option<Interval> {
        let pairs = self.readings(subject).iter().zip(self.readings(base));
        let logs: Vec<_> = pairs.map(|(over, under)| (over.level / under.level).ln()).collect();
        let Interval { estimate, low, high } = self.interval(Mean::of_alternating(&logs)?);
        if std::ptr::eq(subject, base) {
            return Some(Interval::exactly(1.0));
        }
        let (over, under) = (self.bound(subject), self.bound(base));
        let has_low = over != Bound::AtMost && !matches!(under, Bound::AtLeast(_));
        let has_high = under != Bound::AtMost && !matches!(over, Bound::AtLeast(_));
        Some(Interval {
            estimate: estimate.filter(|_| has_low && has_high),
            low: if has_low { low } else { 0.0 },
            high: high.filter(|_| has_high),
        })
    }

    /// The ratio of the throughputs in the bursts that the readings began with.
    pub fn throughput_ratio(&self, subject: &Subject, base: &Subject) -> Option<f64> {
        let pairs = self.readings(subject).iter().zip(self.readings(base));
        let logs: Vec<_> = pairs.map(|(over, under)| (over.throughput / under.throughput).ln()).collect();
        Mean::of_alternating(&logs).map(|mean| mean.value.exp())
    }

    /// The doubts of the first subjects, each after the name of its own. One that they all have is given once, unless
    /// it is a crash.
    pub fn doubts(&self, names: &[String], trials: &[Trial]) -> Vec<Caveat> {
        let each = names.iter().zip(&self.subjects).map(|(name, subject)| (name, self.doubts_of(subject, trials)));
        let each: Vec<_> = each.collect();
        let is_common = |doubt: &Caveat| {
            let is_same = |other: &Caveat| (&other.code, &other.subject) == (&doubt.code, &doubt.subject);
            doubt.code != "server_crashed" && each.iter().all(|(_, others)| others.iter().any(is_same))
        };
        let named = |name, doubt: &Caveat| if is_common(doubt) { doubt.clone() } else { doubt.clone().within(name) };
        each.iter().flat_map(|(name, doubts)| doubts.iter().map(move |doubt| named(name, doubt))).collect()
    }

    /// Those about one subject's readings: crashes, and what half of their trials have in common.
    fn doubts_of(&self, subject: &Subject, trials: &[Trial]) -> Vec<Caveat> {
        let own = self.readings(subject).iter().flat_map(|reading| &trials[reading.trials.clone()]);
        let slos = std::slice::from_ref(&self.rig.slo);
        let raised: Vec<_> = own.map(|trial| (trial, doubts_of(trial, slos))).collect();
        let counts = |(trial, caveat): &(&Trial, &Caveat)| {
            let sharing = raised.iter().filter(|(_, caveats)| caveats.iter().any(|other| other.code == caveat.code));
            matches!(trial.outcome, Outcome::Crashed(_))
                || (caveat.code != "queue_grew" && 2 * sharing.count() >= raised.len())
        };
        let all = raised.iter().flat_map(|(trial, caveats)| caveats.iter().map(move |caveat| (*trial, caveat)));
        all.filter(counts).map(|(_, caveat)| caveat.clone()).collect()
    }
}

/// For each limit that is not the server's, a doubt that names those of the deployments that met it.
pub fn capped(bounds: &[(String, Bound)]) -> Vec<Caveat> {
    let doubt = |by| {
        let names = bounds.iter().filter(|(_, bound)| *bound == Bound::AtLeast(by)).map(|(name, _)| name.as_str());
        let name = match Vec::from_iter(names) {
            names if names.is_empty() => return None,
            names if names.len() == bounds.len() => "every deployment".to_owned(),
            names if names.len() > MOST_NAMED => format!("{} of the {} deployments", names.len(), bounds.len()),
            names => names.join(" and for "),
        };
        Some(CompareDoubt::Capped { name, by }.into())
    };
    [LimitedBy::Generator, LimitedBy::MaxRate].into_iter().filter_map(doubt).collect()
}

pub fn exponential(Mean { value, reach }: Mean) -> Interval {
    Interval { estimate: Some(value), low: value - reach, high: Some(value + reach) }.map(f64::exp)
}

/// For a ratio that was not told from `par`, in a run of so many seconds.
pub fn wide(ratio: Interval, par: f64, seconds: f64) -> Option<Caveat> {
    let (estimate, high) = ratio.estimate.zip(ratio.high).filter(|&(_, high)| (ratio.low..=high).contains(&par))?;
    let reach = high / estimate - 1.0;
    // An interval narrows with the root of the time spent. A very wide one says too little to extrapolate far from.
    let half_minutes = (seconds * (reach / WIDE).powi(2).clamp(2.0, 16.0) / 30.0).ceil();
    let doubt = CompareDoubt::WideRatio { reach: Share(reach), budget_needed: *Span::from_secs(30.0 * half_minutes) };
    (reach > WIDE).then(|| doubt.into())
}
