//! The questions in the simulated lab, where the truth is known.
#![cfg(test)]

mod accuracy;
mod compare;
mod doubts;
mod failures;
mod generator;
mod lab;
mod scale;
mod server;
mod survey;
mod tune;

use std::ops::Range;

use corewise_model::load::{LoadScale, LoadUnit};
use corewise_model::results::{Capacity, CapacityResult, CommandResult, Interval, ResultDetails};
use corewise_model::trial::{Trial, TrialSpec};
use corewise_model::units::Span;
use corewise_question::CapacityQuestion;

/// `slos` are separated by spaces.
fn question(slos: &str, seconds: f64, seed: u64) -> CapacityQuestion {
    CapacityQuestion {
        goals: slos.split(' ').map(|slo| slo.parse().unwrap()).collect(),
        budget: Span::from_secs(seconds),
        max_rate: None,
        connection_cap: None,
        warmup: None,
        seed,
        scale: LoadScale::REQUESTS,
    }
}

/// Users whose every page is one request.
fn users(think: f64) -> LoadScale {
    let think_cycle = Span::from_secs(think);
    LoadScale {
        unit: LoadUnit::Users,
        requests_per_level: 1.0 / think,
        think_cycle,
        think_time: Some(think_cycle),
        hold: None,
    }
}

/// `$SEEDS=1000..1200` selects other seeds than those that the constants were chosen on, and more of them.
fn seeds(count: u64) -> Range<u64> {
    let given = std::env::var("SEEDS").ok();
    given
        .as_ref()
        .and_then(|range| range.split_once(".."))
        .map_or(0..count, |(from, to)| from.parse().unwrap()..to.parse().unwrap())
}

/// Prints and returns the share of the runs for which `holds` is true.
fn rate<T>(what: &str, runs: &[T], holds: impl Fn(&T) -> bool) -> f64 {
    let rate = runs.iter().filter(|run| holds(run)).count() as f64 / runs.len() as f64;
    println!("{what}: {:.1}% of {}", 100.0 * rate, runs.len());
    rate
}

/// Each round of a history, with the trials before it.
fn rounds(history: &[Trial]) -> impl Iterator<Item = (&[Trial], Vec<TrialSpec>)> {
    let key = |Trial { spec, .. }: &Trial| (spec.stage, spec.phase, spec.round, spec.seed);
    history.chunk_by(move |one, next| key(one) == key(next)).scan(0, |done, round| {
        *done += round.len();
        Some((&history[..*done - round.len()], round.iter().map(|trial| trial.spec.clone()).collect()))
    })
}

fn covers(interval: Interval, truth: f64) -> bool {
    interval.low <= truth && interval.high.is_none_or(|high| truth <= high)
}

fn has_doubt(result: &CommandResult, code: &str) -> bool {
    result.doubts.iter().any(|doubt| doubt.code.as_str() == code)
}

/// The seconds in the remedy of the doubt with this code.
fn advised_budget(result: &CommandResult, code: &str) -> f64 {
    let doubt = result.doubts.iter().find(|doubt| doubt.code.as_str() == code);
    let named = doubt.and_then(|doubt| doubt.remedy.split([' ', ';', ',']).find_map(|word| word.parse::<Span>().ok()));
    named.unwrap_or_else(|| panic!("no budget in {:?}", result.doubts)).as_secs_f64()
}

fn details(result: &CommandResult) -> &CapacityResult {
    match &result.details {
        Some(ResultDetails::Capacity(details)) => details,
        _ => panic!("no details in {result:?}"),
    }
}

fn capacity(result: &CommandResult) -> Capacity {
    details(result).capacity.unwrap_or_else(|| panic!("no capacity in {result:?}"))
}
