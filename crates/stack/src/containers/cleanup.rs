//! Gives a start its own project name, and removes all that carries the name however corewise ends.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::engine::EngineKind;

/// The label that compose programs put on all that they create.
pub const PROJECT_LABEL: &str = "com.docker.compose.project";
pub const SERVICE_LABEL: &str = "com.docker.compose.service";
const PREFIX: &str = "corewise-";
/// A file in the scratch folder that names the engine and the project, in case the script is killed too.
const RECORD: &str = ".containers";

/// A shell that runs `cleanup.sh`. Dropping it waits for the removal.
pub struct Cleanup {
    pub engine: EngineKind,
    pub project: String,
    pub scratch: PathBuf,
    /// Whether no call that creates anything is under way.
    pub has_started: bool,
    shell: Child,
}

impl Cleanup {
    pub fn of_new_project(engine: EngineKind, scratch: &Path) -> io::Result<Self> {
        let mut random = [0; 8];
        File::open("/dev/urandom")?.read_exact(&mut random)?;
        let project = format!("{PREFIX}{:016x}", u64::from_ne_bytes(random));
        fs::create_dir_all(scratch)?;
        fs::write(scratch.join(RECORD), format!("{engine} {project}"))?;
        Self::spawn(engine, project, scratch)
    }

    fn spawn(engine: EngineKind, project: String, scratch: &Path) -> io::Result<Self> {
        let mut command = Command::new("sh");
        command
            .args(["-c", include_str!("cleanup.sh"), "sh", &engine.to_string(), &project])
            .args([copies(scratch), resolved_file(scratch)]);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/").process_group(0);
        Ok(Self { engine, project, scratch: scratch.to_owned(), has_started: false, shell: command.spawn()? })
    }

    /// Makes a command end before the removal begins. It runs in the scratch folder, since Podman's monitor writes a
    /// file to the current folder when a container runs out of memory.
    pub fn adopt(&self, mut command: Command) -> Command {
        command.process_group(self.shell.id().cast_signed()).current_dir(&self.scratch);
        command
    }

    pub fn engine_command(&self) -> Command {
        self.adopt(self.engine.command())
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let input = self.shell.stdin.take().filter(|_| self.has_started);
        input.into_iter().for_each(|mut input| drop(input.write_all(b"started\n")));
        if self.shell.wait().is_ok_and(|status| status.code().is_some()) {
            let _ = fs::remove_file(self.scratch.join(RECORD));
        }
    }
}

/// The folder for the copies of bind mounts.
pub fn copies(scratch: &Path) -> PathBuf {
    scratch.join("mounts")
}

/// The edited compose file, or an image's environment.
pub fn resolved_file(scratch: &Path) -> PathBuf {
    scratch.join("resolved")
}

/// Removes the containers of the stack that ran in `scratch`, if any are left.
pub fn remove_abandoned(scratch: &Path) {
    let record = fs::read_to_string(scratch.join(RECORD)).unwrap_or_default();
    // A name that was only partly written would match other projects' images.
    if let Some((engine, project)) = record.split_once(' ').filter(|(_, name)| name.len() == PREFIX.len() + 16)
        && let Ok(engine) = engine.parse()
    {
        drop(Cleanup::spawn(engine, project.to_owned(), scratch));
    }
}
