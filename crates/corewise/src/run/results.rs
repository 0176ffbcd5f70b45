//! Writes a run's result and its HTML report to its folder.

use std::path::Path;

use corewise_lab::folder::{self, Folder};
use corewise_model::results::{Answer, Problem, ProblemCode};
use corewise_model::run::Run;

use super::shareable;

pub fn store(folder: &Folder, result: &Answer) -> Result<(), Problem> {
    folder.save_answer(result)?;
    write_report(folder.path(), &shareable::read(folder.path())?)
}

pub fn write_report(path: &Path, run: &Run) -> Result<(), Problem> {
    folder::save_report(path, &corewise_report::html(run).map_err(|error| ProblemCode::Internal.because(error))?)
}

/// What stands in for the result of a run that was cut short after so many trials.
pub fn unfinished(trials: usize) -> Problem {
    let unit = if trials == 1 { "trial" } else { "trials" };
    ProblemCode::Interrupted.because(format!("the run is unfinished, after {trials} {unit}"))
}
