//! `corewise report`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::folder;
use corewise_model::answer::{Answer, Problem, ProblemCode};
use corewise_model::refuse;
use corewise_model::run::Run;
use corewise_model::text::BadInput;

use super::unwritable;
use crate::output;

const STANDARD_OUTPUT: &str = "-";

/// Show a run's answer again and write its report.html anew, or export its trials
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise report corewise-runs/20250301-120000-capacity
  corewise report corewise-runs/20250301-120000-capacity --csv trials.csv --hdr latency.hlog
  corewise report corewise-runs/20250301-120000-capacity --csv - | grep ,fail,")]
pub struct Arguments {
    /// The run folder
    run: PathBuf,
    /// Write a row for each trial and class to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write the latencies as an HdrHistogram log, likewise
    #[arg(long, value_name = "FILE")]
    hdr: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<Answer, Problem> {
    refuse_clashes(arguments)?;
    let Arguments { run: path, csv, hdr, json } = arguments;
    let run = folder::read(path)?;
    csv.iter().try_for_each(|file| export(file, |out| corewise_report::csv(&run, out)))?;
    hdr.iter().try_for_each(|file| export(file, |out| corewise_report::histogram_log(&run, out)))?;
    // An export leaves the folder as it is, which may be read-only, and says nothing unless it is asked to.
    if csv.is_none() && hdr.is_none() {
        write(path, &run)?;
    } else if !json {
        return Ok(Answer::new(None, Vec::new(), None));
    }
    let unfinished =
        || ProblemCode::Interrupted.because(format!("the run is unfinished, after {} trials", run.trials.len()));
    Ok(Answer { run: Some(path.display().to_string()), ..run.answer.clone().unwrap_or_else(|| unfinished().into()) })
}

pub fn write(path: &Path, run: &Run) -> Result<(), Problem> {
    folder::save_report(path, &corewise_report::html(run).map_err(|error| ProblemCode::Internal.because(error))?)
}

fn refuse_clashes(Arguments { run, csv, hdr, json }: &Arguments) -> Result<(), BadInput> {
    match (csv, hdr) {
        _ if let Some(file) = csv.iter().chain(hdr).find(|file| folder::owns(run, file)) => {
            refuse!("'{}' is part of the run; name another file", file.display())
        }
        (Some(csv), Some(hdr)) if csv == hdr => refuse!("--csv and --hdr cannot both write to '{}'", csv.display()),
        _ if *json && csv.iter().chain(hdr).any(|file| file == STANDARD_OUTPUT) => {
            refuse!("--json takes standard output, so name a file in place of '{STANDARD_OUTPUT}'")
        }
        _ => Ok(()),
    }
}

fn export(file: &Path, fill: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> Result<(), Problem> {
    let because = |code| unwritable(file, code);
    let mut bytes = Vec::new();
    fill(&mut bytes).map_err(because(ProblemCode::Internal))?;
    let written = if file == STANDARD_OUTPUT {
        output::print(&String::from_utf8_lossy(&bytes))
    } else {
        File::create(file).map_err(because(ProblemCode::BadInput))?.write_all(&bytes)
    };
    written.map_err(because(ProblemCode::Internal))
}
