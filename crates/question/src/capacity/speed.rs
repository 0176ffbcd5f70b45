//! Capacity under recorded traffic. The search models noise and trial lengths in requests, so it runs in requests per
//! second, and its loads and results are converted to and from replay speeds here.

use corewise_model::load::{Load, LoadScale, LoadUnit};
use corewise_model::results::{Capacity, CommandResult, Interval, ResultDetails};
use corewise_model::trial::Trial;
use corewise_model::units::Rate;

use super::question::CapacityQuestion;

/// Converts a result in requests per second to speeds.
pub fn result_in_speeds(question: &CapacityQuestion, mut result: CommandResult) -> CommandResult {
    let speed = |rate: f64| rate / question.scale.requests_per_level;
    let convert = |capacity: &mut Capacity| {
        let Interval { estimate, low, high } = capacity.interval;
        capacity.interval = Interval { estimate: estimate.map(speed), low: speed(low), high: high.map(speed) };
        capacity.unit = LoadUnit::Speed;
    };
    if let Some(ResultDetails::Capacity(found)) = &mut result.details {
        found.capacity.iter_mut().for_each(convert);
        for objective in &mut found.objectives {
            objective.capacity.iter_mut().for_each(convert);
            objective.at_capacity.iter_mut().for_each(|at| at.load = as_speed(at.load, question.scale));
        }
    }
    result
}

/// The same question and trials, with loads in requests per second.
pub fn in_requests(question: &CapacityQuestion, history: &[Trial]) -> (CapacityQuestion, Vec<Trial>) {
    let rate = |speed: f64| speed * question.scale.requests_per_level;
    // Rounding on the way there and back must not leave a trial at the highest rate just under it.
    let highest = question.max_rate.unwrap_or(Rate::HIGHEST).0;
    let mut history = history.to_vec();
    for trial in &mut history {
        if let Load::Speed(speed) = trial.spec.load {
            let is_highest = rate(speed) > highest * (1.0 - 1e-9);
            trial.spec.load = Load::Rate(Rate(if is_highest { rate(speed).max(highest) } else { rate(speed) }));
        }
    }
    let expected = question.expected.map(rate);
    (CapacityQuestion { scale: LoadScale::REQUESTS, expected, ..question.clone() }, history)
}

pub fn as_speed(load: Load, scale: LoadScale) -> Load {
    if let Load::Rate(Rate(rate)) = load { Load::Speed(rate / scale.requests_per_level) } else { load }
}
