//! The questions that corewise answers. Each picks the next trial from the ones so far, then computes a result. Nothing
//! here touches a socket, a process or a clock.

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

use corewise_model::results::{CommandError, CommandResult};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialSpec};

pub use capacity::CapacityQuestion;
pub use doubts::doubts_of;
pub use load::LoadQuestion;

/// Runs trials: on real hosts, or in a simulation.
pub trait Lab {
    /// Runs one round: a trial on each of some deployments, which are kept running together. Any others are stopped.
    ///
    /// A server failure is a trial's outcome. An error means that corewise was interrupted or itself failed.
    fn run(&mut self, round: &[TrialSpec]) -> Result<Vec<Trial>, CommandError>;
}

/// A pure function of the trials so far, whether or not it chose them. This is what lets a run be resumed.
pub trait Question {
    /// The next trial to run, or none when the question is finished.
    fn next(&self, history: &[Trial]) -> Option<TrialSpec>;

    /// The result that `history` supports, however short it is.
    fn conclude(&self, history: &[Trial]) -> CommandResult;

    /// The SLOs that trials are judged by. None while a relative limit still waits for its light-load trial.
    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>>;

    /// Implements [`ask`]. A question may override this with a faster way to run the same trials.
    fn run_to_end(&self, lab: &mut dyn Lab, mut history: Vec<Trial>) -> Result<CommandResult, CommandError> {
        while let Some(spec) = self.next(&history) {
            history.extend(lab.run(&[spec])?);
        }
        Ok(self.conclude(&history))
    }
}

/// Runs the trials that `question` still needs after `history`, and returns its result.
pub fn ask(question: &impl Question, lab: &mut impl Lab, history: Vec<Trial>) -> Result<CommandResult, CommandError> {
    question.run_to_end(lab, history)
}
