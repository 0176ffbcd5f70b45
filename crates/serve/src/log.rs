//! The access log, in Combined format.

use std::fmt::{self, Display};
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::SystemTime;

use corewise_http::request::Request;

/// A signal to reopen the access log after it was rotated.
#[derive(Clone, Debug, Default)]
pub struct ReopenSignal(Arc<AtomicBool>);

impl ReopenSignal {
    /// The flag for a signal handler to set.
    pub fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.0)
    }

    /// Whether it was requested since the last call.
    pub(crate) fn take(&self) -> bool {
        self.0.load(Relaxed) && self.0.swap(false, Relaxed)
    }
}

/// The file that all threads of a server append to.
pub struct LogFile {
    path: PathBuf,
    /// `path` with its links resolved.
    real_path: PathBuf,
    file: RwLock<File>,
    reopen: ReopenSignal,
}

impl LogFile {
    pub fn open(path: &Path, reopen: ReopenSignal) -> io::Result<Self> {
        let file = append_to(path)?.into();
        // A pipe behind /dev/stdout has no real path.
        let real_path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        Ok(Self { path: path.to_owned(), real_path, file, reopen })
    }

    /// If reopening fails, logging continues to the old file.
    pub fn reopen_if_requested(&self) {
        if self.reopen.take() {
            let mut file = self.file.write().unwrap_or_else(PoisonError::into_inner);
            drop(append_to(&self.path).map(|new| *file = new));
        }
    }

    fn current(&self) -> RwLockReadGuard<'_, File> {
        self.file.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the file at `path` is this log under any name, or a rotated copy beside it.
    pub fn is_log_or_rotation(&self, path: &Path, metadata: &Metadata) -> bool {
        let identity = |metadata: &Metadata| (metadata.dev(), metadata.ino());
        let folder = |path: &Path| Some(identity(&fs::metadata(path.parent()?).ok()?));
        let names = path.file_name().zip(self.real_path.file_name());
        self.current().metadata().is_ok_and(|own| identity(&own) == identity(metadata))
            || (names.is_some_and(|(name, log)| is_rotation(name.as_bytes(), log.as_bytes()))
                && folder(path) == folder(&self.real_path))
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Whether `name` is the log or a rotated copy, such as `access.log.1`, `access.log-20260301.gz` or `access.1.log`.
fn is_rotation(name: &[u8], log: &[u8]) -> bool {
    let is_numbered = |rest: &[u8]| matches!(rest, [b'.' | b'-' | b'_', b'0'..=b'9', ..]);
    let (stem, extension) = log.split_at(log.iter().rposition(|&byte| byte == b'.').unwrap_or(log.len()));
    // A log named `log` must not hide `log.html`.
    let has_suffix = |rest: &[u8]| match rest.first() {
        Some(next) => is_numbered(rest) || (!extension.is_empty() && !next.is_ascii_alphabetic()),
        None => true,
    };
    let has_infix = |rest: &[u8]| is_numbered(rest) && (0..rest.len()).any(|at| rest[at..].starts_with(extension));
    name.strip_prefix(log).is_some_and(has_suffix) || name.strip_prefix(stem).is_some_and(has_infix)
}

/// One thread's lines. Each flush appends whole lines in one write, so threads and replicas can share the file.
pub struct LogBuffer<'a> {
    file: &'a LogFile,
    lines: Vec<u8>,
    time: String,
}

impl<'a> LogBuffer<'a> {
    pub fn new(file: &'a LogFile) -> Self {
        Self { file, lines: Vec::new(), time: String::new() }
    }

    pub fn set_time(&mut self, time: SystemTime) {
        let time = jiff::Timestamp::try_from(time).unwrap_or_default();
        self.time = time.strftime("%d/%b/%Y:%H:%M:%S +0000").to_string();
    }

    /// `request` is None if the input could not be parsed as one.
    pub fn add(&mut self, peer: Option<SocketAddr>, request: Option<&Request>, status: u16, body_bytes: u64) {
        let line = request.and_then(|request| request.head.trim_ascii_start().split(|&byte| byte == b'\n').next());
        let header = |name| request.and_then(|request| request.header(name));
        let [line, referrer, agent] =
            [line, header("referer"), header("user-agent")].map(|text| Escaped(text.unwrap_or(b"-").trim_ascii()));
        // Writing to a vector cannot fail.
        let _ = match peer {
            Some(peer) => write!(self.lines, "{}", peer.ip().to_canonical()),
            None => write!(self.lines, "-"),
        };
        let _ =
            writeln!(self.lines, " - - [{}] \"{line}\" {status} {body_bytes} \"{referrer}\" \"{agent}\"", self.time);
    }

    pub fn flush(&mut self) {
        self.file.reopen_if_requested();
        if !self.lines.is_empty() {
            // On a full disk the lines are lost, but serving continues.
            let _ = (&*self.file.current()).write_all(&self.lines);
            self.lines.clear();
        }
    }
}

/// Keeps a client from forging fields or lines. Apostrophes stay, since readers of this format know no escape for them.
struct Escaped<'a>(&'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut pieces = self.0.split(|&byte| byte == b'\'').map(<[u8]>::escape_ascii);
        pieces.next().map_or(Ok(()), |first| first.fmt(out))?;
        pieces.try_for_each(|piece| write!(out, "'{piece}"))
    }
}
