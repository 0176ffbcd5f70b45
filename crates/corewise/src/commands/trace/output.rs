//! Writes a trace on a thread of its own, so that a signal can end the command and leave no half file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use corewise_lab::writing::{OutputFile, Overwrite, Readers, unwritten};
use corewise_model::results::{CommandError, ErrorCode};
use corewise_trace::{Record, Recording, TraceWriter};

use super::input::RecordingFlags;
use super::summary::{TraceSummary, summarise};
use crate::signals;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct TraceOutput {
    pub interrupted: Arc<AtomicBool>,
    file: OutputFile,
}

impl TraceOutput {
    pub fn create(path: &Path, force: bool, inputs: &[PathBuf]) -> Result<Self, CommandError> {
        if path == "-" {
            return Err(
                ErrorCode::BadInput.with_message("standard output carries the summary; give -o a file or a pipe")
            );
        }
        // A recording may hold credentials.
        let file = OutputFile::claim(path, Overwrite { force, inputs }, Readers::Owner)?;
        Ok(Self { interrupted: signals::watch()?, file })
    }

    /// Writes what `change` makes of each record. It runs on its own thread, since a pipe can block it past a signal.
    pub fn fill(
        &mut self,
        open: impl FnOnce() -> Result<Recording, CommandError> + Send + 'static,
        mut change: impl FnMut(Record) -> Option<Record> + Send + 'static,
    ) -> Result<WriterThread, CommandError> {
        let (name, (sender, receiver)) = (self.file.path().to_owned(), channel());
        let mut writer = TraceWriter::new(self.file.file()?).map_err(|error| unwritten(&name, error))?;
        let write = move || {
            let summary = summarise(open()?, |record| {
                let record = change(record);
                record.iter().try_for_each(|record| writer.write(record)).map_err(|error| unwritten(&name, error))?;
                Ok(record)
            })?;
            writer.finish().map_err(|error| unwritten(&name, error)).map(|_| summary)
        };
        std::thread::spawn(move || drop(sender.send(write())));
        Ok(WriterThread(receiver))
    }

    /// Writes what `change` makes of each record of `input`, and keeps the file.
    pub fn convert(
        mut self,
        input: RecordingFlags,
        change: impl FnMut(Record) -> Option<Record> + Send + 'static,
    ) -> Result<TraceSummary, CommandError> {
        let summary = self.fill(move || Ok(input.open()?), change)?.wait(&self.interrupted)?;
        self.keep(summary)
    }

    pub fn keep(self, (mut info, doubts): TraceSummary) -> Result<TraceSummary, CommandError> {
        info.output = Some(self.file.path().display().to_string());
        self.file.keep().map(|()| (info, doubts))
    }
}

/// The thread that writes the trace.
pub struct WriterThread(Receiver<Result<TraceSummary, CommandError>>);

impl WriterThread {
    /// The outcome, if it comes within the poll interval.
    pub fn poll(&self) -> Option<Result<TraceSummary, CommandError>> {
        match self.0.recv_timeout(POLL_INTERVAL) {
            Ok(outcome) => Some(outcome),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(ErrorCode::Internal.with_message("the import failed"))),
        }
    }

    pub fn wait(self, interrupted: &AtomicBool) -> Result<TraceSummary, CommandError> {
        loop {
            // Ctrl-C also ends the program that feeds the pipe, and that end is not the recording's.
            match (self.poll(), interrupted.load(Ordering::Relaxed)) {
                (_, true) => return Err(ErrorCode::Interrupted.with_message("interrupted; nothing was written")),
                (Some(outcome), false) => return outcome,
                (None, false) => {}
            }
        }
    }
}
