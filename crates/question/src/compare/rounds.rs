//! Deployments measured in alternation, round after round, and the ratios between them.
//!
//! Every other round runs in reverse order. A ratio uses only readings of the same round, so drift that outlasts a
//! round cancels. What remains shows in the variation between rounds, which gives the confidence interval.

use corewise_model::deployment::Deployment;
use corewise_model::doubts::{Doubt, DoubtCode};
use corewise_model::results::tune::EffectMetric;
use corewise_model::results::{Capacity, Interval, LimitedBy};
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose};
use corewise_model::units::{Share, Span};
use corewise_stats::paired::MeanEstimate;

use super::driver::{Driver, Stop, Unusable};
use super::reading::{Bound, CapacityReading, step};
use super::runner::TrialRunner;
use crate::doubts_of;

/// Trial lengths are chosen so that about this many rounds fit.
const TARGET_ROUNDS: f64 = 10.0;
/// A reading takes about as long as this many trials.
const READING_COST: f64 = 3.7;
/// Longer trials would put the two readings of a pair too far apart in time.
const MAX_TRIAL_SECONDS: f64 = 10.0;
/// Latency is compared at this share of the lowest capacity in the first round.
const COMMON_LOAD_SHARE: f64 = 0.7;
/// The systematic error of interpolating across a grid step, as a share of the step.
const INTERPOLATION_BIAS: f64 = 0.2;
/// An undecided ratio with a larger relative half-width gets a doubt.
const MAX_HALF_WIDTH: f64 = 0.05;
/// A doubt lists at most this many deployments by name.
const MAX_NAMES: usize = 2;

pub struct Rounds {
    pub runner: TrialRunner,
    /// The first is the baseline that the others are compared with.
    pub variants: Vec<Variant>,
    pub metric: EffectMetric,
    /// Whether each round after the first also runs all variants under one common load.
    pub compares_latency: bool,
    /// The number of rounds that all variants have completed.
    pub count: usize,
}

/// One deployment in the rounds.
pub struct Variant {
    pub deployment: Deployment,
    pub readings: Vec<CapacityReading>,
    /// The indexes of its trials under the common load.
    pub steady: Vec<usize>,
}

/// The trial length that suits a budget of `seconds`, with `readings` readings in each round.
pub fn trial_seconds(seconds: f64, readings: f64) -> f64 {
    (seconds / (TARGET_ROUNDS * READING_COST * readings)).min(MAX_TRIAL_SECONDS)
}

/// The seconds that one variant's readings take in the first `rounds` rounds. The first needs an extra trial, having no
/// earlier reading to start from.
pub fn cost_of_first(runner: &TrialRunner, rounds: usize) -> f64 {
    rounds as f64 * runner.cost_of_reading() + runner.cost_of_paced()
}

/// Runs `least` rounds, and more while they fit before `until`. Only the clock ends them: stopping once the result
/// looks clear would find differences where there are none.
pub fn repeat(
    driver: &mut Driver,
    (least, until): (usize, f64),
    mut round: impl FnMut(&mut Driver) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let (mut completed, mut last) = (0, 0.0);
    while completed < least || (last > 0.0 && driver.spent + last <= until) {
        let began = driver.spent;
        round(driver)?;
        (completed, last) = (completed + 1, driver.spent - began);
    }
    Ok(())
}

impl Rounds {
    pub fn new(runner: TrialRunner, metric: EffectMetric, deployments: impl IntoIterator<Item = Deployment>) -> Self {
        let variant = |deployment| Variant { deployment, readings: Vec::new(), steady: Vec::new() };
        let variants = deployments.into_iter().map(variant).collect();
        Self { runner, variants, metric, compares_latency: false, count: 0 }
    }

    /// Runs the rest of the current round. The baseline goes in the middle, to be near all the others in time.
    pub fn run_round(&mut self, driver: &mut Driver) -> Result<(), Stop> {
        let mut order: Vec<_> = (0..self.variants.len()).collect();
        order[..self.variants.len().div_ceil(2)].rotate_left(1);
        if self.count % 2 == 1 {
            order.reverse();
        }
        let (step, steady_level) = (self.step(), self.steady_level());
        for index in order {
            let Variant { deployment, readings, steady } = &mut self.variants[index];
            if readings.len() > self.count {
                continue;
            }
            readings.push(match self.metric {
                EffectMetric::Capacity => {
                    CapacityReading::take(driver, &self.runner, deployment, TrialPurpose::Pair, (readings, step))?
                }
                EffectMetric::Throughput => {
                    CapacityReading::of_burst(driver, &self.runner, deployment, TrialPurpose::Screen)?
                }
            });
            if let Some(level) = steady_level {
                steady.push(self.runner.paced(driver, deployment, TrialPurpose::Steady, level)?);
            }
        }
        self.count += 1;
        Ok(())
    }

