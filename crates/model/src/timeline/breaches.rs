//! Finds the stretches of a load test in which a clause of an SLO was broken.
//!
//! One second has too few requests to judge a percentile by. So the excess over what the clause allows is added up from
//! second to second, and a stretch counts once that sum is beyond chance.

use serde::{Deserialize, Serialize};

use crate::load_profile::LoadProfile;
use crate::slo::{Clause, SloCondition, Statistic};
use crate::tally::Tally;

/// A stretch is over once its excess has not grown for this many seconds, and these were clearly better.
const QUIET_SECONDS: f64 = 5.0;
/// The excess is beyond chance at this many standard deviations.
const CLEAR: f64 = 3.0;

/// A stretch of time in which the requests that were scheduled broke a clause. Times are in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Breach {
    pub clause: String,
    pub start: f64,
    /// Null unless it had clearly recovered by the end.
    pub end: Option<f64>,
    /// The level of a staged load in the first second.
    pub level: Option<f64>,
    /// The time from the end of a staged load's peak within this stretch to its end.
    pub recovery: Option<f64>,
}

/// The seconds since the excess was last zero.
#[derive(Clone, Copy, Default)]
struct Stretch {
    start: f64,
    excess: f64,
    variance: f64,
    /// The highest excess so far, the end of the second that reached it, and whether it was beyond chance.
    peak: (f64, f64, bool),
    /// The misses and the requests up to that peak, and after it.
    before: [f64; 2],
    after: [f64; 2],
}

impl Stretch {
    /// Whether the requests after the peak had too few misses to be like those before it. Rare misses pause by chance.
    fn has_recovered(&self) -> bool {
        let expected = self.after[1] * self.before[0] / self.before[1];
        self.excess <= 0.0 || expected - self.after[0] > CLEAR * expected.sqrt()
    }
}

pub struct BreachFinder {
    pub clause: Clause,
    open: Option<Stretch>,
    found: Vec<(f64, Option<f64>)>,
}

impl BreachFinder {
    pub fn new(clause: Clause) -> Self {
        Self { clause, open: None, found: Vec::new() }
    }

    /// Takes the clause's requests of the next second.
    pub fn add(&mut self, second: f64, tally: &Tally) {
        let (count, allowed) = match self.clause.condition {
            _ if tally.scheduled() == 0 => return,
            SloCondition::Errors(share) => (tally.errors() as f64, share.0),
            SloCondition::Latency(Statistic::Percentile(share), limit) => (tally.misses(*limit) as f64, 1.0 - share.0),
            SloCondition::Latency(Statistic::Mean, _) => {
                let used = Some(self.clause.condition.budget_used(tally)).filter(|used| used.is_finite());
                (used.unwrap_or(2.0) * tally.scheduled() as f64, 1.0)
            }
        };
        let expected = allowed * tally.scheduled() as f64;
        let it = self.open.get_or_insert(Stretch { start: second, ..Stretch::default() });
        (it.excess, it.variance) = (it.excess + count - expected, it.variance + expected);
        it.after = [it.after[0] + count, it.after[1] + tally.scheduled() as f64];
        if it.excess > it.peak.0 {
            (it.before, it.after) = ([0, 1].map(|index| it.before[index] + it.after[index]), [0.0; 2]);
            // One stray miss is never a breach, unless none is allowed.
            let is_clear = it.excess > CLEAR * it.variance.sqrt() + f64::from(allowed > 0.0);
            it.peak = (it.excess, second + 1.0, it.peak.2 || is_clear);
        }
        if it.excess <= 0.0 || second + 1.0 >= it.peak.1 + QUIET_SECONDS && (!it.peak.2 || it.has_recovered()) {
            self.close();
        }
    }

    fn close(&mut self) {
        let clear = self.open.take().filter(|it| it.peak.2);
        self.found.extend(clear.map(|it| (it.start, it.has_recovered().then_some(it.peak.1))));
    }

    pub fn finish(mut self, profile: Option<&LoadProfile>) -> Vec<Breach> {
        self.close();
        let breach = |&(start, end): &(f64, Option<f64>)| {
            let recovery = profile.zip(end).and_then(|(it, end)| Some(end - it.end_of_peak(start, end)?));
            let level = profile.map(|profile| profile.level_at(start + 0.5));
            Breach { clause: self.clause.to_string(), start, end, level, recovery }
        };
        self.found.iter().map(breach).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::slo::Slo;
    use crate::tally::RequestOutcome;

    /// The breaches of `p95<100ms` by so many slow requests in each second, out of 40.
    fn breaches(slow: &[u64]) -> Vec<(f64, Option<f64>)> {
        let mut finder = BreachFinder::new("p95<100ms".parse::<Slo>().unwrap().clauses.remove(0));
        for (second, &slow) in slow.iter().enumerate() {
            let mut tally = Tally::COARSE;
            let latency = |index| Duration::from_millis(if index < slow { 900 } else { 9 });
            (0..40).for_each(|index| tally.record(RequestOutcome::Ok(latency(index))));
            finder.add(second as f64, &tally);
        }
        finder.finish(None).into_iter().map(|it| (it.start, it.end)).collect()
    }

    #[test]
    fn a_second_that_is_over_by_chance_is_no_breach_and_two_spikes_are_two() {
        assert_eq!(breaches(&[0, 4, 1, 5, 0, 3, 0]), []);
        let two = breaches(&[0, 1, 30, 40, 1, 12, 0, 3, 0, 0, 0, 0, 0, 40, 40]);
        assert_eq!(two, [(2.0, Some(6.0)), (13.0, None)]);
    }

    #[test]
    fn a_small_excess_that_lasts_is_a_breach() {
        assert_eq!(breaches(&[4; 20]), [(0.0, None)]);
    }

    #[test]
    fn a_lull_that_chance_explains_is_no_recovery() {
        assert_eq!(breaches(&[[4; 20].as_slice(), &[0]].concat()), [(0.0, None)]);
        assert_eq!(breaches(&[[4; 20].as_slice(), &[0; 3]].concat()), [(0.0, Some(20.0))]);
    }
}
