//! Which load to try next: near the estimate, on both sides of it, and as widely as it is uncertain.

use std::ops::Range;

use corewise_model::trial::Trial;
use corewise_model::verdict::Verdict;
use corewise_stats::paired::mean;

use crate::estimate::resample::Draw;
use crate::estimate::sample::Sample;
use crate::estimate::{Evidence, Limit};

/// Where successive trials go, in steps from the estimate. Heavier loads fill the levels at which requests miss. The order
/// is fixed: loads that followed the last verdict would follow the machine's speed, and hide its effect.
const POSITIONS: [f64; 7] = [0.0, 1.0, -1.0, 2.0, 0.5, -2.0, 1.5];
/// The two under the estimate go at least this far under it for each step, on a log scale. That shows whether misses fall
/// with the load, as those of a queue do and those of a pause do not.
const MIN_STEP_DOWN: f64 = 0.12;
/// A step is about the luck in a trial's number of arrivals, within these bounds.
const STEP: Range<f64> = 0.02..0.1;
/// An estimate rules out the load that its throughput suggests if it is this far from it, on a log scale, and rests on
/// this many rounds.
const MAX_DEPARTURE_FROM_THROUGHPUT: f64 = 0.15;
const MIN_ROUNDS_FOR_OWN_LOADS: usize = 3;
/// The first load, as a share of the saturated throughput.
const FIRST_SHARE: f64 = 0.7;
/// The load doubles while the mean latencies of all trials, closed loops included, are within this factor, and the
/// server's CPUs have room for that.
const NO_QUEUEING: f64 = 1.2;

/// The next load of each deployment. They are at the same share of their capacities, so that they meet the same queues.
/// `throughput` is the requests per second of each when saturated, `seconds` the length of the trials, and `rounds` counts those so far.
pub fn next(all: &[Evidence], throughput: &[f64], seconds: f64, rounds: usize) -> Vec<f64> {
    // One resample stands in for the estimate, which explores as far as the evidence leaves open. Several deployments
    // use the estimate itself, since resamples would give them unlike loads.
    let draw = |blocks| if all.len() > 1 { Draw::plain(blocks) } else { Draw::random(blocks, !(rounds as u64)) };
    let limit = |evidence: &Evidence| Some(evidence.estimator()?.limit(&draw(evidence.blocks)));
    let limits: Vec<_> = all.iter().map(limit).collect();
    let own = |evidence: &Evidence, limit: Limit| {
        let lowest = evidence.samples.iter().filter_map(|sample| sample.load).fold(f64::INFINITY, f64::min);
        limit.full.max(lowest / 2.5).max(evidence.lightest())
    };
    let shares =
        all.iter().zip(&limits).filter_map(|(evidence, limit)| Some(own(evidence, (*limit)?) / limit.as_ref()?.steady));
    let share = mean(shares.filter(|share| share.is_finite()).map(f64::ln)).exp();
    let estimate = |(evidence, limit): (&Evidence, &Option<Limit>)| match *limit {
        Some(limit) if limit.steady > 0.0 => Some(share * limit.steady),
        limit => Some(own(evidence, limit?)),
    };
    let mut estimates: Vec<_> = all.iter().zip(&limits).map(estimate).collect();
    // Loads in proportion to the throughputs make the most alike queues, so they are used unless the estimates rule them out.
    if let Some(each) =
        estimates.iter().zip(throughput).map(|(it, rate)| Some((it.as_ref()? / rate).ln())).collect::<Option<Vec<_>>>()
    {
        let mean = mean(each.iter().copied());
        if rounds < MIN_ROUNDS_FOR_OWN_LOADS
            || each.iter().all(|own| (own - mean).abs() < MAX_DEPARTURE_FROM_THROUGHPUT)
        {
            estimates = throughput.iter().map(|rate| Some(rate * mean.exp())).collect();
        }
    }
    let requests = all
        .iter()
        .zip(&estimates)
        .filter_map(|(it, estimate)| Some(seconds * (*estimate)? * it.scale.requests_per_level));
    let (step, position) = (
        requests.fold(f64::INFINITY, f64::min).powf(-0.5).clamp(STEP.start, STEP.end),
        POSITIONS[rounds % POSITIONS.len()],
    );
    let usual = (position * if position < 0.0 { step.max(MIN_STEP_DOWN) } else { step }).exp();
    let climbs = all
        .iter()
        .zip(&estimates)
        .map(|(evidence, estimate)| estimate.and_then(|it| Some(climb(it, step, evidence)? / it)));
    let factor = climbs.map(|climb| climb.unwrap_or(0.0)).fold(f64::INFINITY, f64::min).max(usual);
    let load = |((evidence, estimate), guess): ((&Evidence, &Option<f64>), &f64)| {
        within_reach(
            estimate.map_or(FIRST_SHARE * guess / evidence.scale.requests_per_level, |it| factor * it),
            evidence,
        )
    };
    all.iter().zip(&estimates).zip(throughput).map(load).collect()
}

/// While nothing has failed near the estimate, the load rises ever faster. The queue's model cannot see far beyond the
/// loads that were tried.
fn climb(estimate: f64, step: f64, evidence: &Evidence) -> Option<f64> {
    let passes = evidence.open().rev().take_while(|sample| sample.verdict == Verdict::Pass).count();
    let latencies = evidence.mean_latencies();
    let could_double = |sample: &Sample| sample.trial.utilisation().is_none_or(|busy| 2.0 * busy.0 <= 1.0);
    let is_idle = latencies.clone().max()? < latencies.min()?.mul_f64(NO_QUEUEING) && evidence.open().all(could_double);
    let growth = if is_idle { 2.0 } else { (step * 2_f64.powi(passes.min(16) as i32 - 1)).exp().min(2.0) };
    let is_open_ended = passes > 0 && evidence.loads(Verdict::Fail).all(|load| load < 0.8 * estimate);
    Some(evidence.loads(Verdict::Pass).fold(0.0, f64::max) * growth).filter(|_| is_open_ended)
}

/// The loads that the generator did not deliver, above all that it did.
pub fn undelivered(evidence: &Evidence) -> Vec<f64> {
    let load = |trial: &&Trial| trial.spec.load.level().map(|(level, _)| level);
    let heaviest = evidence.heaviest();
    evidence.trials.iter().filter_map(load).filter(|&load| load > heaviest).collect()
}

/// Keeps a load halfway to the least that the generator could not send. It may have been unlucky with one.
fn within_reach(load: f64, evidence: &Evidence) -> f64 {
    let mut beyond = undelivered(evidence);
    beyond.sort_by(f64::total_cmp);
    match (beyond.first(), beyond.get(1), evidence.heaviest()) {
        (Some(lowest), _, 0.0) => load.min(lowest / 2.0),
        (_, Some(second), heaviest) => load.min((heaviest * second).sqrt()),
        _ => load,
    }
}
