//! Warns before a run that its budget is too short for the rounds that a confidence interval needs.

use corewise_model::units::Span;
use corewise_question::CapacityQuestion;

use crate::output::note;

/// An overrun up to this factor is within the error of the forecast.
const TOLERATED_OVERRUN: f64 = 1.1;

pub fn warn(search: &CapacityQuestion, expected: Span) {
    if expected.div_duration_f64(*search.budget) > TOLERATED_OVERRUN {
        let shorter = match search.scale.think_cycle.is_zero() {
            true => "Fewer deployments take less.",
            false => "Each trial waits for the think times of virtual users; a smaller workload.think shortens them.",
        };
        let (seconds, budget) = (expected.as_secs_f64().ceil(), search.budget);
        note(&format!(
            "The fewest rounds that give a confidence interval take about {seconds}s, more than --budget {budget}."
        ));
        note(shorter);
    }
}
