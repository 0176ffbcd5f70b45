//! A run's position in each sequence of values. The generators report it continuously, so it also covers a trial that
//! crashed or was interrupted, and so has no measurement.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use corewise_model::results::{CommandError, ErrorCode};
use corewise_workload::sequences::SequencePositions;

/// The name of the file in a run folder.
pub const POSITIONS: &str = "positions.json";

/// The run's sequence positions. Clones share one record, which the connections to all generators update.
#[derive(Clone, Default)]
pub struct RunPositions(Arc<Mutex<StoredPositions>>);

#[derive(Default)]
struct StoredPositions {
    positions: SequencePositions,
    file: Option<PathBuf>,
}

impl RunPositions {
    /// Loads the positions from a run folder, if it has any, and saves them there from now on.
    pub fn keep_in(&self, folder: &Path) -> Result<(), CommandError> {
        let file = folder.join(POSITIONS);
        let stored = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(self.current()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let unreadable = |error: io::Error| {
            let remedy = "remove it to take values from their first rows again";
            ErrorCode::BadInput.with_message(format!("{}: {error}; {remedy}", file.display()))
        };
        *self.state() = StoredPositions { positions: stored.map_err(unreadable)?, file: Some(file.clone()) };
        Ok(())
    }

    pub(crate) fn current(&self) -> SequencePositions {
        self.state().positions.clone()
    }

    pub(crate) fn advance_to(&self, reached: &SequencePositions) {
        let state = &mut *self.state();
        if let (true, Some(file)) = (state.positions.advance_to(reached), &state.file) {
            // A folder that cannot be written ends the run when the trial is stored.
            drop(overwrite(file, &state.positions));
        }
    }

    fn state(&self) -> MutexGuard<'_, StoredPositions> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Writes in place, since a rename would cause disk I/O during a trial. The text never gets shorter.
fn overwrite(file: &Path, positions: &SequencePositions) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(file)?;
    file.write_all_at(&serde_json::to_vec(positions)?, 0)
}
