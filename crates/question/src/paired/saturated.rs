//! The ratios of throughput and of CPU time per request, from the rounds of closed loops.

use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::Interval;

use super::Paired;
use super::mix::ClassCosts;
use crate::estimate::resample::Resampled;
use crate::estimate::sample::is_server_limited;

/// Sums are cheap to resample. More resamples make the ends of the interval steadier.
const RESAMPLES: usize = 1000;

impl<'a> Paired<'a> {
    fn saturated(&self) -> [Vec<(&'a Measurement, usize)>; 2] {
        self.of_kind(|trial| matches!(trial.spec.load, Load::Connections(_)))
    }

    pub(super) fn class_costs(&self) -> ClassCosts<'a> {
        let open = self.of_kind(|trial| trial.spec.load.is_paced()).into_iter().flatten().map(|it| it.0);
        ClassCosts::new(open, &Vec::from_iter(self.saturated().into_iter().flatten().map(|it| it.0)))
    }

    /// Each side's saturated throughput, and their ratio. It has an open end if the generator or `--max-rate` held a side.
    pub fn throughput(&self) -> Option<([f64; 2], Interval)> {
        let (each, ratio) = self.quotients(|measured, work| Some((work, measured.duration.as_secs_f64())))?;
        let is_exact = |side: Vec<(&Measurement, usize)>| {
            3 * side.iter().filter(|it| !is_server_limited(it.0)).count() < side.len()
        };
        let [has_low, has_high] = self.saturated().map(is_exact);
        let (estimate, low) = (ratio.estimate.filter(|_| has_low && has_high), if has_low { ratio.low } else { 0.0 });
        Some((each, Interval { estimate, low, high: ratio.high.filter(|_| has_high) }))
    }

    /// Each side's CPU time for a request when saturated, in seconds, and their ratio.
    pub fn cpu(&self) -> Option<([f64; 2], Interval)> {
        self.quotients(|measured, work| Some((measured.cpu_per_request()? * measured.completed as f64, work)))
    }

    /// For each side, the sum of the first terms of its saturated trials over the sum of the second; and their ratio.
    /// `terms` also gets a trial's [work](ClassCosts::work).
    fn quotients(&self, terms: fn(&Measurement, f64) -> Option<(f64, f64)>) -> Option<([f64; 2], Interval)> {
        let costs = self.class_costs();
        let sides = self.saturated().map(|side| {
            Vec::from_iter(side.into_iter().filter_map(|(it, block)| Some((terms(it, costs.work(it))?, block))))
        });
        let mut blocks: Vec<_> = sides.iter().flatten().map(|(_, block)| *block).collect();
        blocks.sort_unstable();
        blocks.dedup();
        // Blocks count alike, since the luck of a start does not shrink with its length.
        let sizes: Vec<f64> =
            blocks.iter().map(|block| sides[0].iter().filter(|it| it.1 == *block).map(|it| it.0.1).sum()).collect();
        let each = Resampled::with(RESAMPLES, blocks.len(), |draw| {
            let weight = |block: &usize| {
                blocks
                    .binary_search(block)
                    .ok()
                    .filter(|&index| sizes[index] > 0.0)
                    .map_or(0.0, |index| draw.weights[index] / sizes[index])
            };
            let sum = |side: &[((f64, f64), usize)], term: fn(&(f64, f64)) -> f64| {
                side.iter().map(|(terms, block)| weight(block) * term(terms)).sum::<f64>()
            };
            sides.each_ref().map(|side| sum(side, |terms| terms.0) / sum(side, |terms| terms.1))
        });
        each.point
            .iter()
            .all(|figure| figure.is_normal())
            .then(|| (each.point, self.interval(&each.map(|[base, other]| other / base), 0.0)))
    }
}
