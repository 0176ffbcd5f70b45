//! How corewise writes files. Each is written under a temporary name and renamed once it is complete, so a failed write
//! loses nothing. A user's file is replaced only with `--force`, and an input never is.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use corewise_model::results::{CommandError, ErrorCode};
use tempfile::{NamedTempFile, TempDir};

/// Begins the name of a file or folder that is being written.
const DRAFT_PREFIX: &str = ".corewise-";
/// The extension of a file that is being written.
pub(crate) const DRAFT_EXTENSION: &str = "part";

/// Who may read a new file.
#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    /// Whoever the umask allows.
    Anyone,
    Owner,
}

/// Which existing files a command may replace.
#[derive(Clone, Copy, Default)]
pub struct Overwrite<'a> {
    pub force: bool,
    /// The files that the command reads, with `-` for standard input.
    pub inputs: &'a [PathBuf],
}

impl Overwrite<'_> {
    fn refuse_input(&self, path: &Path) -> Result<(), CommandError> {
        let identity = |path: &Path| {
            let metadata = if path == "-" { Path::new("/dev/stdin") } else { path }.metadata().ok()?;
            metadata.is_file().then(|| (metadata.dev(), metadata.ino()))
        };
        match identity(path).is_some() && self.inputs.iter().any(|input| identity(input) == identity(path)) {
            true => Err(refused(path, "is also an input; name another file")),
            false => Ok(()),
        }
    }

    fn check(&self, path: &Path) -> Result<(), CommandError> {
        self.refuse_input(path)?;
        match path.symlink_metadata() {
            Ok(_) if path.is_dir() => Err(refused(path, "is a folder; name a file")),
            Ok(_) if !self.force => Err(exists(path)),
            _ => Ok(()),
        }
    }

    /// Rejects a folder that holds an input or, without `--force`, anything at all.
    pub fn check_folder(&self, path: &Path) -> Result<(), CommandError> {
        let is_inside = |input: &&PathBuf| {
            input.canonicalize().is_ok_and(|input| path.canonicalize().is_ok_and(|folder| input.starts_with(folder)))
        };
        match fs::read_dir(path).map(|mut entries| entries.next()) {
            Ok(Some(_)) if !self.force => Err(refused(path, "is not empty; name a new folder, or give --force")),
            Ok(Some(_)) if let Some(input) = self.inputs.iter().find(is_inside) => {
                Err(refused(path, &format!("holds the input {}; name another folder", input.display())))
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Err(unusable(path, error)),
            _ => check_room_for_folder(path),
        }
    }
}

/// Rejects a folder that can be neither written to nor created.
pub fn check_room_for_folder(path: &Path) -> Result<(), CommandError> {
    let check = || {
        let folder = std::path::absolute(path)?;
        // A file without a name leaves nothing behind.
        tempfile::tempfile_in(folder.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(&folder))
    };
    check().map(drop).map_err(|error| unusable(path, error))
}

/// A file that the user has named, and that may be written.
pub struct OutputFile {
    path: PathBuf,
    force: bool,
    sink: OutputSink,
}

enum OutputSink {
    /// A pipe, a terminal or an inherited descriptor, which is written directly.
    Stream(File),
    /// `place` is the path with its links resolved.
    Renamed { place: PathBuf, readers: Readers, draft: Option<NamedTempFile> },
}

impl OutputFile {
    /// Checks that the path may be written. Nothing is written yet.
    pub fn claim(path: &Path, overwrite: Overwrite, readers: Readers) -> Result<Self, CommandError> {
        let rejected = |error| unusable(path, error);
        let is_stream = |metadata: Metadata| metadata.file_type().is_fifo() || metadata.file_type().is_char_device();
        let is_descriptor =
            ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|it| path.starts_with(it));
        let sink = if is_descriptor || path.metadata().is_ok_and(is_stream) {
            overwrite.refuse_input(path)?;
            OutputSink::Stream(File::options().append(true).open(path).map_err(rejected)?)
        } else {
            overwrite.check(path)?;
            let place = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(rejected)?;
            let folder = place.parent().unwrap_or(&place).canonicalize().map_err(rejected)?;
            tempfile::tempfile_in(&folder).map_err(rejected)?;
            OutputSink::Renamed { place: folder.join(place.file_name().unwrap_or_default()), readers, draft: None }
        };
        Ok(Self { path: path.to_owned(), force: overwrite.force, sink })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether both would write to one file.
    pub fn is_same_file(&self, other: &Self) -> bool {
        match (&self.sink, &other.sink) {
            (OutputSink::Renamed { place, .. }, OutputSink::Renamed { place: other, .. }) => place == other,
            _ => self.path == other.path,
        }
    }

    /// The file to write to. It replaces the destination only when [`Self::keep`] is called.
    pub fn file(&mut self) -> Result<File, CommandError> {
        let file = match &mut self.sink {
            OutputSink::Stream(file) => file.try_clone(),
            OutputSink::Renamed { draft: Some(draft), .. } => draft.as_file().try_clone(),
            OutputSink::Renamed { place, readers, draft } => {
                draft_of(place, *readers).and_then(|new| draft.insert(new).as_file().try_clone())
            }
        };
        file.map_err(|error| unwritten(&self.path, error))
    }

    pub fn keep(self) -> Result<(), CommandError> {
        let OutputSink::Renamed { place, draft: Some(draft), .. } = self.sink else { return Ok(()) };
        draft.as_file().sync_all().map_err(|error| unwritten(&self.path, error))?;
        // The file may have appeared since it was claimed.
        match if self.force { draft.persist(place) } else { draft.persist_noclobber(place) } {
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Err(exists(&self.path)),
            kept => kept.map(drop).map_err(|failed| unwritten(&self.path, failed.error)),
        }
    }

