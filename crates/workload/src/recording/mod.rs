//! A recording as a workload. It is [imported](Import) once, then written for one target as a [`Playlist`]: a file that
//! each event loop streams. The files are unnamed, so nothing is left however the command ends.

mod clients;
mod entry;
mod entry_reader;
mod import;
mod in_order;
mod own_site;
mod peak;
mod playlist_writer;
pub(crate) mod replayer;
mod rewrite;
mod sampled;
mod visits;

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use corewise_model::doubts::Doubt;
use corewise_model::recording::{RecordingSegment, RecordingSummary, TrafficOverTime};
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::units::{counted, readable_number};
use serde::{Deserialize, Serialize};

pub use self::import::{Import, RecordingSelection, is_sample};
pub use self::playlist_writer::PlaylistFiles;
pub use self::rewrite::{Methods, ReplayOptions};

/// The recorded idle time after which a client closes its connections. Browsers and servers keep them one to five
/// minutes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// A recording that is ready to be sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Playlist {
    pub recorded: RecordingSummary,
    /// The doubts raised while reading the recording.
    pub doubts: Vec<Doubt>,
    /// The recorded rate over time; `None` for a sample.
    pub traffic: Option<TrafficOverTime>,
    /// The blocks of the warm-up, and then what is measured: the whole, or each window of a sample.
    #[serde(rename = "stretches")]
    pub segments: Vec<RecordingSegment>,
    pub warm_up_blocks: usize,
    /// A checksum of the measured requests as recorded, which does not depend on the target.
    pub checksum: u32,
    entries: PathBuf,
    /// The range of each segment: bytes of `entries`, or visit numbers if there is an index.
    #[serde(rename = "places")]
    ranges: Vec<Range<u64>>,
    /// The offset of each visit, if the entries are in visits to be drawn rather than in time order.
    index: Option<PathBuf>,
    probe: Range<u64>,
}

impl Playlist {
    pub(crate) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        std::iter::once(&mut self.entries).chain(&mut self.index)
    }
}

impl fmt::Display for Playlist {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let RecordingSummary { requests, peak_rate, .. } = self.recorded;
        let (requests, peak) = (counted(requests as f64, "recorded request"), readable_number(peak_rate));
        write!(out, "{requests}, {peak} a second in their busiest minute")
    }
}

/// An unnamed temporary file that is being written.
struct TempWriter {
    file: BufWriter<File>,
    length: u64,
}

impl TempWriter {
    fn new() -> io::Result<Self> {
        Ok(Self { file: BufWriter::with_capacity(1 << 18, tempfile::tempfile()?), length: 0 })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    fn finish(self) -> io::Result<File> {
        let file = self.file.into_inner()?;
        // Flush now, or the kernel would write it out in the middle of a trial.
        file.sync_data().map(|()| file)
    }
}

/// The path by which an agent, which is another process, opens an unnamed file of this one.
fn path_of(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

fn temp_file_error(error: io::Error) -> CommandError {
    let folder = std::env::temp_dir();
    ErrorCode::Internal.with_message(format!(
        "cannot keep a copy of the recording in {}: {error}; name another folder in TMPDIR",
        folder.display()
    ))
}
