//! Writes a trace on a thread of its own, so that a signal can end the command and leave no half file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use corewise_lab::writing::{OutputFile, Overwrite, Readers, unwritten};
use corewise_model::answer::{Problem, ProblemCode};
use corewise_trace::{Record, Recording, Writer};

use super::{Found, survey};
use crate::signals;

const GLANCE: Duration = Duration::from_millis(20);

pub struct Output {
    pub interrupted: Arc<AtomicBool>,
    file: OutputFile,
}

impl Output {
    pub fn create(path: &Path, force: bool, inputs: &[PathBuf]) -> Result<Self, Problem> {
        if path == "-" {
            return Err(ProblemCode::BadInput.because("standard output carries the summary; give -o a file or a pipe"));
        }
        // A recording may hold credentials.
        let (file, interrupted) =
            (OutputFile::claim(path, Overwrite { force, inputs }, Readers::Owner)?, Arc::default());
        signals::watch(&interrupted)?;
        Ok(Self { interrupted, file })
    }

    /// Writes what `change` makes of each record. That has its own thread, since a pipe can block it past a signal.
    pub fn fill(
        &mut self,
        open: impl FnOnce() -> Result<Recording, Problem> + Send + 'static,
        mut change: impl FnMut(Record) -> Option<Record> + Send + 'static,
    ) -> Result<Filling, Problem> {
        let (name, (sender, receiver)) = (self.file.path().to_owned(), channel());
        let mut writer = Writer::new(self.file.file()?).map_err(|error| unwritten(&name, error))?;
        let write = move || {
            let found = survey(open()?, |record| {
                let record = change(record);
                record.iter().try_for_each(|record| writer.write(record)).map_err(|error| unwritten(&name, error))?;
                Ok(record)
            })?;
            writer.finish().map_err(|error| unwritten(&name, error)).map(|_| found)
        };
        std::thread::spawn(move || drop(sender.send(write())));
        Ok(Filling(receiver))
    }

    pub fn keep(self, (mut info, doubts): Found) -> Result<Found, Problem> {
        info.output = Some(self.file.path().display().to_string());
        self.file.keep().map(|()| (info, doubts))
    }
}

pub struct Filling(Receiver<Result<Found, Problem>>);

impl Filling {
    /// The outcome, if it comes within a moment.
    pub fn glance(&self) -> Option<Result<Found, Problem>> {
        match self.0.recv_timeout(GLANCE) {
            Ok(outcome) => Some(outcome),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(ProblemCode::Internal.because("the import failed"))),
        }
    }

    pub fn wait(self, interrupted: &AtomicBool) -> Result<Found, Problem> {
        loop {
            // Ctrl-C also ends the program that feeds the pipe, and that end is not the recording's.
            match (self.glance(), interrupted.load(Ordering::Relaxed)) {
                (_, true) => return Err(ProblemCode::Interrupted.because("interrupted; nothing was written")),
                (Some(outcome), false) => return outcome,
                (None, false) => {}
            }
        }
    }
}
