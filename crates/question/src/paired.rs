//! The ratios between two deployments, from the replicates in which they took turns. docs/method/compare.md gives the method.

use corewise_model::deployment::Deployment;
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::{Capacity, Interval};
use corewise_model::trial::{Trial, TrialPurpose};

use crate::CapacityQuestion;
use crate::capacity::found::Found;
use crate::driver::replicate::{Replicate, replicates, trials_of};
use crate::estimate::resample::{Resampled, TIME_BLOCKS};
use crate::estimate::sample::{is_evidence, is_server_limited};
use crate::estimate::{Evidence, ramp, remove_common_speed};

/// With at least this many starts, they are the blocks that give the intervals. With fewer, stretches of time are.
pub const MIN_STARTS: usize = 4;
/// Pauses of the machine hit the two sides by chance, so their excess is taken to be the same unless it clearly is not. A
/// difference counts from the first of these shares of its half-width, and in full from the second.
const DIFFERENCE_COUNTS: (f64, f64) = (0.7, 1.2);
/// A side's excess counts for at most this factor in a ratio, so that a resample without a capacity stays finite.
const MAX_EXCESS_FACTOR: f64 = 20.0;

/// The trials of a baseline, and then of another deployment.
pub struct Paired<'a> {
    /// Each trial that is evidence, with its block.
    pub sides: [Vec<(&'a Trial, usize)>; 2],
    pub blocks: usize,
    /// The replicates in which both were measured.
    pub starts: usize,
}

impl<'a> Paired<'a> {
    /// Two deployments that never ran together are compared through all their trials.
    pub fn new(history: &[&'a Trial], both: [&Deployment; 2]) -> Self {
        // Trials that were not interleaved only for the sake of their telemetry would add the machine's changes in speed.
        let counts = |trial: &&Trial| is_evidence(trial) && trial.spec.purpose != TrialPurpose::Confirm;
        let own = |trials: &[&'a Trial]| both.map(|it| Vec::from_iter(trials_of(trials, it).into_iter().filter(counts)));
        let is_shared = |sides: &[Vec<&Trial>; 2]| sides.iter().all(|side| side.iter().any(|trial| trial.spec.load.is_paced()));
        let shared: Vec<_> = replicates(history).map(|Replicate(trials)| own(trials)).filter(is_shared).collect();
        let starts = shared.len();
        let side = |side: usize| shared.iter().zip(0..).flat_map(move |(sides, start)| sides[side].iter().map(move |&trial| (trial, start)));
        if starts >= MIN_STARTS {
            return Self { sides: [0, 1].map(|index| side(index).collect()), blocks: starts, starts };
        }
        let sides = if starts == 0 { own(history) } else { [0, 1].map(|index| side(index).map(|(trial, _)| trial).collect()) };
        // Each kind of trial is spread over all blocks, as it is where they are starts.
        let place = |trials: &[&Trial], index: usize| {
            let is_alike = |other: &&&Trial| other.spec.purpose == trials[index].spec.purpose;
            (trials[..index].iter().filter(is_alike).count(), trials.iter().filter(is_alike).count())
        };
        let most = |trials: &Vec<&Trial>| (0..trials.len()).map(|index| place(trials, index).1).max().unwrap_or(0);
        let blocks = sides.iter().map(most).fold(TIME_BLOCKS, usize::min).max(1);
        let cut = |trials: &Vec<&'a Trial>| {
            let block = |index| Some(place(trials, index)).map_or(0, |(before, all)| before * blocks / all);
            (0..trials.len()).map(|index| (trials[index], block(index))).collect()
        };
        Self { sides: sides.each_ref().map(cut), blocks, starts }
    }

    /// The number of rounds in which both were under load.
    pub fn rounds(&self) -> usize {
        self.sides.iter().map(Vec::len).min().unwrap_or(0)
    }

    /// The ratio of the capacities, and the second capacity. `found` is what each has on its own.
    pub fn capacity(&self, found: [&Found; 2], search: &CapacityQuestion) -> (Interval, Option<Capacity>) {
        let ratio = self.capacity_ratio(found, search);
        (ratio, scaled(found[1].capacity, found[0], ratio))
    }

    /// If one capacity is only a bound, the ratio has an open end.
    fn capacity_ratio(&self, found: [&Found; 2], search: &CapacityQuestion) -> Interval {
        let ([under, over], slo) = (found.map(Found::interval), found[0].evidence.slo);
        if under.estimate.is_none() || over.estimate.is_none() {
            return quotient(over, under);
        }
        let mut evidence = self.sides.each_ref().map(|side| Evidence::in_blocks(side.iter().copied(), self.blocks, slo, search.scale));
        remove_common_speed(&mut evidence);
        let [Some(base), Some(other)] = evidence.each_ref().map(Evidence::estimator) else { return quotient(over, under) };
        let ratios = Resampled::of(self.blocks, |draw| {
            let [base, other] = [&base, &other].map(|estimator| estimator.limit(draw));
            let [kept_by_base, kept] = [base, other].map(|it| (it.full / it.steady).max(1.0 / MAX_EXCESS_FACTOR));
            (other.steady / base.steady, kept / kept_by_base)
        });
        if !ratios.point.0.is_normal() {
            return quotient(over, under);
        }
        let excess = ratios.map(|ratios| ratios.1).interval();
        let nearer_end = if ratios.point.1 < 1.0 { excess.high.unwrap_or(f64::INFINITY) } else { excess.low };
        let share = ramp((ratios.point.1.ln() / (nearer_end / ratios.point.1).ln()).abs(), DIFFERENCE_COUNTS);
        ratios.map(|(steady, excess)| steady * excess.powf(share)).interval()
    }

    /// Each side's measurements of one kind, with their blocks.
    pub fn of_kind(&self, is_chosen: impl Fn(&Trial) -> bool) -> [Vec<(&'a Measurement, usize)>; 2] {
        let chosen = |side: &Vec<(&'a Trial, usize)>| {
            side.iter().filter(|(trial, _)| is_chosen(trial)).filter_map(|&(trial, block)| Some((trial.measurement()?, block))).collect()
        };
        self.sides.each_ref().map(chosen)
    }

    fn saturated(&self) -> [Vec<(&'a Measurement, usize)>; 2] {
        self.of_kind(|trial| matches!(trial.spec.load, Load::Connections(_)))
    }

    /// Each side's saturated throughput, and their ratio. It has an open end if the generator or `--max-rate` held a side.
    pub fn throughput(&self) -> Option<([f64; 2], Interval)> {
        let (each, ratio) = self.quotients(|measured| Some((measured.completed as f64, measured.duration.as_secs_f64())))?;
        let is_exact = |side: Vec<(&Measurement, usize)>| 3 * side.iter().filter(|it| !is_server_limited(it.0)).count() < side.len();
        let [has_low, has_high] = self.saturated().map(is_exact);
        let (estimate, low) = (ratio.estimate.filter(|_| has_low && has_high), if has_low { ratio.low } else { 0.0 });
        Some((each, Interval { estimate, low, high: ratio.high.filter(|_| has_high) }))
    }

    /// Each side's CPU time for a request when saturated, in seconds, and their ratio.
    pub fn cpu(&self) -> Option<([f64; 2], Interval)> {
        self.quotients(|measured| Some((measured.cpu_per_request()? * measured.completed as f64, measured.completed as f64)))
    }

    /// For each side, the sum of the first terms of its saturated trials over the sum of the second; and their ratio.
    fn quotients(&self, terms: fn(&Measurement) -> Option<(f64, f64)>) -> Option<([f64; 2], Interval)> {
        let sides = self.saturated().map(|side| Vec::from_iter(side.into_iter().filter_map(|(it, block)| Some((terms(it)?, block)))));
        let mut blocks: Vec<_> = sides.iter().flatten().map(|(_, block)| *block).collect();
        blocks.sort_unstable();
        blocks.dedup();
        let each = Resampled::of(blocks.len(), |draw| {
            let weight = |block: &usize| blocks.binary_search(block).map_or(0.0, |index| draw.weights[index]);
            let sum = |side: &[((f64, f64), usize)], term: fn(&(f64, f64)) -> f64| side.iter().map(|(terms, block)| weight(block) * term(terms)).sum::<f64>();
            sides.each_ref().map(|side| sum(side, |terms| terms.0) / sum(side, |terms| terms.1))
        });
        each.point.iter().all(|figure| figure.is_normal()).then(|| (each.point, each.map(|[base, other]| other / base).interval()))
    }
}

/// The ratio of two independent intervals, with an open end where one of them is only a bound.
pub fn quotient(over: Interval, under: Interval) -> Interval {
    over.ratio_to(under).filter(|ratio| ratio.estimate.is_some()).unwrap_or(Interval {
        estimate: None,
        low: under.high.map_or(0.0, |most| over.low / most),
        high: over.high.filter(|_| under.low > 0.0).map(|most| most / under.low),
    })
}

/// A deployment's capacity as the baseline's times their ratio. That is far more precise relative to the baseline than its
/// `own` estimate, which met other pauses of the machine, and it keeps the figures of a result in agreement.
fn scaled(own: Option<Capacity>, base: &Found, ratio: Interval) -> Option<Capacity> {
    let own = own?;
    let product = || {
        let inverse = Interval { estimate: Some(1.0 / ratio.estimate?), low: 1.0 / ratio.high?, high: Some(1.0 / ratio.low) };
        let base = base.model.filter(|_| base.interval().estimate.is_some())?;
        // A capacity that may be zero keeps that end.
        let product = Interval { low: base.low.max(f64::MIN_POSITIVE), ..base }.ratio_to(inverse)?;
        let change = product.estimate? / own.interval.estimate?;
        let rate = own.traffic.map(|traffic| traffic.requests_per_second * change.min(1.0));
        Some(Capacity::new(product, own.unit, own.limited_by).with_traffic(rate, own.traffic.and_then(|it| it.think_time)))
    };
    product().or(Some(own))
}
