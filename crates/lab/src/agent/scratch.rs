//! An agent's scratch folder. If the agent is killed, the next one on that host removes it.

use std::cell::OnceCell;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use corewise_model::results::CommandError;

use crate::protocol::internal;

const PREFIX: &str = "corewise-agent-";
/// With less free space than this, a server's failure is attributed to a full disk.
const FULL_BYTES: u64 = 64 << 10;

/// The folder is created on first use, and locked from then on.
#[derive(Default)]
pub struct Scratch(OnceCell<(PathBuf, File)>);

impl Scratch {
    pub fn path(&self) -> Result<&Path, CommandError> {
        if let Some((path, _)) = self.0.get() {
            return Ok(path);
        }
        remove_abandoned();
        let failed = |error| internal(format!("cannot make a folder in {}: {error}", std::env::temp_dir().display()));
        let made = make().map_err(failed)?;
        Ok(&self.0.get_or_init(|| made).0)
    }

    /// Fails if the disk is full, so that this is not reported as the server's failure.
    pub fn check_free_space(&self) -> Result<(), CommandError> {
        let is_full =
            |path: &&PathBuf| rustix::fs::statvfs(*path).is_ok_and(|it| it.f_bavail * it.f_frsize < FULL_BYTES);
        match self.0.get().map(|(path, _)| path).filter(is_full).and_then(|path| path.parent()) {
            Some(folder) => {
                Err(internal(format!("the disk that holds {} is full; make room, or set TMPDIR", folder.display())))
            }
            None => Ok(()),
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.0.get().inspect(|(path, _)| remove(path));
        remove_abandoned();
    }
}

fn make() -> io::Result<(PathBuf, File)> {
    loop {
        // It will hold rendered configs and copies of recordings.
        let path = tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir()?.keep();
        // Until it is locked, another agent may remove it as abandoned. Without lock support, none does.
        match File::open(&path).inspect(|folder| drop(folder.lock())) {
            Ok(folder) if path.exists() => return Ok((path, folder)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
}

/// Removes this user's scratch folders that no agent has locked.
fn remove_abandoned() {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let is_own = || entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user);
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && is_own()
            && let Ok(folder) = File::open(entry.path())
            && folder.try_lock().is_ok()
        {
            remove(&entry.path());
        }
    }
}

fn remove(folder: &Path) {
    corewise_stack::remove_leftovers(folder);
    drop(fs::remove_dir_all(folder));
}
