//! Sees to it that this very build is on a host and runs there. `install.sh` is the other side.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use corewise_model::answer::{Problem, ProblemCode};

use crate::launch::replies::Installing;
use crate::launch::talk::{PATIENCE, Talk};
use crate::launch::way::Way;

const SCRIPT: &str = include_str!("install.sh");
/// In bytes a second. A copy that is slower is taken to hang.
const SLOWEST_LINK: u64 = 50_000;

#[derive(Clone)]
pub struct Build {
    path: PathBuf,
    /// As `uname -sm` gives it.
    system: String,
    /// As `cksum` gives it, which POSIX defines, and which is quicker than the disk.
    checksum: u32,
    bytes: u64,
}

impl Build {
    /// Reads the file once, however many launchers ask.
    pub fn of(path: &Path) -> Result<Self, Problem> {
        static KNOWN: Mutex<BTreeMap<PathBuf, Build>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(build) = known.get(path) {
            return Ok(build.clone());
        }
        let failed = |cause| ProblemCode::Internal.because(format!("cannot read {}: {cause}", path.display()));
        let build = Self::read(path).map_err(failed)?;
        known.insert(path.to_owned(), build.clone());
        Ok(build)
    }

    fn read(path: &Path) -> Result<Self, String> {
        let mut command = Command::new("sh");
        command.args(["-c", "uname -sm && cksum <\"$0\""]).arg(path);
        let lines = Talk::start(command)?.hear_all(PATIENCE, &false.into())?;
        let read = || {
            let (system, (checksum, bytes)) = (lines.first()?.clone(), lines.get(1)?.split_once(' ')?);
            Some(Self { path: path.to_owned(), system, checksum: checksum.parse().ok()?, bytes: bytes.parse().ok()? })
        };
        read().ok_or_else(|| format!("uname and cksum gave {lines:?}"))
    }

    /// Returns its path over there.
    pub fn install(&self, way: &Way, cancelled: &AtomicBool) -> Result<String, String> {
        let mut talk = Talk::start(way.command(&["sh"]))?;
        // On standard input the script needs no quoting that would depend on the login shell.
        talk.say(Cursor::new(format!("{SCRIPT}\nmain {}; exit\n", self.arguments())));
        let (mut patience, mut refusals) = (PATIENCE, Vec::new());
        loop {
            let line = talk.hear(patience, cancelled).map_err(|error| way.explain(error))?;
            match Installing::read(&line) {
                Installing::Mangled => {
                    return Err("the connection goes through a terminal, which changes bytes; leave out -t".to_owned());
                }
                Installing::Ready { path } => return Ok(path.to_owned()),
                Installing::Send => {
                    talk.say(File::open(&self.path).map_err(|error| format!("cannot read corewise itself: {error}"))?);
                    patience = PATIENCE + Duration::from_secs(self.bytes / SLOWEST_LINK);
                }
                Installing::Refused { cause } => refusals.push(cause.to_owned()),
                Installing::Nowhere => {
                    return Err(format!("no folder there can take a copy of corewise: {}", refusals.join("; ")));
                }
                Installing::Lacks { tool } => return Err(format!("it has no {tool}; install coreutils there")),
                Installing::Foreign { system } => {
                    return Err(format!("it is {system}, and this corewise is built for {}", self.system));
                }
                Installing::Broken { cause } => {
                    return Err(format!(
                        "corewise does not run there ({cause}); build it against that host's C library"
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

    fn arguments(&self) -> String {
        let (checksum, bytes) = (self.checksum.to_string(), self.bytes.to_string());
        shell_words::join([&self.system, &checksum, &bytes, self.path.to_string_lossy().as_ref()])
    }
}
