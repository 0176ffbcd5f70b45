//! Tests `compare` and `tune` in an analytic lab, where the truth is known and a run takes milliseconds.
#![cfg(test)]

#[path = "../common/mod.rs"]
mod common;
mod compare;
mod lab;
mod tune;

use corewise_model::results::Interval;
use corewise_question::CapacityQuestion;

use self::common::{capacity_question, has_doubt, seeds};

fn search(seconds: u64, seed: u64) -> CapacityQuestion {
    capacity_question(&format!("mean<{}s", lab::MEAN_LIMIT), seconds, seed)
}

/// Prints and returns the share of the runs for which `holds` is true.
fn rate<T>(what: &str, runs: &[T], holds: impl Fn(&T) -> bool) -> f64 {
    let rate = runs.iter().filter(|run| holds(run)).count() as f64 / runs.len() as f64;
    println!("{what}: {:.1}% of {}", 100.0 * rate, runs.len());
    rate
}

fn covers(interval: Interval, truth: f64) -> bool {
    interval.low <= truth && interval.high.is_some_and(|high| truth <= high)
}
