//! The failed requests of a capacity search: their causes, and whether they occur at any load.

use corewise_model::failure::Failure;
use corewise_model::measurement::Measurement;
use corewise_model::slo::{Clause, SloCondition};
use corewise_model::tally::Tally;
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;

use super::evidence::Evidence;
use super::question::Level;

/// When this many errors are expected, the chance of seeing none is 5%.
const SIGNIFICANT_COUNT: f64 = 3.0;

fn up_to<'a>(level: Level, evidence: &Evidence<'a>) -> impl Iterator<Item = &'a Measurement> {
    evidence.valid().filter(move |obs| obs.level <= level).filter_map(|obs| obs.trial.measurement())
}

fn tally(level: Level, class: Option<&str>, evidence: &Evidence) -> Tally {
    Tally::sum(&Vec::from_iter(up_to(level, evidence).map(|measured| measured.observed(class))))
}

/// The share of failed requests in all valid trials up to `level`.
pub fn share(level: Level, evidence: &Evidence) -> Share {
    let all = tally(level, None, evidence);
    Share::of(all.errors() as f64, all.scheduled() as f64)
}

pub fn failures(level: Level, evidence: &Evidence) -> Vec<Failure> {
    Failure::merged(up_to(level, evidence).flat_map(|measured| measured.failures.clone()))
}

/// The error clause that is broken whatever the load, with the error rate. Trials with few requests pass it by luck, so
/// passes and failures are mixed and a curve through them could cross anywhere.
pub fn at_any_load<'a>(evidence: &Evidence<'a>) -> Option<(&'a Clause, Share)> {
    let passed = evidence.highest_pass()?;
    evidence.slo.clauses.iter().find_map(|clause| {
        let (SloCondition::Errors(allowed), class) = (clause.condition, clause.class.as_deref()) else { return None };
        let breaks = |measured: &Measurement| !clause.condition.holds(&measured.observed(class));
        let broken = evidence.with(Verdict::Fail).filter(|obs| obs.trial.measurement().is_some_and(breaks));
        let lightest = broken.map(|obs| obs.level).reduce(f64::min).filter(|&level| level <= passed)?;

        let (all, below) = (tally(passed, class, evidence), tally(lightest.next_down(), class, evidence));
        let (errors, expected) = (all.errors() as f64, allowed.0 * all.scheduled() as f64);
        // Overload causes timeouts too, so only failures count. They must exceed the budget by 3 standard deviations.
        let is_sure = all.failed as f64 > expected + SIGNIFICANT_COUNT * (1.0 + expected.sqrt());
        let share = Share::of(errors, all.scheduled() as f64);
        let lighter_loads_are_clean = share.0 * below.scheduled() as f64 >= SIGNIFICANT_COUNT;
        (is_sure && !lighter_loads_are_clean).then_some((clause, share))
    })
}
