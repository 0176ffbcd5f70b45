//! `corewise report`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::folder;
use corewise_lab::writing::{self, OutputFile, Overwrite, Readers};
use corewise_model::answer::{Answer, Problem, ProblemCode};
use corewise_model::refuse;
use corewise_model::run::Run;
use corewise_model::text::BadInput;

use super::cost;
use crate::output::{self, note};
use crate::secrets::shareable;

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
    /// Replace those files if they exist
    #[arg(long)]
    force: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

/// Runs a corewise command, given by its words, within this process.
type RunCommand<'a> = &'a dyn Fn(Vec<OsString>) -> Result<Answer, Problem>;

pub fn run(arguments: &Arguments, run_command: RunCommand) -> Result<Answer, Problem> {
    refuse_clashes(arguments)?;
    let Arguments { run: path, csv, hdr, force, json } = arguments;
    let claim = |file: &Option<PathBuf>| {
        let overwrite = Overwrite { force: *force, inputs: &[] };
        let named = file.as_ref().filter(|file| *file != STANDARD_OUTPUT);
        named.map(|file| OutputFile::claim(file, overwrite, Readers::Anyone)).transpose()
    };
    let (csv_file, hdr_file) = (claim(csv)?, claim(hdr)?);
    if let Some((file, _)) = csv_file.as_ref().zip(hdr_file.as_ref()).filter(|(one, other)| one.is_also(other)) {
        return Err(BadInput(format!("--csv and --hdr cannot both write to '{}'", file.path().display())).into());
    }
    let (mut run, name) = (shareable::read(path)?, Some(path.display().to_string()));
    let is_damaged = folder::has_damaged_result(path);
    if is_damaged {
        match conclude_again(path, &run, run_command) {
            Ok(answer) => run.answer = Some(Answer { run: name.clone(), ..answer }),
            Err(problem) => {
                note(&format!("The run's result.json is damaged, and cannot be made again here: {problem}"))
            }
        }
    }
    csv.as_ref().map(|_| export(csv_file, |out| corewise_report::csv(&run, out))).transpose()?;
    hdr.as_ref().map(|_| export(hdr_file, |out| corewise_report::histogram_log(&run, out))).transpose()?;
    // An export leaves the folder as it is, and says nothing unless it is asked to.
    let is_export = csv.is_some() || hdr.is_some();
    if is_export && !json {
        return Ok(Answer::new(None, Vec::new(), None));
    }
    // A report from before the damage says more than one without the result would.
    let failure =
        if is_export || (is_damaged && run.answer.is_none()) { None } else { rewrite(path, &run, is_damaged).err() };
    let answer = run.answer.unwrap_or_else(|| unfinished(run.trials.len()).into());
    let answer = Answer { run: name, ..answer };
    match failure {
        // With --json, the one object on standard output is the failure.
        Some(problem) if *json => Err(problem),
        Some(problem) => {
            output::show(&answer, false);
            Err(problem)
        }
        None => Ok(answer),
    }
}

pub fn unfinished(trials: usize) -> Problem {
    ProblemCode::Interrupted.because(format!("the run is unfinished, after {trials} trials"))
}

/// Asks the run's own command for the conclusion of its stored trials.
fn conclude_again(path: &Path, run: &Run, run_command: RunCommand) -> Result<Answer, Problem> {
    let (path, here) = (std::path::absolute(path).unwrap_or(path.to_owned()), std::env::current_dir());
    // The study's relative paths count from there.
    drop(run.facts.directory.as_ref().map(std::env::set_current_dir));
    let answer = match run.facts.question.as_str() {
        "cost" => {
            cost::conclude(&run.study, Path::new(&run.facts.target).parent().unwrap_or(&path)).map_err(Into::into)
        }
        question @ ("capacity" | "load" | "replay" | "scale" | "explain" | "tune" | "compare" | "survey") => {
            let study = path.join(folder::STUDY);
            run_command(vec![question.into(), "--study".into(), study.into(), "--conclude".into(), path.into()])
        }
        question => Err(BadInput(format!("it is a run of {question}")).into()),
    };
    drop(here.map(std::env::set_current_dir));
    match answer? {
        Answer { error: Some(problem @ Problem { code: ProblemCode::BadInput, .. }), .. } => Err(problem),
        answer => Ok(answer),
    }
}

/// Writes the report and, if it was damaged, the result. A folder that is read-only stays as it is.
fn rewrite(path: &Path, run: &Run, is_damaged: bool) -> Result<(), Problem> {
    if let Err(Problem { code: ProblemCode::BadInput, message }) = writing::check_room_for_folder(path) {
        note(&format!("The folder stays as it is: {message}"));
        return Ok(());
    }
    run.answer.iter().filter(|_| is_damaged).try_for_each(|answer| folder::save_answer(path, answer))?;
    write(path, run)
}

pub fn write(path: &Path, run: &Run) -> Result<(), Problem> {
    folder::save_report(path, &corewise_report::html(run).map_err(|error| ProblemCode::Internal.because(error))?)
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

/// To standard output if there is no file.
fn export(file: Option<OutputFile>, fill: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> Result<(), Problem> {
    let failed = |error| writing::unwritten(Path::new("the export"), error);
    let mut bytes = Vec::new();
    fill(&mut bytes).map_err(failed)?;
    file.map_or_else(|| output::print(&String::from_utf8_lossy(&bytes)).map_err(failed), |file| file.write(&bytes))
}
