//! Ensures that this exact build is on a host and runs there. `install.sh` is the remote side.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use corewise_model::results::{CommandError, ErrorCode};

use crate::launch::replies::Installing;
use crate::launch::runner::RemoteRunner;
use crate::launch::subprocess::{OUTPUT_TIMEOUT, Subprocess};

const SCRIPT: &str = include_str!("install.sh");
/// A copy that is slower than this is assumed to have hung.
const MIN_BYTES_PER_SECOND: u64 = 50_000;

#[derive(Clone)]
pub struct Build {
    path: PathBuf,
    /// As `uname -sm` gives it.
    system: String,
    /// The output of `cksum`, which POSIX defines, and which is faster than the disk.
    checksum: u32,
    bytes: u64,
}

impl Build {
    /// Reads the file once, however many launchers ask.
    pub fn of(path: &Path) -> Result<Self, CommandError> {
        static KNOWN: Mutex<BTreeMap<PathBuf, Build>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(build) = known.get(path) {
            return Ok(build.clone());
        }
        let failed = |cause| ErrorCode::Internal.with_message(format!("cannot read {}: {cause}", path.display()));
        let build = Self::read(path).map_err(failed)?;
        known.insert(path.to_owned(), build.clone());
        Ok(build)
    }

    fn read(path: &Path) -> Result<Self, String> {
        let mut command = Command::new("sh");
        command.args(["-c", "uname -sm && cksum <\"$0\""]).arg(path);
        let lines = Subprocess::start(command)?.read_to_end(OUTPUT_TIMEOUT, &false.into())?;
        let read = || {
            let (system, (checksum, bytes)) = (lines.first()?.clone(), lines.get(1)?.split_once(' ')?);
            Some(Self { path: path.to_owned(), system, checksum: checksum.parse().ok()?, bytes: bytes.parse().ok()? })
        };
        read().ok_or_else(|| format!("uname and cksum gave {lines:?}"))
    }

    /// Installs the build on a host, and returns its path there.
    pub fn install(&self, runner: &RemoteRunner, cancelled: &AtomicBool) -> Result<String, String> {
        let (checksum, bytes) = (self.checksum.to_string(), self.bytes.to_string());
        let arguments = shell_words::join([&self.system, &checksum, &bytes, self.path.to_string_lossy().as_ref()]);
        let mut subprocess = Subprocess::start(runner.command(&["sh"]))?;
        // On standard input the script needs no quoting that would depend on the login shell.
        subprocess.send(Cursor::new(format!("{SCRIPT}\nmain {arguments}; exit\n")));
        let (mut timeout, mut rejections) = (OUTPUT_TIMEOUT, Vec::new());
        loop {
            let line = subprocess.read_line(timeout, cancelled).map_err(|error| runner.explain(error))?;
            match Installing::read(&line) {
                Installing::Mangled => {
                    return Err("the connection goes through a terminal, which changes bytes; leave out -t".to_owned());
                }
                Installing::Ready(path) => return Ok(path.to_owned()),
                Installing::Send => {
                    let unreadable = |error| format!("cannot read corewise itself: {error}");
                    subprocess.send(File::open(&self.path).map_err(unreadable)?);
                    timeout = OUTPUT_TIMEOUT + Duration::from_secs(self.bytes / MIN_BYTES_PER_SECOND);
                }
                Installing::Refused(cause) => rejections.push(cause.to_owned()),
                Installing::Nowhere => {
                    return Err(format!("no folder there can take a copy of corewise: {}", rejections.join("; ")));
                }
                Installing::MissingTool(tool) => return Err(format!("it has no {tool}; install coreutils there")),
                Installing::OtherSystem(system) => {
                    return Err(format!("it is {system}, and this corewise is built for {}", self.system));
                }
                Installing::Broken(cause) => {
                    return Err(format!(
                        "corewise does not run there ({cause}); use a static build, as scripts/package makes"
                    ));
                }
                Installing::Noise(noise) => {
                    return Err(format!(
                        "a login script there prints {noise:?} to standard output, which the agent needs for itself; \
                         let it print only in interactive shells"
                    ));
                }
            }
        }
    }
}