    /// Like [`Self::run_round`], but drops any unusable deployment except the baseline, and adds it to `skipped`.
    pub fn run_round_skipping(&mut self, driver: &mut Driver, skipped: &mut Vec<Unusable>) -> Result<(), Stop> {
        loop {
            match self.run_round(driver) {
                Err(Stop::Unusable(unusable)) if unusable.deployment != self.variants[0].deployment => {
                    self.variants.retain(|variant| variant.deployment != unusable.deployment);
                    skipped.push(*unusable);
                }
                other => return other,
            }
        }
    }

    fn step(&self) -> f64 {
        step(self.variants.iter().flat_map(|variant| self.readings(variant)))
    }

    fn interval(&self, mean: MeanEstimate) -> Interval {
        let bias = if self.metric == EffectMetric::Capacity { INTERPOLATION_BIAS * self.step() } else { 0.0 };
        exponential(MeanEstimate { half_width: mean.half_width.hypot(bias), ..mean })
    }

    fn steady_level(&self) -> Option<f64> {
        let first = self.variants.iter().filter_map(|variant| variant.readings.first());
        let lowest = first.map(|reading| COMMON_LOAD_SHARE * reading.level).reduce(f64::min);
        lowest.filter(|_| self.compares_latency && self.count > 0)
    }

    pub fn find(&self, deployment: &Deployment) -> Option<&Variant> {
        self.variants.iter().find(|variant| variant.deployment == *deployment)
    }

    fn readings<'a>(&self, variant: &'a Variant) -> &'a [CapacityReading] {
        &variant.readings[..self.count]
    }

    /// A variant's capacity is only a bound if a third of its readings are. Stray bounds are taken at their value.
    pub fn bound(&self, variant: &Variant) -> Bound {
        let usual = |bound: &Bound| {
            3 * self.readings(variant).iter().filter(|reading| reading.bound == *bound).count() >= self.count.max(1)
        };
        let bounds = [Bound::AtMost, Bound::AtLeast(LimitedBy::Generator), Bound::AtLeast(LimitedBy::MaxRate)];
        bounds.into_iter().find(usual).unwrap_or(Bound::Exact)
    }

    /// None if no load meets the SLO, or before the second round.
    pub fn capacity(&self, variant: &Variant) -> Option<Capacity> {
        let logs: Vec<_> = self.readings(variant).iter().map(|reading| reading.level.ln()).collect();
        let (interval, unit) = (self.interval(MeanEstimate::of(&logs)?), self.runner.search.scale.unit);
        let capacity = match self.bound(variant) {
            Bound::Exact => {
                let low = interval.low / (1.0 + self.runner.unfilled_queue(interval.estimate_or_low()));
                Capacity::new(Interval { low, ..interval }, unit, LimitedBy::Server)
            }
            Bound::AtLeast(limited_by) => {
                Capacity::new(Interval { estimate: None, high: None, ..interval }, unit, limited_by)
            }
            Bound::AtMost => return None,
        };
        let sum = |term: fn(&CapacityReading) -> f64| self.readings(variant).iter().map(term).sum::<f64>();
        let rate = capacity.interval.estimate_or_low() * sum(|reading| reading.rate) / sum(|reading| reading.level);
        Some(capacity.with_traffic(Some(rate), self.runner.search.scale.think_time))
    }

    /// The ratio of two capacities, or none before the second round. If a capacity is only a bound, the open end is
    /// zero or none.
    pub fn ratio(&self, variant: &Variant, base: &Variant) -> Option<Interval> {
        let pairs = self.readings(variant).iter().zip(self.readings(base));
        let logs: Vec<_> = pairs.map(|(over, under)| (over.level / under.level).ln()).collect();
        let Interval { estimate, low, high } = self.interval(MeanEstimate::of_alternating(&logs)?);
        if std::ptr::eq(variant, base) {
            return Some(Interval::exactly(1.0));
        }
        let (over, under) = (self.bound(variant), self.bound(base));
        let has_low = over != Bound::AtMost && !matches!(under, Bound::AtLeast(_));
        let has_high = under != Bound::AtMost && !matches!(over, Bound::AtLeast(_));
        Some(Interval {
            estimate: estimate.filter(|_| has_low && has_high),
            low: if has_low { low } else { 0.0 },
            high: high.filter(|_| has_high),
        })
    }

    /// The ratio of the throughputs in the bursts that the readings began with.
    pub fn throughput_ratio(&self, variant: &Variant, base: &Variant) -> Option<f64> {
        let pairs = self.readings(variant).iter().zip(self.readings(base));
        let logs: Vec<_> = pairs.map(|(over, under)| (over.throughput / under.throughput).ln()).collect();
        MeanEstimate::of_alternating(&logs).map(|mean| mean.value.exp())
    }

    /// The doubts about the first `names.len()` variants, each prefixed with its name. A doubt that all share has no
    /// prefix, unless it is a crash.
    pub fn doubts(&self, names: &[String], trials: &[Trial]) -> Vec<Doubt> {
        let each = names.iter().zip(&self.variants).map(|(name, variant)| (name, self.doubts_of(variant, trials)));
        let each: Vec<_> = each.collect();
        let is_common = |doubt: &Doubt| {
            let is_same = |other: &Doubt| (&other.code, &other.subject) == (&doubt.code, &doubt.subject);
            doubt.code != DoubtCode::SERVER_CRASHED && each.iter().all(|(_, others)| others.iter().any(is_same))
        };
        let named = |name, doubt: &Doubt| if is_common(doubt) { doubt.clone() } else { doubt.clone().within(name) };
        each.iter().flat_map(|(name, doubts)| doubts.iter().map(move |doubt| named(name, doubt))).collect()
    }

    /// The doubts about one variant's readings: crashes, and those that half of their trials share.
    fn doubts_of(&self, variant: &Variant, trials: &[Trial]) -> Vec<Doubt> {
        let own = self.readings(variant).iter().flat_map(|reading| &trials[reading.trials.clone()]);
        let slos = std::slice::from_ref(&self.runner.slo);
        let raised: Vec<_> = own.map(|trial| (trial, doubts_of(trial, slos))).collect();
        let counts = |(trial, doubt): &(&Trial, &Doubt)| {
            let sharing = raised.iter().filter(|(_, doubts)| doubts.iter().any(|other| other.code == doubt.code));
            matches!(trial.outcome, TrialOutcome::Crashed(_))
                || (doubt.code != DoubtCode::QUEUE_GREW && 2 * sharing.count() >= raised.len())
        };
        let all = raised.iter().flat_map(|(trial, doubts)| doubts.iter().map(move |doubt| (*trial, doubt)));
        all.filter(counts).map(|(_, doubt)| doubt.clone()).collect()
    }
}

