//! `corewise trace`.

mod anonymize;
mod input;
mod output;
mod record;
mod sample;
mod summary;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use corewise_model::results::{CommandError, CommandResult, ResultDetails};

use self::input::RecordingFlags;
use self::output::TraceOutput;
use self::summary::summarise;
use crate::experiment::recording::redact_quoted_line;

/// Record, import, anonymise and sample production traffic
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
    Info(RecordingFlags),
    /// Store recordings as one trace, which is smaller, quicker to read, and can be read from any point in time
    #[command(after_help = "Examples:\n  corewise trace import access.log.1 access.log -o week.trace")]
    Import {
        #[command(flatten)]
        input: RecordingFlags,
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

pub fn run(arguments: Arguments) -> Result<CommandResult, CommandError> {
    let summary = match arguments.action {
        Action::Info(input) => summarise(input.open()?, |record| Ok(Some(record))),
        Action::Import { input, out, force } => TraceOutput::create(&out, force, &input.files)?.convert(input, Some),
        Action::Anonymize(arguments) => anonymize::run(arguments),
        Action::Record(arguments) => record::run(&arguments),
        Action::Sample(arguments) => return sample::run(arguments).map_err(redact_quoted_line),
    };
    summary
        .map(|(info, doubts)| CommandResult::new(Some(ResultDetails::TraceInfo(Box::new(info))), doubts, None))
        .map_err(redact_quoted_line)
}
