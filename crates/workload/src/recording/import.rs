//! Copies the user's recording into a trace that can be read repeatedly, since standard input can be read only once.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use corewise_model::doubts::Doubt;
use corewise_model::refuse;
use corewise_model::results::CommandError;
use corewise_model::results::sample::SampleSlice;
use corewise_model::text::{BadInput, decode};
use corewise_model::units::Span;
use corewise_trace::{ReadOptions, Record, Recording, RecordingTime, TraceWriter};
use jiff::Timestamp;
use serde::Deserialize;

use super::own_site::{HostCounter, OwnSite};
use super::{path_of, temp_file_error};

const SAMPLE_FILE: &str = "sample.json";

/// Which recorded traffic to replay.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordingSelection {
    pub files: Vec<PathBuf>,
    pub options: ReadOptions,
    /// How much recorded time warms up the server: the time before `since`, or without that the start of the recording.
    pub warm_up: Option<Span>,
    /// The target's host. If a HAR file has requests to it, that site is replayed.
    pub host: Option<String>,
}

pub struct Import {
    pub(super) windows: Vec<Window>,
    /// The start of the measured requests. Earlier ones are the warm-up.
    pub(super) measured_from: Option<Timestamp>,
    pub(super) skipped: BTreeMap<String, u64>,
    pub(super) doubts: Vec<Doubt>,
    pub(super) site: OwnSite,
    _copy: Option<File>,
}

/// One window of a sample, or else the whole recording.
#[derive(Deserialize)]
pub(super) struct Window {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub weight: f64,
    /// The window's trace; `None` if it has no request.
    file: Option<PathBuf>,
}

/// Whether `trace sample` wrote this folder.
pub fn is_sample(path: &Path) -> bool {
    path.join(SAMPLE_FILE).is_file()
}

impl Import {
    pub fn new(selection: &RecordingSelection) -> Result<Self, CommandError> {
        match &selection.files[..] {
            [folder]
                if is_sample(folder) && selection.options == ReadOptions::default() && selection.warm_up.is_none() =>
            {
                Self::of_sample(folder, selection.host.as_deref())
                    .map_err(|cause| cause.within(folder.join(SAMPLE_FILE).display()).into())
            }
            files if files.iter().any(|file| is_sample(file)) => {
                let remedy = "leave out other files, --since, --until, --warmup and --log-format";
                Err(BadInput(format!("a sample is sent whole and alone; {remedy}")).into())
            }
            _ => Self::of_files(selection),
        }
    }

    fn of_files(selection: &RecordingSelection) -> Result<Self, CommandError> {
        let RecordingSelection { files, options, warm_up, host } = selection;
        let lead = *warm_up.unwrap_or_default();
        let earlier = options.since.map(|since| match since {
            RecordingTime::At(time) => RecordingTime::At(time.checked_sub(lead).unwrap_or(Timestamp::MIN)),
            RecordingTime::AfterStart(offset) => RecordingTime::AfterStart(Span(offset.saturating_sub(lead))),
        });
        let mut recording = Recording::open(files, &ReadOptions { since: earlier, ..options.clone() })?;
        let (copy, mut is_empty) = (tempfile::tempfile().map_err(temp_file_error)?, true);
        let mut writer = TraceWriter::new(BufWriter::new(&copy)).map_err(temp_file_error)?;
        let mut hosts = HostCounter::default();
        for record in &mut recording {
            let record = record?;
            hosts.note(&record);
            writer.write(&record).map_err(temp_file_error)?;
            is_empty = false;
        }
        writer.finish().and_then(|mut out| out.flush()).map_err(temp_file_error)?;
        if is_empty {
            let message =
                format!("no request lies within --since and --until; the recording begins at {}", recording.start());
            return Err(BadInput(message).into());
        }
        let since = warm_up.map(|span| options.since.unwrap_or(RecordingTime::AfterStart(span)));
        Ok(Self {
            windows: vec![Window { start: None, end: None, weight: 1.0, file: Some(path_of(&copy)) }],
            measured_from: since.map(|since| since.resolve(recording.start())),
            skipped: recording.notes().skipped().map(|(reason, count, _)| (reason.code().to_owned(), count)).collect(),
            doubts: recording.notes().doubts(),
            site: hosts.choose(host.as_deref()),
            _copy: Some(copy),
        })
    }

    fn of_sample(folder: &Path, host: Option<&str>) -> Result<Self, BadInput> {
        #[derive(Deserialize)]
        struct Sample {
            windows: Vec<Window>,
            slice: Option<SampleSlice>,
            #[serde(default)]
            doubts: Vec<Doubt>,
        }
        let bytes = crate::file::read(&folder.join(SAMPLE_FILE))?;
        let Sample { mut windows, slice, mut doubts } =
            serde_json::from_str(&decode(&bytes)?).map_err(|error| BadInput(error.to_string()))?;
        let whole: f64 = windows.iter().map(|window| window.weight).sum();
        let is_valid = |window: &Window| window.weight >= 0.0 && window.start.is_some() && window.start < window.end;
        if !(whole > 0.0 && whole.is_finite() && windows.iter().all(is_valid)) {
            return refuse!("each window needs a start, a later end and a weight, and some weight must be above 0");
        } else if windows.iter().all(|window| window.file.is_none()) {
            return refuse!(
                "this sample has no requests, as one of a series has none; sample the log or capture itself"
            );
        }
        let mut hosts = HostCounter::default();
        for window in &mut windows {
            window.weight /= whole;
            window.file = window.file.as_ref().and_then(|file| file.file_name()).map(|name| folder.join(name));
            window.read(|record| {
                hosts.note(record);
                Ok::<_, BadInput>(())
            })?;
        }
        doubts.extend(slice.map(|slice| Doubt::sample_is_slice(slice.share)));
        let site = hosts.choose(host);
        Ok(Self { windows, measured_from: None, skipped: BTreeMap::new(), doubts, site, _copy: None })
    }
}

impl Window {
    /// Passes each request to `take`, and returns the doubts about the file.
    pub fn read<E: From<BadInput>>(&self, mut take: impl FnMut(&Record) -> Result<(), E>) -> Result<Vec<Doubt>, E> {
        let Some(file) = &self.file else { return Ok(Vec::new()) };
        let mut recording = Recording::open(&[file], &ReadOptions::default())?;
        recording.try_for_each(|record| take(&record?))?;
        Ok(recording.notes().doubts())
    }
}
