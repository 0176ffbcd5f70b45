//! Turns the estimator's interval into a capacity that claims no more than the trials tried.

use corewise_model::load::LoadUnit;
use corewise_model::results::{Capacity, Interval, LimitedBy};
use corewise_model::slo::{Clause, SloCondition};
use corewise_model::tally::Tally;
use corewise_model::verdict::Verdict;

use crate::CapacityQuestion;
use crate::driver::loads::undelivered;
use crate::estimate::sample::Sample;
use crate::estimate::{Estimator, Evidence, FEW_REQUESTS};

/// An estimate may lie this factor from a load that the trials show to be at the server's limit.
const REACH: f64 = 1.3;
/// This many invalid trials above every valid one are not chance.
const PERSISTENT_TRIALS: usize = 3;

/// A closed loop has saturated the server if its mean latency is this many times that of the quickest trial.
const SATURATED_LATENCY: f64 = 5.0;

/// Whether a closed loop saturated the server at about this load. Short open trials can all pass even beyond it.
fn has_queued(evidence: &Evidence, load: f64) -> bool {
    let queued = evidence.mean_latencies().min().map(|least| least.mul_f64(SATURATED_LATENCY));
    evidence.closed().any(|it| {
        let throughput = it.achieved().0 / evidence.scale.requests_per_level;
        (load / REACH..load * REACH).contains(&throughput) && it.lag_corrected(None).ok.mean() > queued
    })
}

/// The requests of the open trials that passed.
fn passed_requests(evidence: &Evidence) -> f64 {
    let passed = evidence.open().filter(|sample| sample.verdict == Verdict::Pass);
    passed.filter_map(|sample| sample.trial.measurement()).map(|measured| measured.scheduled() as f64).sum()
}

/// The heaviest load that passed. With users, its trial must be twice as long as the latency that the load added to any
/// clause. The end of a shorter one relieves the queue before the longest waits, such as for retransmitted handshakes.
pub fn proven_load(evidence: &Evidence) -> Option<f64> {
    let passed = evidence.open().filter(|sample| sample.verdict == Verdict::Pass);
    let lightest = passed.clone().reduce(|one, other| if other.load < one.load { other } else { one })?;
    let added = |sample: &Sample, (index, clause): (usize, &Clause)| {
        let SloCondition::Latency(statistic, _) = clause.condition else { return None };
        statistic.of(&sample.clauses[index].0)?.checked_sub(statistic.of(&lightest.clauses[index].0)?)
    };
    let is_long = |sample: &&Sample| {
        let mut waits = evidence.slo.clauses.iter().enumerate().filter_map(|clause| added(sample, clause));
        evidence.scale.unit != LoadUnit::Users || waits.all(|wait| 2 * wait <= *sample.trial.spec.duration)
    };
    passed.filter(is_long).filter_map(|sample| sample.load).reduce(f64::max)
}

/// The clause on errors that is broken at any load: tenfold under half the throughput, down to a tenth of it or less. Trials
/// that passed must be too small to have met an error at that share.
pub fn broken_at_any_load<'a>(evidence: &Evidence<'a>) -> Option<&'a Clause> {
    let throughput = evidence.throughput();
    let light = || evidence.samples.iter().filter(|sample| sample.load.is_some_and(|load| load <= throughput / 2.0));
    let is_broken = |(index, clause): &(usize, &Clause)| {
        let SloCondition::Errors(allowed) = clause.condition else { return false };
        let all = Tally::sum(light().filter(|it| it.trial.measurement().is_some()).map(|it| &it.clauses[*index].0));
        let (errors, share) = (all.errors() as f64, all.errors() as f64 / all.scheduled() as f64);
        errors >= FEW_REQUESTS && share > 10.0 * allowed.0 && share * passed_requests(evidence) < FEW_REQUESTS
    };
    let has_descended = evidence.samples.iter().filter_map(|sample| sample.load).any(|load| load <= throughput / 10.0);
    evidence.slo.clauses.iter().enumerate().find(is_broken).filter(|_| has_descended).map(|(_, clause)| clause)
}

/// None if the estimate is that no load meets the SLO, or if no trial has passed other than by chance.
pub fn capacity(estimator: &Estimator, model: Interval, search: &CapacityQuestion) -> Option<Capacity> {
    let evidence = estimator.evidence;
    if model.low == 0.0 && passed_requests(evidence) < FEW_REQUESTS || broken_at_any_load(evidence).is_some() {
        return None;
    }
    let (estimate, passed) = (model.estimate.filter(|&it| it > 0.0)?, evidence.loads(Verdict::Pass).reduce(f64::max)?);
    let has_failed = evidence.loads(Verdict::Fail).any(|load| load > estimate / REACH);
    let top = search.highest_level();
    let is_bounded = model.high.is_some()
        && estimate < top.min(REACH * evidence.heaviest())
        && (has_failed
            || has_queued(evidence, estimate)
            || evidence.samples.iter().any(|sample| sample.trial.is_server_full()));
    let invalid = evidence.loads(Verdict::Invalid).filter(|&load| load > passed).count() + undelivered(evidence).len();
    let limited_by = match () {
        () if is_bounded => LimitedBy::Server,
        () if passed >= top && model.low >= top => LimitedBy::MaxRate,
        () if invalid >= PERSISTENT_TRIALS => LimitedBy::Generator,
        () => LimitedBy::Server,
    };
    // One user forms no queue that the trials could have missed.
    let low = model.low.min(proven_load(evidence)?).max(f64::from(search.scale.unit == LoadUnit::Users));
    let interval = Interval { low, ..if is_bounded { model } else { Interval::UNKNOWN } };
    let capacity = Capacity::new(interval, search.scale.unit, limited_by);
    let level = Some(capacity.interval.estimate_or_low()).filter(|&level| level > 0.0)?;
    Some(capacity.with_traffic(estimator.request_rate(level), search.scale.think_time))
}

/// Whether more trials could not change the result: no load meets the SLO, `--max-rate` has long been met, or the generator
/// can go no higher. `seconds` is how long a load has to be held.
pub fn is_settled(evidence: &Evidence, search: &CapacityQuestion, seconds: f64) -> bool {
    let held = |counts: &dyn Fn(f64) -> bool| {
        let there = evidence.samples.iter().filter(|sample| sample.load.is_some_and(counts));
        there.map(|sample| sample.trial.spec.duration.as_secs_f64()).sum::<f64>()
    };
    let (top, lightest) = (search.highest_level(), evidence.lightest());
    let interval = || evidence.estimator().map(|estimator| estimator.interval());
    let beyond = undelivered(evidence);
    let is_out_of_reach =
        beyond.iter().filter(|&&load| load < 1.1 * evidence.heaviest().max(lightest)).count() >= 2 * PERSISTENT_TRIALS;
    is_out_of_reach
        && held(&|load| load > evidence.heaviest() / REACH) >= seconds * f64::from(evidence.heaviest() > 0.0)
        && evidence.loads(Verdict::Fail).next().is_none()
        || held(&|load| load >= top) >= seconds && interval().is_some_and(|it| it.low >= top)
        || held(&|load| load <= 2.0 * lightest) >= seconds / 2.0 && interval().is_some_and(|it| it.high == Some(0.0))
}
