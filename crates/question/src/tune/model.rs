//! What the search's trials say of every deployment, those that have had none included.
//!
//! The log of a throughput is a sum: of an effect for each value, one for each two values together, one for the very
//! deployment, and one for the block of a few neighbouring trials, which takes up the drift. A capacity has these and
//! further effects, for what a setting does to latency alone. So each trial bears on every knob.

use std::collections::BTreeMap;

use corewise_model::tune::Yardstick;
use corewise_stats::additive::{Additive, Fit};

use super::space::{Case, Point};

// Each counts as so many trials that found no such effect.
const VALUE: f64 = 0.1;
/// Times the number of couples of knobs, so that all of them together are thought to make the same difference.
const TWO_VALUES: f64 = 5.0;
const DEPLOYMENT: f64 = 12.0;
const VALUE_ON_LATENCY: f64 = 8.0;
const DEPLOYMENT_ON_LATENCY: f64 = 25.0;
const DRIFT: f64 = 0.01;

const BLOCK: usize = 5;
/// It counts as two trials, which matters where the effects can fit the few that there are.
const USUAL_NOISE: f64 = 0.05;
/// A favoured value is left for one that seems better by so many standard errors.
const EVIDENCE: f64 = 1.5;

pub struct Model {
    additive: Additive,
    fit: Fit,
    sizes: Vec<usize>,
    /// Where the effects of each knob's values begin: on throughput, and on latency.
    values: Vec<[usize; 2]>,
    /// Two knobs, and where the effects of their values together begin.
    couples: Vec<(usize, usize, usize)>,
    /// The two effects of each deployment that has had a trial.
    own: BTreeMap<Point, [usize; 2]>,
    /// Its effect, and the trials in it so far.
    block: Option<(usize, usize)>,
    /// Each trial's deployment, block and log.
    seen: Vec<(Point, usize, f64)>,
    /// The trials, less one for each block.
    freedom: usize,
}

impl Model {
    pub fn new(case: &Case) -> Self {
        let (mut additive, sizes) =
            (Additive::default(), Vec::from_iter(case.knobs.iter().map(|knob| knob.values.len())));
        let values =
            sizes.iter().map(|&size| [VALUE, VALUE_ON_LATENCY].map(|penalty| additive.add_effects(size, penalty)));
        let values = values.collect();
        let penalty = TWO_VALUES * (sizes.len() * sizes.len().saturating_sub(1) / 2) as f64;
        let both = (0..sizes.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let couples =
            both.map(|(first, second)| (first, second, additive.add_effects(sizes[first] * sizes[second], penalty)));
        let couples = couples.collect();
        Self {
            fit: additive.fit(),
            additive,
            sizes,
            values,
            couples,
            own: BTreeMap::new(),
            block: None,
            seen: Vec::new(),
            freedom: 0,
        }
    }

    /// `log` is best near zero.
    pub fn observe(&mut self, point: &Point, yardstick: Yardstick, log: f64) {
        // A block of nothing but new values would take their effects for drift.
        let stays = self.has_new_value(point);
        if !self.own.contains_key(point) {
            let own = [DEPLOYMENT, DEPLOYMENT_ON_LATENCY].map(|penalty| self.additive.add_effects(1, penalty));
            self.own.insert(point.clone(), own);
        }
        let (block, trials) = match self.block {
            Some((block, trials)) if trials < BLOCK || stays => (block, trials + 1),
            _ => (self.additive.add_effects(1, DRIFT), 1),
        };
        (self.block, self.freedom) = (Some((block, trials)), self.freedom + usize::from(trials > 1));
        self.seen.push((point.clone(), block, log));
        self.additive.observe(self.effects(point, yardstick).chain([block]).collect(), log);
    }

    /// Takes in what has been observed. What follows may be of another kind, so it begins a new block.
    pub fn refit(&mut self) {
        (self.fit, self.block) = (self.additive.fit(), None);
        for _ in 0..2 {
            self.fit = self.additive.loosened(&self.fit, self.noise()).fit();
        }
    }

    pub fn tried(&self) -> impl ExactSizeIterator<Item = &Point> {
        self.own.keys()
    }

    pub fn has_new_value(&self, point: &Point) -> bool {
        (0..point.len()).any(|knob| self.tried().all(|tried| tried[knob] != point[knob]))
    }

    /// The deployments whose own trials went best, whatever those like them did. One whose values pay only together is
    /// among them long before the effects show it.
    pub fn proven(&self) -> Vec<Point> {
        let mut sums: BTreeMap<&Point, (f64, f64)> = BTreeMap::new();
        for (point, block, log) in &self.seen {
            let (sum, count) = sums.entry(point).or_default();
            (*sum, *count) = (*sum + log - self.fit.effects.get(*block).unwrap_or(&0.0), *count + 1.0);
        }
        let mut means: Vec<_> = sums.into_iter().map(|(point, (sum, count))| (sum / count, point)).collect();
        means.sort_by(|one, other| other.0.total_cmp(&one.0));
        means.into_iter().map(|(_, point)| point.clone()).collect()
    }

    fn effects(&self, point: &Point, yardstick: Yardstick) -> impl Iterator<Item = usize> {
        let kinds = if yardstick == Yardstick::Capacity { 2 } else { 1 };
        let values = self.values.iter().zip(point);
        let values = values.flat_map(move |(starts, value)| starts[..kinds].iter().map(move |start| start + value));
        let couples =
            self.couples.iter().map(|&(one, other, start)| start + point[one] * self.sizes[other] + point[other]);
        values.chain(couples).chain(self.own.get(point).map_or(&[][..], |own| &own[..kinds]).iter().copied())
    }

    /// The log of its capacity, but for a constant.
    pub fn estimate(&self, point: &Point) -> f64 {
        self.effects(point, Yardstick::Capacity).filter_map(|effect| self.fit.effects.get(effect)).sum()
    }

    /// The estimate, with a head start for each favoured value. Noise would otherwise change settings that do nothing
    /// here, and some of those do harm under a load that the search has not tried.
    pub fn merit(&self, point: &Point, favoured: &[Option<usize>]) -> f64 {
        let kept =
            self.sizes.iter().zip(point).zip(favoured).filter(|((_, value), favoured)| **favoured == Some(**value));
        let error = |size: usize| (self.noise() * 2.0 * size as f64 / self.freedom.max(1) as f64).sqrt();
        self.estimate(point) + kept.map(|((&size, _), _)| EVIDENCE * error(size)).sum::<f64>()
    }

    /// The standard error of the difference between two estimates.
    pub fn error(&self, one: &Point, other: &Point, yardstick: Yardstick) -> f64 {
        let untried = [one, other].iter().filter(|point| !self.own.contains_key(**point)).count();
        let [added, subtracted] = [one, other].map(|point| Vec::from_iter(self.effects(point, yardstick)));
        (self.noise() * (self.additive.variance(&added, &subtracted) + untried as f64 / DEPLOYMENT)).sqrt()
    }

    /// The variance of one trial.
    fn noise(&self) -> f64 {
        let left = self.freedom.saturating_sub(self.sizes.iter().map(|size| size - 1).sum());
        (self.fit.squares + 2.0 * USUAL_NOISE * USUAL_NOISE) / (left as f64 + 2.0)
    }
}
