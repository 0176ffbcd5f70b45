//! The flags of every command that reads a recording.

use std::path::PathBuf;

use clap::Args;
use corewise_model::text::BadInput;
use corewise_trace::{LogFormat, ReadOptions, Recording, RecordingTime};

#[derive(Args)]
pub struct RecordingFlags {
    /// Access logs, packet captures, HAR files or traces, plain or compressed, in any order; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The layout of the log, as an nginx log_format or Apache LogFormat string [default: any well-known one]
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
    /// Begin at this time (2026-03-01T14:00:00Z) or this long after the first request (90m)
    #[arg(long, value_name = "TIME")]
    pub since: Option<RecordingTime>,
    /// End before this time, or this long after the first request
    #[arg(long, value_name = "TIME")]
    pub until: Option<RecordingTime>,
}

impl RecordingFlags {
    pub fn open(&self) -> Result<Recording, BadInput> {
        let options = ReadOptions { log_format: self.log_format.clone(), since: self.since, until: self.until };
        Recording::open(&self.files, &options)
    }
}
