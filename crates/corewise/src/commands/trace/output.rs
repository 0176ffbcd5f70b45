//! Writes a trace under another name and renames it once whole, so that no ending leaves half a file.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use corewise_model::answer::{Problem, ProblemCode};
use corewise_trace::{Record, Recording, Writer};
use tempfile::TempPath;

use super::{Found, survey};
use crate::commands::unwritable;
use crate::signals;

const GLANCE: Duration = Duration::from_millis(20);

pub struct Output {
    pub interrupted: Arc<AtomicBool>,
    name: String,
    file: File,
    /// The name it has and the one it gets. A pipe or device is written directly, and has none.
    renaming: Option<(TempPath, PathBuf)>,
}

impl Output {
    pub fn create(path: &Path, inputs: &[PathBuf]) -> Result<Self, Problem> {
        let name = path.display().to_string();
        let identity = |path: &Path| {
            let about = if path == "-" { Path::new("/dev/stdin") } else { path }.metadata().ok()?;
            about.is_file().then(|| (about.dev(), about.ino()))
        };
        if path == "-" {
            return Err(ProblemCode::BadInput.because("standard output carries the summary; give -o a file or a pipe"));
        } else if identity(path).is_some() && inputs.iter().any(|input| identity(input) == identity(path)) {
            return Err(ProblemCode::BadInput.because(format!("{name} is also an input; give -o another name")));
        }
        let refusal = unwritable(path, ProblemCode::BadInput);
        let interrupted = Arc::default();
        if path.exists() && !path.is_file() {
            let file = File::create(path).map_err(refusal)?;
            signals::watch(&interrupted)?;
            return Ok(Self { interrupted, name, file, renaming: None });
        }
        signals::watch(&interrupted)?;
        let place = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(refusal)?;
        let folder = place.parent().unwrap_or(&place).canonicalize().map_err(refusal)?;
        let (file, draft) =
            tempfile::Builder::new().prefix(".corewise-").tempfile_in(folder).map_err(refusal)?.into_parts();
        Ok(Self { interrupted, name, file, renaming: Some((draft, place)) })
    }

    /// Writes what `change` makes of each record. That has its own thread, since a pipe can block it past a signal.
    pub fn fill(
        &self,
        open: impl FnOnce() -> Result<Recording, Problem> + Send + 'static,
        mut change: impl FnMut(Record) -> Option<Record> + Send + 'static,
    ) -> Result<Filling, Problem> {
        let (name, (sender, receiver)) = (self.name.clone(), channel());
        let mut writer = self.file.try_clone().and_then(Writer::new).map_err(|error| failure(&name, error))?;
        let write = move || {
            let found = survey(open()?, |record| {
                let record = change(record);
                record.iter().try_for_each(|record| writer.write(record)).map_err(|error| failure(&name, error))?;
                Ok(record)
            })?;
            writer.finish().map_err(|error| failure(&name, error)).map(|_| found)
        };
        std::thread::spawn(move || drop(sender.send(write())));
        Ok(Filling(receiver))
    }

    pub fn keep(self, (mut info, doubts): Found) -> Result<Found, Problem> {
        if let Some((draft, place)) = self.renaming {
            let kept = self.file.sync_all().and_then(|()| draft.persist(place).map_err(|failed| failed.error));
            kept.map_err(|error| failure(&self.name, error))?;
        }
        info.output = Some(self.name);
        Ok((info, doubts))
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

fn failure(name: &str, error: std::io::Error) -> Problem {
    unwritable(Path::new(name), ProblemCode::Internal)(error)
}
