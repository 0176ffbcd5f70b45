//! `corewise trace sample`.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use corewise_lab::folder;
use corewise_lab::writing::{self, OutputFolder, Overwrite};
use corewise_model::refuse;
use corewise_model::results::sample::SampleWindow;
use corewise_model::results::{CommandError, CommandResult, ResultDetails};
use corewise_model::run::{RunMetadata, StoredRun};
use corewise_model::text::BadInput;
use corewise_model::units::{Share, Span};
use corewise_trace::sample::{
    FilteredRecording, RecordFilter, SampleOptions, choose_windows, read_series, sample_doubts,
};
use corewise_trace::{TraceWriter, request_type};
use regex::bytes::{Regex, RegexBuilder};

use super::input::RecordingFlags;
use crate::run::results;
use crate::study::values::pair;
use crate::study::workload_keys::number_or_percentage;

/// Pick a few time windows that are representative of a whole recording, or of a CSV series of requests per minute
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise trace sample access.log.gz -o sample/
  corewise trace sample access.log --host shop.example --clients 10% --window 30m -o sample/
  corewise trace sample access.log --type 'search=^/find' --type 'basket=^/(cart|pay)'
  corewise trace sample per-minute.csv --clusters 3")]
pub struct Arguments {
    #[command(flatten)]
    input: RecordingFlags,
    /// A new folder for the windows, their weights and a report; replay and --workload take it
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write to a folder that is not empty, and replace its files of the same names
    #[arg(long)]
    force: bool,
    /// Keep only the requests for this host
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Keep only the paths that start like this
    #[arg(long, value_name = "PATH")]
    prefix: Option<String>,
    /// Keep this share of the clients, each with all its requests
    #[arg(long, value_name = "SHARE", value_parser = share)]
    clients: Option<Share>,
    /// How many intensities of traffic to tell apart [default: what fits best, up to 6]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u8).range(1..=24))]
    clusters: Option<u8>,
    /// The length of a window, or all [default: 2h, or a twelfth of a short recording]
    #[arg(long, value_name = "TIME", value_parser = length)]
    window: Option<Duration>,
    /// Give this type to the requests whose path matches (repeatable) [default: derived from the path]
    #[arg(long = "type", value_name = "NAME=REGEX", value_parser = rule)]
    types: Vec<(String, Regex)>,
}

fn share(text: &str) -> Result<Share, BadInput> {
    match number_or_percentage(text)? {
        share if share > 0.0 && share <= 1.0 => Ok(Share(share)),
        _ => refuse!("write a share as 10% or 0.1"),
    }
}

fn length(text: &str) -> Result<Duration, BadInput> {
    if text == "all" { Ok(Duration::from_secs(u32::MAX.into())) } else { text.parse().map(|Span(time)| time) }
}

fn rule(text: &str) -> Result<(String, Regex), BadInput> {
    let (name, pattern) = pair(text)?;
    Ok((name, RegexBuilder::new(&pattern).unicode(false).build().map_err(|error| BadInput(error.to_string()))?))
}

pub fn run(
    Arguments { input, out, force, host, prefix, clients, clusters, window, types }: Arguments,
) -> Result<CommandResult, CommandError> {
    let overwrite = Overwrite { force, inputs: &input.files };
    out.iter().try_for_each(|out| overwrite.check_folder(out))?;
    let options = SampleOptions { clusters: clusters.map(usize::from), length: window };
    let series = if let ([file], None) = (&input.files[..], &input.log_format) { read_series(file)? } else { None };
    let is_filtered = host.is_some() || prefix.is_some() || clients.is_some() || input.since.or(input.until).is_some();
    let (mut found, filtered, mut doubts) = match series {
        Some(_) if is_filtered || !types.is_empty() => {
            return Err(
                BadInput("a series holds only counts, so it takes only --clusters and --window".to_owned()).into()
            );
        }
        Some(timeline) => (choose_windows(&timeline, None, options), None, Vec::new()),
        None => {
            let ruled = |target: &str| {
                types.iter().find(|(_, rule)| rule.is_match(target.as_bytes())).map(|(name, _)| name.clone())
            };
            let kind = |target: &str| ruled(target).unwrap_or_else(|| request_type(target));
            let (mut recording, copy) = (input.open()?, tempfile::tempfile().map_err(unwritten)?);
            let filtered =
                FilteredRecording::new(&mut recording, &RecordFilter { host, prefix, clients }, &kind, copy)?;
            (choose_windows(&filtered.timeline, filtered.slice, options), Some(filtered), recording.notes().doubts())
        }
    };
    doubts.extend(sample_doubts(&found));
    let output = out.as_deref().map(OutputFolder::begin).transpose()?;
    if let Some((output, filtered)) = output.as_ref().zip(filtered) {
        write_windows(&filtered, &mut found.windows, output.draft())?;
    }
    let mut result = CommandResult::new(Some(ResultDetails::TraceSample(Box::new(found))), doubts, None);
    result.run = out.as_ref().map(|out| out.display().to_string());
    if let Some(output) = output {
        write_summary(&result, &input.files, output.draft())?;
        output.keep(overwrite)?;
    }
    Ok(result)
}

fn write_windows(filtered: &FilteredRecording, windows: &mut [SampleWindow], out: &Path) -> Result<(), CommandError> {
    let mut writers = Vec::new();
    for (window, number) in windows.iter_mut().zip(1..).filter(|(window, _)| window.requests > 0) {
        let name =
            window.file.insert(if window.peak { "peak.trace".to_owned() } else { format!("window-{number}.trace") });
        // A recording may hold credentials.
        let file = File::options().write(true).create_new(true).mode(0o600).open(out.join(name));
        writers.push((window.start..window.end, file.and_then(TraceWriter::new).map_err(unwritten)?));
    }
    for record in filtered.records()? {
        let record = record?;
        let mut holders = writers.iter_mut().filter(|(times, _)| times.contains(&record.time));
        holders.try_for_each(|(_, writer)| writer.write(&record)).map_err(unwritten)?;
    }
    writers.into_iter().try_for_each(|(_, writer)| writer.finish().map(drop)).map_err(unwritten)
}

fn write_summary(result: &CommandResult, files: &[PathBuf], out: &Path) -> Result<(), CommandError> {
    let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    let metadata = RunMetadata::without_trials("trace sample", names.join(", "));
    let (study, configs, trials) = Default::default();
    results::write_report(out, &StoredRun { study, metadata, configs, trials, result: Some(result.clone()) })?;
    folder::save_json(&out.join("sample.json"), result)
}

fn unwritten(error: io::Error) -> CommandError {
    writing::unwritten(Path::new("the sample"), error)
}
