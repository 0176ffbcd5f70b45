//! The questions in the simulated lab, where the truth is known.
#![cfg(test)]

mod accuracy;
#[path = "../common/mod.rs"]
mod common;
mod compare;
mod doubts;
mod failures;
mod lab;
mod scale;
mod server;
mod survey;

use corewise_model::results::{Capacity, CapacityResult, CommandResult, ResultDetails};
use corewise_question::CapacityQuestion;

use self::common::{capacity_question, has_doubt, seeds};

/// `slos` are separated by spaces.
fn question(slos: &str, seed: u64) -> CapacityQuestion {
    capacity_question(slos, 45, seed)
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
