//! `corewise report`.

use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::folder::{self, RunFolder};
use corewise_lab::writing::{self, OutputFile, Overwrite, Readers};
use corewise_model::refuse;
use corewise_model::results::{CommandError, CommandResult, ErrorCode, ResultDetails};
use corewise_model::run::{RunMetadata, StoredRun};
use corewise_model::text::BadInput;
use corewise_question::{LoadQuestion, Question};

use super::{capacity, compare, cost, explain, load, replay, scale, survey, tune};
use crate::output::{self, note};
use crate::run::{RunMode, RunRequest, results, shareable};
use crate::run_command::RunCommand;
use crate::study::{Study, values};

const STANDARD_OUTPUT: &str = "-";

/// Show a run's result and regenerate its report.html, or export its trials
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise report corewise-runs/20250301-120000-capacity
  corewise report corewise-runs/20250301-120000-capacity --csv trials.csv --hdr latency.hlog
  corewise report corewise-runs/20250301-120000-capacity --csv - | grep ,fail,")]
pub struct Arguments {
    /// The run folder
    run: PathBuf,
    /// Give the run this title, the heading of its HTML and Markdown reports
    #[arg(long, value_name = "TEXT", value_parser = values::title, conflicts_with_all = ["csv", "hdr"])]
    title: Option<String>,
    /// Write a row for each trial and request class to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write the latencies as an HdrHistogram log to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    hdr: Option<PathBuf>,
    /// Replace those files if they exist
    #[arg(long)]
    force: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<CommandResult, CommandError> {
    refuse_clashes(&arguments)?;
    let Arguments { run: path, title, csv, hdr, force, json } = &arguments;
    let claim = |file: &Option<PathBuf>| {
        let overwrite = Overwrite { force: *force, inputs: &[] };
        let named = file.as_ref().filter(|file| *file != STANDARD_OUTPUT);
        named.map(|file| OutputFile::claim(file, overwrite, Readers::Anyone)).transpose()
    };
    let (csv_file, hdr_file) = (claim(csv)?, claim(hdr)?);
    if let Some((file, _)) = csv_file.as_ref().zip(hdr_file.as_ref()).filter(|(one, other)| one.is_same_file(other)) {
        return Err(BadInput(format!("--csv and --hdr cannot both write to '{}'", file.path().display())).into());
    }
    title.iter().try_for_each(|title| retitle(path, title))?;
    let (mut run, name) = (shareable::read(path)?, Some(path.display().to_string()));
    let is_damaged = folder::has_damaged_result(path);
    if is_damaged {
        match conclude_again(path, &run) {
            Ok(result) => run.result = Some(CommandResult { run: name.clone(), ..result }),
            Err(error) => note(&format!("The run's result.json is damaged, and cannot be made again here: {error}")),
        }
    }
    csv.as_ref().map(|_| export(csv_file, |out| corewise_report::csv(&run, out))).transpose()?;
    hdr.as_ref().map(|_| export(hdr_file, |out| corewise_report::histogram_log(&run, out))).transpose()?;
    // An export leaves the folder as it is, and prints no result without --json.
    let is_export = csv.is_some() || hdr.is_some();
    if is_export && !json {
        return Ok(CommandResult::new(None, Vec::new(), None));
    }
    // A report from before the damage says more than one without the result would.
    let failure =
        if is_export || (is_damaged && run.result.is_none()) { None } else { rewrite(path, &run, is_damaged).err() };
    let result = run.result.unwrap_or_else(|| results::unfinished(run.trials.len()).into());
    let result = CommandResult { run: name, ..result };
    match failure {
        // With --json, the one object on standard output is the failure.
        Some(error) if *json => Err(error),
        Some(error) => {
            output::show(&result, false);
            Err(error)
        }
        None => Ok(result),
    }
}

/// Computes the result again from the run's stored trials.
fn conclude_again(path: &Path, run: &StoredRun) -> Result<CommandResult, CommandError> {
    let (path, here) = (std::path::absolute(path).unwrap_or(path.to_owned()), std::env::current_dir());
    // The study's paths are relative to that folder.
    drop(run.metadata.directory.as_ref().map(std::env::set_current_dir));
    let result = conclude(&path, run);
    drop(here.map(std::env::set_current_dir));
    match result? {
        CommandResult { error: Some(error @ CommandError { code: ErrorCode::BadInput, .. }), .. } => Err(error),
        result => Ok(result),
    }
}

fn conclude(path: &Path, run: &StoredRun) -> Result<CommandResult, CommandError> {
    let measure = match RunCommand::of(&run.metadata) {
        Some(RunCommand::Capacity) => capacity::measure,
        Some(RunCommand::Load) => load::measure,
        Some(RunCommand::Replay) => replay::measure,
        Some(RunCommand::Scale) => scale::measure,
        Some(RunCommand::Explain) => explain::measure,
        Some(RunCommand::Tune) => tune::measure,
        Some(RunCommand::Compare) => compare::measure,
        Some(RunCommand::Survey) => survey::measure,
        Some(RunCommand::Cost) => {
            return Ok(cost::conclude(&run.study, Path::new(&run.metadata.target).parent().unwrap_or(path))?);
        }
        Some(RunCommand::Probe) | None => {
            return Err(BadInput(format!("it is a run of {}", run.metadata.question)).into());
        }
    };
    let study = Study::read(&path.join(folder::STUDY))?;
    let request = RunRequest { study: study.clone(), mode: RunMode::Conclude(path.to_owned()), force: false };
    // The files that it read may be gone.
    measure(request).or_else(|error| match (RunCommand::of(&run.metadata), run.trials.last()) {
        (Some(RunCommand::Replay), Some(_)) => replay::from_trials(&study, run),
        (Some(RunCommand::Load), Some(last)) => {
            let slos = load::absolute_slos(&study.run.slo)?;
            Ok(LoadQuestion { spec: last.spec.clone(), slos }.conclude(&run.trials))
        }
        _ => Err(error),
    })
}

/// Stores a new title in the run's metadata, and in the Markdown summary of a comparison.
fn retitle(path: &Path, title: &str) -> Result<(), CommandError> {
    let (folder, run) = RunFolder::resume(path)?;
    folder.save_metadata(&RunMetadata { title: Some(title.to_owned()), ..run.metadata })?;
    match shareable::read(path)?.result.filter(|result| matches!(result.details, Some(ResultDetails::Compare(_)))) {
        Some(result) => folder::save_summary(path, &corewise_report::markdown(&result, Some(title))),
        None => Ok(()),
    }
}

/// Writes the report and, if it was damaged, the result. A folder that is read-only stays as it is.
fn rewrite(path: &Path, run: &StoredRun, is_damaged: bool) -> Result<(), CommandError> {
    if let Err(CommandError { code: ErrorCode::BadInput, message }) = writing::check_room_for_folder(path) {
        note(&format!("The folder stays as it is: {message}"));
        return Ok(());
    }
    run.result.iter().filter(|_| is_damaged).try_for_each(|result| folder::save_result(path, result))?;
    results::write_report(path, run)
}

fn refuse_clashes(Arguments { run, csv, hdr, json, .. }: &Arguments) -> Result<(), BadInput> {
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

/// Writes to standard output if there is no file.
fn export(
    file: Option<OutputFile>,
    fill: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>,
) -> Result<(), CommandError> {
    let failed = |error| writing::unwritten(Path::new("the export"), error);
    let mut bytes = Vec::new();
    fill(&mut bytes).map_err(failed)?;
    file.map_or_else(|| output::print(&String::from_utf8_lossy(&bytes)).map_err(failed), |file| file.write(&bytes))
}
