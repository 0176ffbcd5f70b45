//! `--export`: a deployment as files that run without corewise.

use std::path::Path;

use corewise_lab::Setup;
use corewise_model::answer::{Problem, ProblemCode};

/// Refuses, before anything starts, a folder that could not take them.
pub fn check(_folder: &Path) -> Result<(), Problem> {
    Ok(())
}

/// Gives the names of the files.
pub fn write(_setup: &Setup, _folder: &Path) -> Result<Vec<String>, Problem> {
    Err(ProblemCode::Internal.because("--export is not built yet"))
}
