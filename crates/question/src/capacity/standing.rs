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
use corewise_stats::paired::Mean;

use super::Level;
use super::evidence::{Evidence, Observation};

const FEWEST_TRIALS: usize = 3;
const FEWEST_REQUESTS: u64 = 100;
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

/// A trial's latencies, as the users' rounds. Times are seconds.
struct Rounds<'a> {
    seen: &'a Observation<'a>,
    think: f64,
    latency: Histogram,
}

/// None unless such trials lie on both sides of the limit, and nothing else fails near it.
pub fn crossing(clause: &Clause, evidence: &Evidence) -> Option<Crossing> {
    let Test::Latency(Statistic::Percentile(share), limit) = clause.test else { return None };
    let (share, limit) = (share.0, limit.as_secs_f64());
    let light = Rounds::of(evidence.lightest(Verdict::Pass)?, clause)?;
    let (idle, at_limit) = (light.at(0.5)?, light.think + limit);
    let standing = idle + STANDING * (at_limit - idle);
    let tells = |rounds: &Rounds| {
        rounds.obeys_little() && rounds.at(0.5).is_some_and(|usual| usual >= standing && within(usual, at_limit, REACH))
    };
    let pool: Vec<_> = evidence.valid().filter_map(|seen| Rounds::of(seen, clause)).filter(tells).collect();
    let is_broken = |rounds: &Rounds| rounds.at(share).is_some_and(|round| round > at_limit);
    let is_bracketed = pool.iter().any(is_broken) && !pool.iter().all(is_broken);
    if pool.len() < FEWEST_TRIALS || !is_bracketed || at_limit - idle < LEAST_ROOM * at_limit {
        return None;
    }

    let each = |rounds: &Rounds| Some(rounds.seen.level * at_limit / rounds.at(share)?);
    let capacities: Vec<Level> = pool.iter().map(each).collect::<Option<_>>()?;
    let (least, most) = (capacities.iter().copied().reduce(f64::min)?, capacities.iter().copied().reduce(f64::max)?);
    let estimate = pooled(&pool, share, at_limit, least, most);
    let mean = Mean::of(&Vec::from_iter(capacities.iter().map(|capacity| capacity.ln())))?;
    // The slow spells set a percentile, and a run may have met none, so the low end allows for one more trial's scatter.
    let scatter = mean.reach * (pool.len() as f64).sqrt();
    let low = least / scatter.exp().max(LEAST_MARGIN);
    let high = most * LEAST_MARGIN;

    let still_stands = |rounds: &Rounds| rounds.at(0.5).is_some_and(|it| it * estimate / rounds.seen.level >= idle);
    let is_explained =
        |seen: &Observation| pool.iter().any(|rounds| std::ptr::eq(rounds.seen, seen) && is_broken(rounds));
    let is_alone = evidence.with(Verdict::Fail).all(|seen| seen.level > high || is_explained(seen));
    (is_alone && pool.iter().all(still_stands)).then_some(Crossing { estimate, low, high })
}

/// The load between `low` and `high` at which `share` of the rounds of all trials together would end within `limit`.
fn pooled(pool: &[Rounds], share: f64, limit: f64, mut low: Level, mut high: Level) -> Level {
    let allowed = (1.0 - share) * pool.iter().map(|rounds| rounds.latency.count()).sum::<u64>() as f64;
    for _ in 0..12 {
        let level = low.midpoint(high);
        let missed: u64 = pool.iter().map(|rounds| rounds.longer_than(limit * rounds.seen.level / level)).sum();
        *if missed as f64 > allowed { &mut high } else { &mut low } = level;
    }
    low
}

fn within(one: f64, other: f64, factor: f64) -> bool {
    one < factor * other && other < factor * one
}

impl<'a> Rounds<'a> {
    /// None of a trial with errors, whose latencies are cut short.
    fn of(seen: &'a Observation<'a>, clause: &Clause) -> Option<Self> {
        let tally = seen.trial.measurement()?.observed(clause.class.as_deref());
        let is_whole = matches!(seen.trial.spec.load, Load::Users(_)) && tally.errors() == 0;
        is_whole.then(|| Self { seen, think: seen.seconds() / seen.periods, latency: tally.latency() })
    }

    /// The round that this share of them is within.
    fn at(&self, share: f64) -> Option<f64> {
        Some(self.think + self.latency.quantile(share)?.as_secs_f64())
    }

    fn longer_than(&self, round: f64) -> u64 {
        self.latency.count_over(Duration::try_from_secs_f64(round - self.think).unwrap_or_default())
    }

    fn obeys_little(&self) -> bool {
        let round = self.think + self.latency.mean().unwrap_or_default().as_secs_f64();
        let users = self.latency.count() as f64 / self.seen.seconds() * round;
        self.latency.count() >= FEWEST_REQUESTS && within(users, self.seen.level, ACCOUNTED)
    }
}
