//! `compare` and `tune` in a lab of formulas, where the truth is known and a run takes milliseconds.
#![cfg(test)]

mod compare;
mod lab;
mod tune;

use std::ops::Range;

use corewise_model::answer::{Answer, Interval};
use corewise_model::trial::Scale;
use corewise_model::units::Span;
use corewise_question::CapacityQuestion;

fn search(seconds: u64, seed: u64) -> CapacityQuestion {
    CapacityQuestion {
        goals: vec![format!("mean<{}s", lab::LIMIT).parse().unwrap()],
        budget: Span::from_millis(1000 * seconds),
        max_rate: None,
        connection_cap: None,
        warmup: None,
        seed,
        scale: Scale::REQUESTS,
        expected: None,
    }
}

/// They begin at `FIRST_SEED`, so that figures can be taken on others than the constants were chosen on.
fn seeds(count: u64) -> Range<u64> {
    let first = std::env::var("FIRST_SEED").map_or(0, |first| first.parse().unwrap());
    first..first + count
}

/// The share of the runs of which something holds, which is also printed.
fn rate<T>(what: &str, runs: &[T], holds: impl Fn(&T) -> bool) -> f64 {
    let rate = runs.iter().filter(|run| holds(run)).count() as f64 / runs.len() as f64;
    println!("{what}: {:.1}% of {}", 100.0 * rate, runs.len());
    rate
}

fn covers(interval: Interval, truth: f64) -> bool {
    interval.low <= truth && interval.high.is_some_and(|high| truth <= high)
}

fn has_doubt(answer: &Answer, code: &str) -> bool {
    answer.doubts.iter().any(|doubt| doubt.code == code)
}
