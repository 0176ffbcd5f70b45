//! Where a percentile breaks among users who keep a queue standing.
//!
//! They all wait about as long, so nearly none or nearly all miss the limit, and a curve through such burdens is little
//! more than a guess. But the server is saturated, so by Little's law a user's round, of thinking and waiting, grows in
//! proportion to the users. Each trial thus tells the latencies at the loads near its own as well.

use std::time::Duration;

use corewise_model::slo::{Clause, Statistic, Test};
use corewise_model::trial::Load;
use corewise_model::verdict::Verdict;
use corewise_stats::Histogram;
use corewise_stats::crossing::Crossing;
use corewise_stats::paired::spread;

use super::Level;
use super::evidence::{Evidence, Observation};
use super::nearby::factor_between;

const FEWEST_TRIALS: usize = 3;
const FEWEST_REQUESTS: u64 = 10;
/// A limit that leaves less than this share of a round for waiting is broken by queues that come and go.
const LEAST_ROOM: f64 = 0.05;
/// A queue stands if the median request waits this share of the room that the limit leaves.
const STANDING: f64 = 0.25;
/// A trial is carried over to loads within this factor of its own.
const REACH: f64 = 1.35;
/// The rounds of a trial must account for its users to within this factor, as those of a class of whole pages do.
const ACCOUNTED: f64 = 1.15;
/// A few trials can agree by chance, so each end lies at least this factor beyond them.
const LEAST_MARGIN: f64 = 1.03;

/// One class of a trial, as its users' rounds. Times are seconds.
struct Rounds {
    users: Level,
    per_second: f64,
    /// How long a round would take if the server answered at once.
    think: f64,
    latency: Histogram,
}

/// None unless such trials lie on both sides of the limit, and nothing else fails near it.
pub fn crossing(clause: &Clause, evidence: &Evidence) -> Option<Crossing> {
    let Test::Latency(Statistic::Percentile(share), limit) = clause.test else { return None };
    let (share, limit) = (share.0, limit.as_secs_f64());
    let idle = Rounds::of(evidence.lightest(Verdict::Pass)?, clause)?.quantile(0.5);
    let tells = |rounds: &Rounds| {
        rounds.obeys_little()
            && limit - idle >= LEAST_ROOM * (rounds.think + limit)
            && rounds.quantile(0.5) - idle >= STANDING * (limit - idle)
            && factor_between(rounds.users_at(0.5, limit), rounds.users) < REACH
    };
    let pool: Vec<_> = evidence.valid().filter_map(|seen| Rounds::of(seen, clause)).filter(tells).collect();
    let is_broken = |rounds: &Rounds| rounds.quantile(share) > limit;
    if pool.len() < FEWEST_TRIALS || pool.iter().all(is_broken) || !pool.iter().any(is_broken) {
        return None;
    }

    let capacities = pool.iter().map(|rounds| rounds.users_at(share, limit));
    let (least, most) = (capacities.clone().reduce(f64::min)?, capacities.clone().reduce(f64::max)?);
    // The slow spells set a percentile, and a run may have met none, so the low end allows for one more trial's scatter.
    let scatter = spread(&Vec::from_iter(capacities.map(f64::ln)))?;
    let (low, high) = (least / scatter.exp().max(LEAST_MARGIN), most * LEAST_MARGIN);
    let estimate = pooled(&pool, share, limit, least, most);

    // Below the load at which the queue forms, latencies fall no further.
    let still_stands = pool.iter().all(|rounds| rounds.users_at(0.5, idle) <= estimate);
    let is_explained = |rounds: Rounds| is_broken(&rounds) && rounds.users_at(share, limit) >= low;
    let mut near_failures = evidence.with(Verdict::Fail).filter(|seen| seen.level <= high);
    let is_alone = near_failures.all(|seen| Rounds::of(seen, clause).is_some_and(is_explained));
    (still_stands && is_alone).then_some(Crossing { estimate, low, high })
}

/// The load between `low` and `high` at which `share` of the requests of all trials together would meet `limit`.
fn pooled(pool: &[Rounds], share: f64, limit: f64, mut low: Level, mut high: Level) -> Level {
    let allowed = (1.0 - share) * pool.iter().map(|rounds| rounds.latency.count()).sum::<u64>() as f64;
    for _ in 0..12 {
        let users = low.midpoint(high);
        if pool.iter().map(|rounds| rounds.misses_among(users, limit)).sum::<u64>() as f64 > allowed {
            high = users;
        } else {
            low = users;
        }
    }
    low
}

impl Rounds {
    /// None of a trial with errors, whose latencies are cut short.
    fn of(seen: &Observation, clause: &Clause) -> Option<Self> {
        let measured = seen.trial.measurement().filter(|_| matches!(seen.trial.spec.load, Load::Users(_)))?;
        let tally = measured.observed(clause.class.as_deref());
        let count = tally.scheduled();
        (count > 0 && tally.errors() == 0).then(|| Self {
            users: seen.level,
            per_second: measured.per_second(count).0,
            think: measured.scheduled() as f64 / count as f64 / seen.requests_per_level,
            latency: tally.latency(),
        })
    }

    fn quantile(&self, share: f64) -> f64 {
        self.latency.quantile(share).unwrap_or_default().as_secs_f64()
    }

    /// Among how many users that quantile would be `latency`.
    fn users_at(&self, share: f64, latency: f64) -> Level {
        self.users * (self.think + latency) / (self.think + self.quantile(share))
    }

    /// How many of these requests would have missed `limit` among so many users.
    fn misses_among(&self, users: Level, limit: f64) -> u64 {
        let here = (self.think + limit) * self.users / users - self.think;
        self.latency.count_over(Duration::try_from_secs_f64(here).unwrap_or_default())
    }

    fn obeys_little(&self) -> bool {
        let round = self.think + self.latency.mean().unwrap_or_default().as_secs_f64();
        self.latency.count() >= FEWEST_REQUESTS && factor_between(self.per_second * round, self.users) < ACCOUNTED
    }
}