    pub fn write(mut self, bytes: &[u8]) -> Result<(), CommandError> {
        self.file()?.write_all(bytes).map_err(|error| unwritten(&self.path, error))?;
        self.keep()
    }
}

/// A temporary file beside `place`, which is no more readable than the file that it will replace.
fn draft_of(place: &Path, readers: Readers) -> io::Result<NamedTempFile> {
    let allowed = if readers == Readers::Owner { 0o600 } else { 0o666 };
    let mode = allowed & place.metadata().map_or(allowed, |old| old.mode() | 0o600);
    let suffix = format!(".{DRAFT_EXTENSION}");
    let mut builder = tempfile::Builder::new();
    builder.prefix(DRAFT_PREFIX).suffix(&suffix).permissions(Permissions::from_mode(mode));
    // The draft's own name would only confuse a message.
    builder.tempfile_in(place.parent().unwrap_or(place)).map_err(|error| error.kind().into())
}

/// Writes one of corewise's own files, such as those of a run folder. A reader sees the old file or the new one.
pub fn replace(path: &Path, bytes: &[u8], readers: Readers) -> io::Result<()> {
    let draft = draft_of(&std::path::absolute(path)?, readers)?;
    draft.as_file().write_all(bytes)?;
    // Otherwise a power cut could leave the new name with only part of the content.
    draft.as_file().sync_all()?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}

/// A user's file that text is added to.
pub struct AppendedFile {
    path: PathBuf,
    file: File,
}

impl AppendedFile {
    pub fn open(path: &Path, inputs: &[PathBuf]) -> Result<Self, CommandError> {
        Overwrite { force: false, inputs }.refuse_input(path)?;
        let file = File::options().create(true).append(true).open(path).map_err(|error| unusable(path, error))?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// Appends text after a blank line. If the write fails, the file is left as it was.
    pub fn add_paragraphs(mut self, text: &str) -> Result<(), CommandError> {
        let before = self.file.metadata().map_or(0, |metadata| metadata.len());
        let gap = if before > 0 { "\n\n" } else { "" };
        self.file.write_all([gap, text].concat().as_bytes()).map_err(|error| {
            drop(self.file.set_len(before));
            unwritten(&self.path, error)
        })
    }
}

/// Files for a folder that the user named. They are written to a draft subfolder, and moved once all are complete.
pub struct OutputFolder {
    path: PathBuf,
    draft: TempDir,
    _made: MadeFolders,
}

/// Newly created folders, innermost first. Dropping it removes those that are still empty.
struct MadeFolders(Vec<PathBuf>);

impl Drop for MadeFolders {
    fn drop(&mut self) {
        self.0.iter().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

impl OutputFolder {
    pub fn begin(path: &Path) -> Result<Self, CommandError> {
        let begin = || {
            let made = MadeFolders(make_open_folders(path)?);
            let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(path).map_err(|error| error.kind())?;
            Ok(Self { path: path.to_owned(), draft, _made: made })
        };
        begin().map_err(|error| unusable(path, error))
    }

    pub fn draft(&self) -> &Path {
        self.draft.path()
    }

    /// Moves the files into place, or none of them if one may not be replaced. Identical files are skipped.
    pub fn keep(self, overwrite: Overwrite) -> Result<(), CommandError> {
        let failed = |error| unwritten(&self.path, error);
        let (mut moves, mut unread) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(inner) = unread.pop() {
            for entry in fs::read_dir(self.draft().join(&inner)).map_err(failed)? {
                let name = inner.join(entry.map_err(failed)?.file_name());
                let (from, to) = (self.draft().join(&name), self.path.join(&name));
                if from.is_dir() && to.is_dir() {
                    unread.push(name);
                } else if from.is_dir() && to.symlink_metadata().is_ok() {
                    return Err(refused(&to, "is in the way of a folder; move it, or name another place"));
                } else if !(to.is_file() && fs::read(&to).ok() == Some(fs::read(&from).map_err(failed)?)) {
                    overwrite.check(&to)?;
                    moves.push((from, to));
                }
            }
        }
        moves.into_iter().try_for_each(|(from, to)| fs::rename(from, &to).map_err(|error| unwritten(&to, error)))
    }
}

/// Creates the missing folders as world-readable whatever the umask, since a server's workers may be another user.
/// Returns them, innermost first.
pub fn make_open_folders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let missing = folder.ancestors().take_while(|folder| !folder.exists() && !folder.as_os_str().is_empty());
    let missing: Vec<_> = missing.map(Path::to_owned).collect();
    for folder in missing.iter().rev() {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    Ok(missing)
}

fn refused(path: &Path, cause: &str) -> CommandError {
    ErrorCode::BadInput.with_message(format!("{} {cause}", path.display()))
}

fn exists(path: &Path) -> CommandError {
    refused(path, "exists; name another file, or replace it with --force")
}

/// The error for a path that cannot be used. It is bad input, unless the disk is full.
pub fn unusable(path: &Path, error: io::Error) -> CommandError {
    let code = if is_full(&error) { ErrorCode::Internal } else { ErrorCode::BadInput };
    CommandError { code, ..unwritten(path, error) }
}

/// The error for a failed write to a path that had been accepted.
pub fn unwritten(path: &Path, error: io::Error) -> CommandError {
    let cause = if is_full(&error) { format!("the disk is full ({error})") } else { error.to_string() };
    ErrorCode::Internal.with_message(format!("cannot write {}: {cause}", path.display()))
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