/// For the generator and for `--max-rate`, a doubt that names the deployments whose capacity it capped.
pub fn capped(bounds: &[(String, Bound)]) -> Vec<Doubt> {
    let doubt = |by| {
        let names = bounds.iter().filter(|(_, bound)| *bound == Bound::AtLeast(by)).map(|(name, _)| name.as_str());
        let name = match Vec::from_iter(names) {
            names if names.is_empty() => return None,
            names if names.len() == bounds.len() => "every deployment".to_owned(),
            names if names.len() > MAX_NAMES => format!("{} of the {} deployments", names.len(), bounds.len()),
            names => names.join(" and for "),
        };
        let raise = if by == LimitedBy::MaxRate { Doubt::capped_by_max_rate } else { Doubt::capped_by_generator };
        Some(raise(&name))
    };
    [LimitedBy::Generator, LimitedBy::MaxRate].into_iter().filter_map(doubt).collect()
}

/// Converts a mean of logs to an interval on the original scale.
pub fn exponential(MeanEstimate { value, half_width }: MeanEstimate) -> Interval {
    Interval { estimate: Some(value), low: value - half_width, high: Some(value + half_width) }.map(f64::exp)
}

/// Doubts a ratio whose wide interval includes `threshold`, after a run of `seconds`.
pub fn wide(ratio: Interval, threshold: f64, seconds: f64) -> Option<Doubt> {
    let (estimate, high) =
        ratio.estimate.zip(ratio.high).filter(|&(_, high)| (ratio.low..=high).contains(&threshold))?;
    let half_width = high / estimate - 1.0;
    // An interval narrows with the square root of the time spent, but a very wide one extrapolates badly.
    let half_minutes = (seconds * (half_width / MAX_HALF_WIDTH).powi(2).clamp(2.0, 16.0) / 30.0).ceil();
    let doubt = Doubt::wide_ratio(Share(half_width), *Span::from_secs(30.0 * half_minutes));
    (half_width > MAX_HALF_WIDTH).then_some(doubt)
}
