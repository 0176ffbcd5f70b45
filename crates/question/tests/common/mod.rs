//! Helpers shared by the tests that use a simulated lab.

use std::ops::Range;

use corewise_model::load::LoadScale;
use corewise_model::results::CommandResult;
use corewise_model::units::Span;
use corewise_question::CapacityQuestion;

/// `slos` are separated by spaces.
pub fn capacity_question(slos: &str, seconds: u64, seed: u64) -> CapacityQuestion {
    CapacityQuestion {
        goals: slos.split(' ').map(|slo| slo.parse().unwrap()).collect(),
        budget: Span::from_millis(1000 * seconds),
        max_rate: None,
        connection_cap: None,
        warmup: None,
        seed,
        scale: LoadScale::REQUESTS,
        expected: None,
    }
}

/// The seeds start at `$FIRST_SEED`, so that accuracy can be checked on other seeds than the constants were tuned on.
pub fn seeds(count: u64) -> Range<u64> {
    let first = std::env::var("FIRST_SEED").map_or(0, |first| first.parse().unwrap());
    first..first + count
}

pub fn has_doubt(result: &CommandResult, code: &str) -> bool {
    result.doubts.iter().any(|doubt| doubt.code.as_str() == code)
}
