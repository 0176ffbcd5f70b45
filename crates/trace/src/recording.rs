//! Opens any recording, of one file or several, as one stream of records in time order.

use std::io::Read;
use std::path::Path;

use corewise_model::refuse;
use corewise_model::skip::SkipReason;
use corewise_model::text::BadInput;
use jiff::Timestamp;

use crate::input::Input;
use crate::order::{Merger, Sorter, Spreader};
use crate::{LogFormat, ReadNotes, Record, RecordingTime, detect};

/// The size of the sort window: about 200,000 lines of a Combined log.
const SORT_WINDOW_BYTES: usize = 64 << 20;
/// All files are open at once, and the usual limit on descriptors is 1,024.
const MAX_FILES: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadOptions {
    /// The format string of a log whose layout is not well known.
    pub log_format: Option<LogFormat>,
    pub since: Option<RecordingTime>,
    /// The exclusive end of the time range.
    pub until: Option<RecordingTime>,
}

/// An iterator over the records of a recording. It ends after the first error.
pub struct Recording {
    merger: Merger,
    sorter: Sorter,
    spreader: Spreader,
    notes: ReadNotes,
    /// The time of the last record to leave the sorter.
    sorted_to: Timestamp,
    start: Timestamp,
    until: Option<Timestamp>,
    first: Option<Record>,
    ended: bool,
}

impl Recording {
    /// `-` is standard input. A recording with no request is an error that gives the reason, but the range from `since`
    /// to `until` may be empty.
    pub fn open(files: &[impl AsRef<Path>], options: &ReadOptions) -> Result<Self, BadInput> {
        if files.len() > MAX_FILES {
            return refuse!("1,000 files at once is the limit; store them as traces in batches with `trace import`");
        }
        let files: Vec<&Path> = files.iter().map(AsRef::as_ref).collect();
        let real: Vec<_> = files.iter().map(|file| file.canonicalize().unwrap_or(file.to_path_buf())).collect();
        if let Some(again) = (1..files.len()).find(|&index| real[..index].contains(&real[index])) {
            return refuse!("{} is named twice, which would double its requests", files[again].display());
        }
        Self::of_inputs(files.into_iter().map(Input::open).collect::<Result<_, _>>()?, options)
    }

    /// Like [`Self::open`], for any stream of bytes. `name` is used in messages.
    pub fn read(name: &str, bytes: impl Read + Send + 'static, options: &ReadOptions) -> Result<Self, BadInput> {
        Self::of_inputs(vec![Input::of_stream(name, Box::new(bytes))?], options)
    }

    fn of_inputs(inputs: Vec<Input>, options: &ReadOptions) -> Result<Self, BadInput> {
        let name = match &inputs[..] {
            [only] => only.name.clone(),
            all => format!("the {} files", all.len()),
        };
        let sources = inputs.into_iter().map(|input| detect::open(input, options.log_format.as_ref()));
        let merger = Merger::new(sources.collect::<Result<_, _>>()?);
        let mut recording = Self {
            sorter: Sorter::new(if merger.is_ordered() { 0 } else { SORT_WINDOW_BYTES }),
            merger,
            spreader: Spreader::default(),
            notes: ReadNotes::default(),
            sorted_to: Timestamp::MIN,
            start: Timestamp::MIN,
            until: None,
            first: None,
            ended: false,
        };
        let first = recording.next_in_order()?.ok_or_else(|| recording.notes.no_request_error(&name))?;
        recording.start = first.time;
        recording.first = Some(first);
        recording.apply_time_range(options)?;
        Ok(recording)
    }

    /// The time of the first request regardless of `since`. A relative [`RecordingTime`] counts from it.
    pub fn start(&self) -> Timestamp {
        self.start
    }

    /// The skipped entries and doubts so far. They are complete once the last record has been read.
    pub fn notes(&self) -> &ReadNotes {
        &self.notes
    }

    fn apply_time_range(&mut self, options: &ReadOptions) -> Result<(), BadInput> {
        self.until = options.until.map(|until| until.resolve(self.start));
        let Some(since) = options.since.map(|since| since.resolve(self.start)) else { return Ok(()) };
        if let Some(until) = self.until.filter(|&until| until <= since) {
            return refuse!("--since ({since}) must come before --until ({until})");
        }
        self.merger.seek(since);
        while self.first.as_ref().is_some_and(|first| first.time < since) {
            self.first = self.next_in_order()?;
        }
        Ok(())
    }

    fn next_in_order(&mut self) -> Result<Option<Record>, BadInput> {
        let Self { merger, sorter, spreader, notes, sorted_to, .. } = self;
        let record = spreader.next(|| {
            while let Some(record) = sorter.next(|| merger.next(notes))? {
                if record.time >= *sorted_to {
                    *sorted_to = record.time;
                    return Ok(Some(record));
                }
                let request = format!("{} {}", record.method(), record.target());
                let place = format_args!("{}, after {sorted_to}", record.time);
                notes.skip(SkipReason::OutOfOrder, place, request.as_bytes());
            }
            Ok::<_, BadInput>(None)
        })?;
        self.notes.requests += u64::from(record.is_some());
        Ok(record)
    }
}

impl Iterator for Recording {
    type Item = Result<Record, BadInput>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ended {
            return None;
        }
        let next = self.first.take().map(Ok).or_else(|| self.next_in_order().transpose());
        let next = next.filter(|next| !matches!((next, self.until), (Ok(record), Some(until)) if record.time >= until));
        match &next {
            Some(Ok(record)) => self.notes.silence.count(record.time),
            _ => self.ended = true,
        }
        next
    }
}
