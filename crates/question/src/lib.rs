//! Questions: strategies that pick the next trial from the ones so far, then conclude. No socket, process or clock.

mod capacity;
pub mod compare;
pub mod cost;
pub mod diagnosis;
mod doubts;
pub mod explain;
pub mod gain;
mod load;
mod probe;
pub mod replay;
pub mod scale;
pub mod signatures;
pub mod survey;
pub mod tune;

use corewise_model::answer::{Answer, Problem};
use corewise_model::slo::Slo;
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
    /// The trial that it wants next, or none when it is ready to conclude.
    fn next(&self, history: &[Trial]) -> Option<TrialSpec>;

    /// The answer that `history` supports, however short it is.
    fn conclude(&self, history: &[Trial]) -> Answer;

    /// What trials are judged by; none while a limit is relative to a light load that has not been measured.
    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>>;

    /// What [`ask`] does. A question may have a quicker way to the same trials.
    fn pursue(&self, lab: &mut dyn Lab, mut history: Vec<Trial>) -> Result<Answer, Problem> {
        while let Some(spec) = self.next(&history) {
            history.push(lab.run(&spec)?);
        }
        Ok(self.conclude(&history))
    }
}

/// Runs the trials that `question` wants after `history`, and concludes.
pub fn ask(question: &impl Question, lab: &mut impl Lab, history: Vec<Trial>) -> Result<Answer, Problem> {
    question.pursue(lab, history)
}
