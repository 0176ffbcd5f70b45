//! The questions that corewise answers. Each picks the next trials from the ones so far, then computes a result. Nothing
//! here touches a socket, a process or a clock.
//!
//! Every search for a capacity runs its trials through [`driver`], and concludes through [`estimate`] and [`paired`].

mod capacity;
pub mod compare;
pub mod cost;
pub mod diagnosis;
mod doubts;
mod driver;
mod estimate;
pub mod explain;
pub mod gain;
mod load;
mod paired;
mod probe;
pub mod replay;
pub mod scale;
mod search;
pub mod signatures;
mod sizing;
pub mod survey;
mod transcript;
pub mod tune;

use corewise_model::results::{CommandError, CommandResult};
use corewise_model::slo::Slo;
use corewise_model::trial::{Trial, TrialSpec};

pub use doubts::doubts_of;
pub use load::LoadQuestion;
pub use probe::halt_error;
pub use search::CapacityQuestion;
pub use sizing::SizingQuestion;
pub use transcript::ProbeQuestion;

/// Runs trials: on real hosts, or in a simulation.
pub trait Lab {
    /// Runs one round: a trial on each of some deployments, which are kept running together. Any others are stopped.
    ///
    /// A server failure is a trial's outcome. An error means that corewise was interrupted or itself failed.
    fn run(&mut self, round: &[TrialSpec], history: &[Trial]) -> Result<Vec<Trial>, CommandError>;
}

/// A pure function of the trials so far, whether or not it chose them. This is what lets a run be resumed.
pub trait Question {
    /// The next round of trials to run. It is empty when the question is finished.
    fn next(&self, history: &[Trial]) -> Vec<TrialSpec>;

    /// The result that `history` supports, however short it is.
    fn conclude(&self, history: &[Trial]) -> CommandResult;

    /// The SLOs that trials are judged by. None while a relative limit still waits for its light-load trial.
    fn slos(&self, history: &[Trial]) -> Option<Vec<Slo>>;
}

/// Adds the trials that `question` still needs to `history`, and returns its result. If the lab fails, that is the error of
/// whatever the finished trials support.
pub fn ask(question: &dyn Question, lab: &mut dyn Lab, history: &mut Vec<Trial>) -> CommandResult {
    while let round @ [_, ..] = &question.next(history)[..] {
        match lab.run(round, history) {
            Ok(trials) => history.extend(trials),
            Err(error) => return CommandResult { error: Some(error), ..question.conclude(history) },
        }
    }
    question.conclude(history)
}
