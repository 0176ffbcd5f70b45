//! `corewise report`.

use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::folder;
use corewise_model::answer::{Answer, Problem, ProblemCode};
use corewise_model::run::Run;

/// Show a run's answer again, and write its report.html anew
#[derive(Args)]
pub struct Arguments {
    /// The run folder
    run: PathBuf,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<Answer, Problem> {
    let (path, run) = (arguments.run.display().to_string(), folder::read(&arguments.run)?);
    write(&arguments.run, &run)?;
    let unfinished =
        || ProblemCode::Interrupted.because(format!("the run is unfinished, after {} trials", run.trials.len()));
    Ok(Answer { run: Some(path), ..run.answer.clone().unwrap_or_else(|| unfinished().into()) })
}

pub fn write(path: &Path, run: &Run) -> Result<(), Problem> {
    folder::save_report(path, &corewise_report::html(run).map_err(|error| ProblemCode::Internal.because(error))?)
}
