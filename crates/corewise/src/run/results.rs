//! Writes a run's result and its HTML report to its folder.

use std::path::Path;

use corewise_lab::folder::{self, RunFolder};
use corewise_model::results::{CommandError, CommandResult, ErrorCode};
use corewise_model::run::StoredRun;

use super::shareable;

pub fn store(folder: &RunFolder, result: &CommandResult) -> Result<(), CommandError> {
    folder.save_result(result)?;
    write_report(folder.path(), &shareable::read(folder.path())?)
}

pub fn write_report(path: &Path, run: &StoredRun) -> Result<(), CommandError> {
    folder::save_report(path, &corewise_report::html(run).map_err(|error| ErrorCode::Internal.with_message(error))?)
}

/// What stands in for the result of a run that was cut short after so many trials.
pub fn unfinished(trials: usize) -> CommandError {
    let unit = if trials == 1 { "trial" } else { "trials" };
    ErrorCode::Interrupted.with_message(format!("the run is unfinished, after {trials} {unit}"))
}
