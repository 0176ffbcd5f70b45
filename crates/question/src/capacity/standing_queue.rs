//! Finds where a percentile breaks when virtual users keep a standing queue at a saturated server.
//!
//! They all wait about as long, so nearly none or nearly all miss the limit, and a fitted curve is little more than a
//! guess. But by Little's law a user's cycle of thinking and waiting then grows in proportion to the number of users.
//! Each trial therefore also gives the latencies at loads near its own.

use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::slo::{Clause, SloCondition, Statistic};
use corewise_model::verdict::Verdict;
use corewise_stats::Histogram;
use corewise_stats::crossing::Crossing;
use corewise_stats::paired::spread;

use super::evidence::{Evidence, Observation};
use super::nearby::factor_between;
use super::question::Level;

const MIN_TRIALS: usize = 3;
const MIN_REQUESTS: u64 = 10;
/// If the limit leaves less than this share of a cycle for waiting, transient queues are what breaks it.
const MIN_WAIT_SHARE: f64 = 0.05;
/// A queue is standing if the median request waits for this share of the time that the limit allows for waiting.
const MIN_MEDIAN_WAIT: f64 = 0.25;
/// A trial is extrapolated to loads within this factor of its own.
const MAX_EXTRAPOLATION: f64 = 1.35;
/// A trial must obey Little's law to within this factor, as a class of whole pages does.
const LITTLES_LAW_TOLERANCE: f64 = 1.15;
/// A few trials can agree by chance, so each bound lies at least this factor beyond them.
const MIN_MARGIN: f64 = 1.03;

/// One request class of a trial, seen as its users' cycles of thinking and waiting. Times are in seconds.
struct UserCycles {
    users: Level,
    per_second: f64,
    /// The length of a cycle if the server responded at once.
    think: f64,
    latency: Histogram,
}

/// None unless trials with a standing queue lie on both sides of the limit, and nothing else fails near it.
pub fn crossing(clause: &Clause, evidence: &Evidence) -> Option<Crossing> {
    let SloCondition::Latency(Statistic::Percentile(share), limit) = clause.condition else { return None };
    let (share, limit) = (share.0, limit.as_secs_f64());
    let idle = UserCycles::of(evidence.lightest(Verdict::Pass)?, clause)?.quantile(0.5);
    let has_standing_queue = |cycles: &UserCycles| {
        cycles.obeys_little()
            && limit - idle >= MIN_WAIT_SHARE * (cycles.think + limit)
            && cycles.quantile(0.5) - idle >= MIN_MEDIAN_WAIT * (limit - idle)
            && factor_between(cycles.users_at(0.5, limit), cycles.users) < MAX_EXTRAPOLATION
    };
    let pool: Vec<_> =
        evidence.valid().filter_map(|obs| UserCycles::of(obs, clause)).filter(has_standing_queue).collect();
    let is_broken = |cycles: &UserCycles| cycles.quantile(share) > limit;
    if pool.len() < MIN_TRIALS || pool.iter().all(is_broken) || !pool.iter().any(is_broken) {
        return None;
    }

    let capacities = pool.iter().map(|cycles| cycles.users_at(share, limit));
    let (least, most) = (capacities.clone().reduce(f64::min)?, capacities.clone().reduce(f64::max)?);
    // A run may have missed the slow periods that set a percentile, so the lower bound allows for more scatter.
    let scatter = spread(&Vec::from_iter(capacities.map(f64::ln)))?;
    let (low, high) = (least / scatter.exp().max(MIN_MARGIN), most * MIN_MARGIN);
    let estimate = pooled(&pool, share, limit, least, most);

    // Below the load at which the queue forms, latencies fall no further.
    let still_stands = pool.iter().all(|cycles| cycles.users_at(0.5, idle) <= estimate);
    let is_explained = |cycles: UserCycles| is_broken(&cycles) && cycles.users_at(share, limit) >= low;
    let mut near_failures = evidence.with(Verdict::Fail).filter(|obs| obs.level <= high);
    let is_alone = near_failures.all(|obs| UserCycles::of(obs, clause).is_some_and(is_explained));
    (still_stands && is_alone).then_some(Crossing { estimate, low, high })
}

/// The load between `low` and `high` at which `share` of the requests of all trials together would meet `limit`.
fn pooled(pool: &[UserCycles], share: f64, limit: f64, mut low: Level, mut high: Level) -> Level {
    let allowed = (1.0 - share) * pool.iter().map(|cycles| cycles.latency.count()).sum::<u64>() as f64;
    for _ in 0..12 {
        let users = low.midpoint(high);
        if pool.iter().map(|cycles| cycles.misses_among(users, limit)).sum::<u64>() as f64 > allowed {
            high = users;
        } else {
            low = users;
        }
    }
    low
}

impl UserCycles {
    /// None for a trial with errors, whose latencies are cut short.
    fn of(obs: &Observation, clause: &Clause) -> Option<Self> {
        let measured = obs.trial.measurement().filter(|_| matches!(obs.trial.spec.load, Load::Users(_)))?;
        let tally = measured.observed(clause.class.as_deref());
        let count = tally.scheduled();
        (count > 0 && tally.errors() == 0).then(|| Self {
            users: obs.level,
            per_second: measured.per_second(count).0,
            think: measured.scheduled() as f64 / count as f64 / obs.requests_per_level,
            latency: tally.latency(),
        })
    }

    fn quantile(&self, share: f64) -> f64 {
        self.latency.quantile(share).unwrap_or_default().as_secs_f64()
    }

    /// The number of users at which the `share` quantile would be `latency`.
    fn users_at(&self, share: f64, latency: f64) -> Level {
        self.users * (self.think + latency) / (self.think + self.quantile(share))
    }

    /// How many of these requests would have missed `limit` with this many users.
    fn misses_among(&self, users: Level, limit: f64) -> u64 {
        let here = (self.think + limit) * self.users / users - self.think;
        self.latency.count_over(Duration::try_from_secs_f64(here).unwrap_or_default())
    }

    fn obeys_little(&self) -> bool {
        let cycle = self.think + self.latency.mean().unwrap_or_default().as_secs_f64();
        self.latency.count() >= MIN_REQUESTS
            && factor_between(self.per_second * cycle, self.users) < LITTLES_LAW_TOLERANCE
    }
}
