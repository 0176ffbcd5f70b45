//! Questions: strategies that pick the next trial from the ones so far, then conclude. No socket, process or clock.

mod capacity;
mod course;
mod doubts;
mod load;
mod probe;

use corewise_model::answer::{Answer, Problem};
use corewise_model::trial::{Trial, TrialSpec};

pub use capacity::CapacityQuestion;
pub use doubts::doubts_of;
pub use load::LoadQuestion;

/// Where trials are run.
pub trait Lab {
    /// What befalls the server is the trial's outcome. An error means that corewise was interrupted or itself failed.
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial, Problem>;
}

/// A pure function of any history of trials, whether or not it chose them. That is what lets a run be resumed.
pub trait Question {
    fn next(&self, history: &[Trial]) -> Step;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Run(TrialSpec),
    Conclude(Answer),
}

/// Runs the trials that `question` wants after `history`, until it concludes.
pub fn ask(question: &impl Question, lab: &mut impl Lab, mut history: Vec<Trial>) -> Result<Answer, Problem> {
    loop {
        match question.next(&history) {
            Step::Run(spec) => history.push(lab.run(&spec)?),
            Step::Conclude(answer) => return Ok(answer),
        }
    }
}
