//! `corewise trace anonymize`.

use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use clap::Args;
use corewise_model::results::CommandError;
use corewise_model::text::BadInput;
use corewise_trace::Anonymizer;

use super::input::RecordingFlags;
use super::output::TraceOutput;
use super::summary::TraceSummary;

const KEY_VARIABLE: &str = "COREWISE_ANONYMIZE_KEY";
const MAX_KEY_BYTES: u64 = 4096;

/// Write a trace in which addresses, paths, cookies, credentials, query values and body fields are hashed
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise trace anonymize live.trace -o shareable.trace
  corewise trace anonymize access.log --key-file secret -o monday.trace")]
pub struct Arguments {
    #[command(flatten)]
    input: RecordingFlags,
    /// The trace to write
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// A secret that makes equal values hash alike in other runs too [default: $COREWISE_ANONYMIZE_KEY, or a random one]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Keep paths, with any names and tokens in them, for a replay on the real site
    #[arg(long)]
    keep_paths: bool,
}

pub fn run(Arguments { input, out, force, key_file, keep_paths }: Arguments) -> Result<TraceSummary, CommandError> {
    let anonymizer = match (&key_file, std::env::var_os(KEY_VARIABLE)) {
        (Some(file), _) => read_key(file).and_then(|key| keyed(&key)).map_err(|refusal| refusal.within(file.display())),
        (None, Some(key)) => keyed(&key.into_vec()).map_err(|refusal| refusal.within(KEY_VARIABLE)),
        (None, None) => Anonymizer::new(&rand::random::<[u8; 32]>()),
    }?;
    let anonymizer = if keep_paths { anonymizer.keeping_paths() } else { anonymizer };
    let inputs: Vec<_> = input.files.iter().cloned().chain(key_file).collect();
    let (mut info, doubts) =
        TraceOutput::create(&out, force, &inputs)?.convert(input, move |record| anonymizer.anonymize(&record))?;
    // The examples quote the original recording, and this result may be passed on with the trace.
    info.skipped_examples.clear();
    Ok((info, doubts))
}

fn read_key(file: &Path) -> Result<Vec<u8>, BadInput> {
    let mut key = Vec::new();
    let read = std::fs::File::open(file).and_then(|file| file.take(MAX_KEY_BYTES).read_to_end(&mut key));
    read.map(|_| key).map_err(|error| BadInput(error.to_string()))
}

/// A byte-order mark or white space that an editor has added is not part of the key.
fn keyed(key: &[u8]) -> Result<Anonymizer, BadInput> {
    Anonymizer::new(key.strip_prefix("\u{feff}".as_bytes()).unwrap_or(key).trim_ascii())
}
