//! The ratios of throughput and of CPU time per request, from the rounds of closed loops.

use std::collections::BTreeMap;

use corewise_model::measurement::Measurement;
use corewise_model::results::Interval;
use corewise_model::trial::Trial;
use corewise_model::trial::TrialPurpose::{Pair, Saturate, Steady};
use corewise_stats::paired::{mean, ratio_of_sums};

use super::{Paired, is_closed_loop};
use crate::estimate::resample::Resampled;
use crate::estimate::sample::is_server_limited;

/// Sums are cheap to resample. More resamples make the ends of the interval steadier.
const RESAMPLES: usize = 1000;
/// One mean rate or latency is clearly over another if their ratio is at least this.
const MIN_CLEAR_RATIO: f64 = 1.2;

impl<'a> Paired<'a> {
    fn saturated(&self) -> [Vec<(&'a Measurement, usize)>; 2] {
        self.of_kind(is_closed_loop)
    }

    /// Each side's saturated throughput, and their ratio. It has an open end if the generator or `--max-rate` held a side.
    /// None if the loops left a server idle, as they do if responses mostly wait for something else.
    pub fn throughput(&self) -> Option<([f64; 2], Interval)> {
        let (each, ratio) = self.quotients(|measured, work| Some((work, measured.duration.as_secs_f64())))?;
        let is_exact = |side: Vec<(&Measurement, usize)>| {
            3 * side.iter().filter(|it| !is_server_limited(it.0)).count() < side.len()
        };
        let [has_low, has_high] = self.saturated().map(is_exact);
        let (estimate, low) = (ratio.estimate.filter(|_| has_low && has_high), if has_low { ratio.low } else { 0.0 });
        let was_idle = has_low && has_high && (self.left_idle(0) || self.left_idle(1));
        (!was_idle).then(|| (each, Interval { estimate, low, high: ratio.high.filter(|_| has_high) }))
    }

    /// Whether a side's closed loops never filled its CPUs, and either formed no queue or completed less than its open loads.
    fn left_idle(&self, side: usize) -> bool {
        let own = |purpose| self.sides[side].iter().map(|it| it.0).filter(move |trial| trial.spec.purpose == purpose);
        let measured = |purpose| own(purpose).filter_map(Trial::measurement);
        let rate = |purpose| mean(measured(purpose).map(|it| it.achieved().0));
        let latency =
            |purpose| mean(measured(purpose).filter_map(|it| Some(it.lag_corrected(None).ok.mean()?.as_secs_f64())));
        !own(Saturate).any(Trial::is_server_full)
            && (latency(Saturate) < MIN_CLEAR_RATIO * latency(Steady) || rate(Pair) > MIN_CLEAR_RATIO * rate(Saturate))
    }

    /// Each side's CPU time for a request when saturated, in seconds, and their ratio.
    pub fn cpu(&self) -> Option<([f64; 2], Interval)> {
        self.quotients(|measured, work| Some((measured.cpu_per_request()? * measured.completed as f64, work)))
    }

    /// For each side, the sum of the first terms of its saturated trials over the sum of the second; and their ratio.
    /// `terms` also gets a trial's [work](super::mix::ClassCosts::work).
    fn quotients(&self, terms: fn(&Measurement, f64) -> Option<(f64, f64)>) -> Option<([f64; 2], Interval)> {
        let sides = self.saturated().map(|side| {
            Vec::from_iter(side.into_iter().filter_map(|(it, block)| Some((terms(it, self.costs.work(it))?, block))))
        });
        // Blocks count alike, since the luck of a start does not shrink with its length.
        let mut sizes = BTreeMap::<usize, f64>::new();
        sides[0].iter().for_each(|&((_, size), block)| *sizes.entry(block).or_default() += size);
        let each = Resampled::with(RESAMPLES, sizes.len(), |draw| {
            let weights = sizes.iter().zip(&draw.weights).map(|((block, size), weight)| (block, weight / size));
            let weights = BTreeMap::from_iter(weights.filter(|(_, weight)| weight.is_finite()));
            let weighted =
                |&((over, under), block): &((f64, f64), usize)| weights.get(&block).map(|it| (it * over, it * under));
            sides.each_ref().map(|side| ratio_of_sums(side.iter().filter_map(weighted)).unwrap_or_default())
        });
        each.point
            .iter()
            .all(|figure| figure.is_normal())
            .then(|| (each.point, self.interval(&each.map(|[base, other]| other / base), 0.0)))
    }
}
