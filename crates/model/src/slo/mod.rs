//! Service level objectives (SLOs): clauses that must all hold, and how much of each clause's budget a tally uses.

mod syntax;

use std::time::Duration;

pub use self::syntax::PER_MEGABYTE;
use crate::tally::Tally;
use crate::units::{Share, Span, rounded};

/// A service level objective with absolute limits, such as `p99<20ms,errors<0.1%`. It always has an `errors` clause.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String"))]
pub struct Slo<L = Span> {
    pub clauses: Vec<Clause<L>>,
}

/// An SLO as the user wrote it: its limits may be relative to the latency at light load.
pub type SloSpec = Slo<LatencyLimit>;

#[derive(Clone, Debug, PartialEq)]
pub struct Clause<L = Span> {
    /// The request class that the clause covers. None covers all requests.
    pub class: Option<String>,
    pub condition: SloCondition<L>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SloCondition<L = Span> {
    Latency(Statistic, L),
    Errors(Share),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Mean,
    /// 0.99 for p99.
    Percentile(Share),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LatencyLimit {
    Absolute(Span),
    /// A multiple of the latency at light load, but no less than `floor`.
    Relative {
        times: f64,
        floor: Span,
    },
}

/// The share of errors that is allowed where an SLO has no `errors` clause.
const IMPLIED_ERRORS: Share = Share(0.001);

impl Statistic {
    /// The statistic's value over the ok responses and the timeouts.
    pub fn of(self, tally: &Tally) -> Option<Duration> {
        match self {
            Self::Mean => tally.latency().mean(),
            Self::Percentile(share) => tally.latency().quantile(share.0),
        }
    }
}

impl<L> Slo<L> {
    fn with_implied_errors(mut clauses: Vec<Clause<L>>) -> Self {
        if !clauses.iter().any(|clause| clause.class.is_none() && matches!(clause.condition, SloCondition::Errors(_))) {
            clauses.push(Clause { class: None, condition: SloCondition::Errors(IMPLIED_ERRORS) });
        }
        Self { clauses }
    }

    /// `errors<0.1%`: all that a single trial is judged by unless the user says more.
    pub fn errors_only() -> Self {
        Self::with_implied_errors(Vec::new())
    }
}

impl SloSpec {
    /// The SLO of a search without `--slo`: p99 under the larger of 20 ms and five times its value at light load.
    pub fn default_for_search() -> Self {
        let limit = LatencyLimit::Relative { times: 5.0, floor: Span::from_millis(20) };
        let condition = SloCondition::Latency(Statistic::Percentile(Share(0.99)), limit);
        Self::with_implied_errors(vec![Clause { class: None, condition }])
    }

    /// Makes each limit absolute. `light` gives a statistic of a class at light load; the result is `None` if it lacks
    /// one that is needed.
    pub fn resolve(&self, light: impl Fn(Option<&str>, Statistic) -> Option<Duration>) -> Option<Slo> {
        let clause = |Clause { class, condition }: &Clause<LatencyLimit>| {
            let condition = match *condition {
                SloCondition::Errors(share) => SloCondition::Errors(share),
                SloCondition::Latency(statistic, LatencyLimit::Absolute(limit)) => {
                    SloCondition::Latency(statistic, limit)
                }
                SloCondition::Latency(statistic, LatencyLimit::Relative { times, floor }) => {
                    let seconds = light(class.as_deref(), statistic)?.as_secs_f64() * times;
                    // Rounded, so that the limit that is printed is the one that is used.
                    SloCondition::Latency(statistic, Span::from_secs(rounded(seconds, 3)).max(floor))
                }
            };
            Some(Clause { class: class.clone(), condition })
        };
        Some(Slo { clauses: self.clauses.iter().map(clause).collect::<Option<_>>()? })
    }

    /// The same as an [`Slo`], if none of its limits is relative.
    pub fn absolute(&self) -> Option<Slo> {
        self.resolve(|_, _| None)
    }
}

impl From<&Slo> for SloSpec {
    fn from(slo: &Slo) -> Self {
        let condition = |clause: &Clause| match clause.condition {
            SloCondition::Latency(statistic, limit) => SloCondition::Latency(statistic, LatencyLimit::Absolute(limit)),
            SloCondition::Errors(share) => SloCondition::Errors(share),
        };
        let clause = |clause: &Clause| Clause { class: clause.class.clone(), condition: condition(clause) };
        Self { clauses: slo.clauses.iter().map(clause).collect() }
    }
}

impl SloCondition {
    /// The share of the SLO budget that the tally uses; the condition holds up to 1. It is the mean over its limit, or
    /// the share of misses over the share allowed. Both are averages over requests, so tallies pool without bias.
    pub fn budget_used(&self, tally: &Tally) -> f64 {
        let of_budget = |misses: u64, allowed: f64| match misses {
            0 => 0.0,
            // The slack absorbs the rounding of 1 - 0.99.
            _ => misses as f64 / (tally.scheduled() as f64 * allowed * (1.0 + 1e-9)),
        };
        match *self {
            Self::Errors(share) => of_budget(tally.errors(), share.0),
            Self::Latency(Statistic::Percentile(share), limit) => of_budget(tally.misses(limit.0), 1.0 - share.0),
            Self::Latency(Statistic::Mean, limit) => match Statistic::Mean.of(tally) {
                Some(mean) => mean.div_duration_f64(limit.0),
                None => of_budget(tally.errors(), 0.0),
            },
        }
    }

    pub fn holds(&self, tally: &Tally) -> bool {
        self.budget_used(tally) <= 1.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tally::RequestOutcome;

    fn tally(outcomes: &[(u32, RequestOutcome)]) -> Tally {
        let mut tally = Tally::FINE;
        outcomes.iter().for_each(|&(count, outcome)| (0..count).for_each(|_| tally.record(outcome)));
        tally
    }

    fn holds(clause: &str, tally: &Tally) -> bool {
        clause.parse::<Slo>().unwrap().clauses[0].condition.holds(tally)
    }

    const QUICK: RequestOutcome = RequestOutcome::Ok(Duration::from_millis(1));

    #[test]
    fn whatever_is_not_ok_misses_a_percentile() {
        for bad in [
            RequestOutcome::Failed,
            RequestOutcome::Unsent,
            RequestOutcome::TimedOut(Duration::ZERO),
            RequestOutcome::Ok(Duration::from_secs(1)),
        ] {
            assert!(holds("p99<20ms", &tally(&[(99, QUICK), (1, bad)])), "{bad:?}");
            assert!(!holds("p99<20ms", &tally(&[(98, QUICK), (2, bad)])), "{bad:?}");
        }
    }

    #[test]
    fn a_timeout_enters_the_mean_at_its_length() {
        let tally = tally(&[(999, QUICK), (1, RequestOutcome::TimedOut(Duration::from_millis(5001)))]);
        assert_eq!(Statistic::Mean.of(&tally), Some(Duration::from_millis(6)));
        assert!(!holds("mean<5ms", &tally));
    }

    #[test]
    fn a_mean_without_responses_does_not_hold() {
        assert!(!holds("mean<5ms", &tally(&[(10, RequestOutcome::Failed)])));
    }

    #[test]
    fn relative_limits_resolve_against_light_load() {
        let resolved =
            |spec: SloSpec, micros| spec.resolve(|_, _| Some(Duration::from_micros(micros))).unwrap().to_string();
        assert_eq!(resolved("mean<5x".parse().unwrap(), 1234), "mean<6.17ms,errors<0.1%");
        assert_eq!(resolved(SloSpec::default_for_search(), 1000), "p99<20ms,errors<0.1%");
        assert_eq!(resolved(SloSpec::default_for_search(), 30_000), "p99<150ms,errors<0.1%");
    }
}
