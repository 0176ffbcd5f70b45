//! `corewise trace`.

mod anonymize;
mod input;
mod output;
mod record;
mod sample;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use corewise_model::answer::{Answer, Conclusion, Problem, ProblemCode};
use corewise_model::doubts::Doubt;
use corewise_model::trace::TraceInfo;
use corewise_trace::{Record, Recording, Survey};

use self::input::Input;
use self::output::Output;
use crate::secrets::redact::unread_line;
use crate::study::recording::without_values;

/// Record, import, anonymise and sample real traffic
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise trace info access.log.gz
  corewise trace import access.log.1 access.log -o week.trace
  corewise trace sample week.trace -o sample/")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    Record(record::Arguments),
    /// Show what a recording holds: its span, rate, methods, types and sizes
    #[command(after_help = "\
Examples:
  corewise trace info access.log.gz
  corewise trace info capture.pcap --since 10m --until 20m --json")]
    Info(Input),
    /// Store recordings as one trace, which is smaller, quicker to read, and can be entered at any time
    #[command(after_help = "Examples:\n  corewise trace import access.log.1 access.log -o week.trace")]
    Import {
        #[command(flatten)]
        input: Input,
        /// The trace to write
        #[arg(short, long, value_name = "FILE")]
        out: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
    Anonymize(anonymize::Arguments),
    Sample(sample::Arguments),
}

pub fn run(arguments: Arguments) -> Result<Answer, Problem> {
    let found = match arguments.action {
        Action::Info(input) => survey(input.open()?, |record| Ok(Some(record))),
        Action::Import { input, out, force } => convert(Output::create(&out, force, &input.files)?, input, Some),
        Action::Anonymize(arguments) => anonymize::run(arguments),
        Action::Record(arguments) => record::run(&arguments),
        Action::Sample(arguments) => return sample::run(arguments).map_err(without_values),
    };
    found
        .map(|(info, doubts)| Answer::new(Some(Conclusion::TraceInfo(Box::new(info))), doubts, None))
        .map_err(without_values)
}

type Found = (TraceInfo, Vec<Doubt>);

/// Sums up the records that `pass` lets through.
fn survey(
    mut recording: Recording,
    mut pass: impl FnMut(Record) -> Result<Option<Record>, Problem>,
) -> Result<Found, Problem> {
    let mut survey = Survey::default();
    for record in &mut recording {
        if let Some(record) = pass(record?)? {
            survey.add(&record);
        }
    }
    let mut info = survey.conclude(recording.notes()).ok_or_else(|| {
        ProblemCode::BadInput.because(format!("no request lies in that time; the first is at {}", recording.start()))
    })?;
    info.skipped_examples.values_mut().for_each(|example| *example = unread_line(example));
    Ok((info, recording.notes().doubts()))
}

/// Writes what `change` makes of each record.
fn convert(
    mut output: Output,
    input: Input,
    change: impl FnMut(Record) -> Option<Record> + Send + 'static,
) -> Result<Found, Problem> {
    let found = output.fill(move || Ok(input.open()?), change)?.wait(&output.interrupted)?;
    output.keep(found)
}
