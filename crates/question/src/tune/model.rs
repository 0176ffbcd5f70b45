//! A regression model that predicts every deployment's capacity from the search's trials, untried deployments included.
//!
//! The log of a capacity is a sum of effects: one for each value, one for each pair of values, one for the deployment
//! itself, and one for each replicate, which absorbs the machine's speed at that time. So each reading informs every knob.

use std::collections::BTreeMap;

use corewise_stats::additive::{AdditiveFit, AdditiveModel};

use super::space::{Case, Combination};

// Ridge penalties. Each counts as this many trials that found no such effect.
const VALUE_PENALTY: f64 = 0.1;
/// Multiplied by the number of pairs of knobs, so that all interactions together have the same prior size.
const INTERACTION_PENALTY: f64 = 5.0;
const DEPLOYMENT_PENALTY: f64 = 12.0;
const DRIFT_PENALTY: f64 = 0.01;

/// The prior noise of a trial. It counts as two trials, which matters when the effects can fit a few trials exactly.
const PRIOR_NOISE: f64 = 0.05;
/// A preferred value is given up for one that seems better by this many standard errors.
const PREFERENCE_BONUS: f64 = 1.5;

pub struct EffectModel {
    additive: AdditiveModel,
    fit: AdditiveFit,
    sizes: Vec<usize>,
    /// Where the effects of each knob's values begin.
    values: Vec<usize>,
    /// Two knobs, and where the effects of their interaction begin.
    interactions: Vec<(usize, usize, usize)>,
    /// Each deployment that has had a trial.
    own: BTreeMap<Combination, Tried>,
    /// The number of trials, less one for each block.
    degrees_of_freedom: usize,
}

struct Tried {
    /// The index of the deployment's own effect.
    effect: usize,
    readings: usize,
}

impl EffectModel {
    pub fn new(case: &Case) -> Self {
        let (mut additive, sizes) =
            (AdditiveModel::default(), Vec::from_iter(case.knobs.iter().map(|knob| knob.values.len())));
        let values = sizes.iter().map(|&size| additive.add_effects(size, VALUE_PENALTY)).collect();
        let penalty = INTERACTION_PENALTY * (sizes.len() * sizes.len().saturating_sub(1) / 2) as f64;
        let both = (0..sizes.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let interactions =
            both.map(|(first, second)| (first, second, additive.add_effects(sizes[first] * sizes[second], penalty)));
        let interactions = interactions.collect();
        Self { fit: additive.fit(), additive, sizes, values, interactions, own: BTreeMap::new(), degrees_of_freedom: 0 }
    }

    /// Adds the readings of one replicate, each the log of a capacity relative to a typical one.
    pub fn observe(&mut self, readings: &[(Combination, f64)]) {
        let block = self.additive.add_effects(1, DRIFT_PENALTY);
        self.degrees_of_freedom += readings.len().saturating_sub(1);
        for (combo, log) in readings {
            let first = || Tried { effect: self.additive.add_effects(1, DEPLOYMENT_PENALTY), readings: 0 };
            self.own.entry(combo.clone()).or_insert_with(first).readings += 1;
            self.additive.observe(self.effects(combo).chain([block]).collect(), *log);
        }
    }

    pub fn readings_of(&self, combo: &Combination) -> usize {
        self.own.get(combo).map_or(0, |tried| tried.readings)
    }

    /// Fits the model to the readings so far.
    pub fn refit(&mut self) {
        self.fit = self.additive.fit();
        for _ in 0..2 {
            self.fit = self.additive.loosened(&self.fit, self.noise()).fit();
        }
    }

    pub fn tried(&self) -> impl ExactSizeIterator<Item = &Combination> {
        self.own.keys()
    }

    pub fn has_new_value(&self, combo: &Combination) -> bool {
        (0..combo.len()).any(|knob| self.tried().all(|tried| tried[knob] != combo[knob]))
    }

    fn effects(&self, combo: &Combination) -> impl Iterator<Item = usize> {
        let values = self.values.iter().zip(combo).map(|(start, value)| start + value);
        let interactions =
            self.interactions.iter().map(|&(one, other, start)| start + combo[one] * self.sizes[other] + combo[other]);
        values.chain(interactions).chain(self.own.get(combo).map(|tried| tried.effect))
    }

    /// The predicted log of a combination's capacity, up to a constant.
    pub fn estimate(&self, combo: &Combination) -> f64 {
        self.effects(combo).filter_map(|effect| self.fit.effects.get(effect)).sum()
    }

    pub fn degrees_of_freedom(&self) -> usize {
        self.degrees_of_freedom.saturating_sub(self.sizes.iter().map(|size| size - 1).sum()) + 2
    }

    /// The estimate, plus a bonus for each preferred value. Noise would otherwise change settings that do nothing here,
    /// and some of those do harm under a load that the search has not tried.
    pub fn score(&self, combo: &Combination, preferred: &[Option<usize>], least_gain: f64) -> f64 {
        let kept =
            self.sizes.iter().zip(combo).zip(preferred).filter(|((_, value), preferred)| **preferred == Some(**value));
        let error = |size: usize| (self.noise() * 2.0 * size as f64 / self.degrees_of_freedom.max(1) as f64).sqrt();
        self.estimate(combo) + kept.map(|((&size, _), _)| least_gain + PREFERENCE_BONUS * error(size)).sum::<f64>()
    }

    /// The standard error of the difference between two estimates.
    pub fn error(&self, one: &Combination, other: &Combination) -> f64 {
        let untried = [one, other].iter().filter(|combo| !self.own.contains_key(**combo)).count();
        let [added, subtracted] = [one, other].map(|combo| Vec::from_iter(self.effects(combo)));
        (self.noise() * (self.additive.variance(&added, &subtracted) + untried as f64 / DEPLOYMENT_PENALTY)).sqrt()
    }

    /// The variance of one trial.
    fn noise(&self) -> f64 {
        (self.fit.squares + 2.0 * PRIOR_NOISE * PRIOR_NOISE) / self.degrees_of_freedom() as f64
    }
}
