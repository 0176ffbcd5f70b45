//! Compares the latency of two deployments under the same load.

use std::collections::BTreeMap;
use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::compare::{LatencyComparison, WithinLimit};
use corewise_model::results::{Interval, Latencies};
use corewise_model::slo::{Slo, SloCondition, Statistic};
use corewise_model::tally::Tally;
use corewise_model::units::Share;
use corewise_stats::paired::MeanEstimate;

/// A trial's time slices are merged into this many blocks, which are long enough to be nearly independent.
const BLOCKS: usize = 5;

/// The baseline's measurements, and then the candidate's.
pub enum LatencySamples<'a> {
    /// The trials of each, for each stretch of time in which they alternated.
    Paired(Vec<[Vec<&'a Measurement>; 2]>),
    /// One trial of each, not run in alternation.
    Unpaired([&'a Measurement; 2]),
}

impl LatencySamples<'_> {
    /// None if there are too few samples for a confidence interval.
    pub fn compare(&self, load: Load, slo: &Slo) -> Option<LatencyComparison> {
        let all = self.tallies(None);
        let slos = std::slice::from_ref(slo);
        let ratio = |statistic| Some((Latencies::key(statistic), self.ratio(&all, |tally| seconds(statistic, tally))?));
        let [baseline_ms, candidate_ms] = all.each_ref().map(|side| Latencies::new(&Tally::sum(side).latency(), slos));
        let ratios = BTreeMap::from_iter(Latencies::stored_statistics(slos).into_iter().filter_map(ratio));
        let within = self.within(slo);
        (!ratios.is_empty()).then_some(LatencyComparison { load, baseline_ms, candidate_ms, ratios, within })
    }

    fn within(&self, slo: &Slo) -> Option<WithinLimit> {
        let (class, threshold) = slo.clauses.iter().find_map(|clause| match clause.condition {
            SloCondition::Latency(_, limit) => Some((clause.class.clone(), limit)),
            SloCondition::Errors(_) => None,
        })?;
        let counts = |tally: &Tally| ((tally.scheduled() - tally.misses(threshold.0)) as f64, tally.scheduled() as f64);
        let tallies = self.tallies(class.as_deref());
        let [baseline, candidate] = tallies.each_ref().map(|side| counts(&Tally::sum(side)));
        // Half a request stands in for none, which has no logarithm.
        let ratio =
            self.ratio(&tallies, |tally| Some(counts(tally)).map(|(good, all)| Share::of(good.max(0.5), all).0))?;
        let [baseline, candidate] = [baseline, candidate].map(|(good, all)| Share::of(good, all));
        Some(WithinLimit { class, threshold, baseline, candidate, ratio })
    }

    fn tallies(&self, class: Option<&str>) -> [Vec<Tally>; 2] {
        [0, 1].map(|side| match self {
            Self::Paired(pairs) => {
                pairs.iter().map(|pair| Tally::sum(pair[side].iter().map(|it| it.observed(class)))).collect()
            }
            Self::Unpaired(both) => blocks(both[side], class),
        })
    }

    fn ratio(&self, tallies: &[Vec<Tally>; 2], figure: impl Fn(&Tally) -> Option<f64>) -> Option<Interval> {
        let log = |tally| figure(tally).filter(|&figure| figure > 0.0).map(f64::ln);
        let [under, over] = tallies.each_ref().map(|side| side.iter().map(log).collect::<Option<Vec<_>>>());
        let (under, over) = (under?, over?);
        Some(Interval::of_logs(match self {
            Self::Paired(_) => MeanEstimate::of(&Vec::from_iter(over.iter().zip(under).map(|(a, b)| a - b)))?,
            Self::Unpaired(_) => MeanEstimate::of(&over)?.minus(MeanEstimate::of(&under)?),
        }))
    }
}

pub fn blocks(measured: &Measurement, class: Option<&str>) -> Vec<Tally> {
    let slices = measured.batches(class);
    slices.chunks(slices.len().div_ceil(BLOCKS).max(1)).map(Tally::sum).collect()
}

/// A latency statistic in seconds. None for a percentile with no request beyond it, which would only be the maximum.
pub fn seconds(statistic: Statistic, tally: &Tally) -> Option<f64> {
    let needed = if let Statistic::Percentile(share) = statistic { 1.0 / (1.0 - share.0) } else { 1.0 };
    statistic.of(tally).filter(|_| tally.scheduled() as f64 >= needed.round()).as_ref().map(Duration::as_secs_f64)
}
