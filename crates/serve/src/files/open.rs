//! Opens the path of a request. All checks of what is public are here.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::document::StaticFile;
use super::php_source::is_source;
use crate::log::LogFile;

/// The one dot folder that is public (RFC 8615), at the top of a site.
const WELL_KNOWN: &str = ".well-known";

/// The document root, and the access log, which is never served even if it is inside the root.
#[derive(Clone, Copy)]
pub struct DocumentRoot<'a> {
    pub root: &'a Path,
    pub log: Option<&'a LogFile>,
}

pub enum Resource {
    StaticFile(StaticFile),
    /// A PHP file, by its real path. It may be run and is never sent.
    Script(PathBuf),
    Folder,
}

/// `path` must be normalised. An error is the status to respond with.
pub fn open(site: DocumentRoot, path: &[u8]) -> Result<Resource, u16> {
    examine(site, relative(path)).map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG | Errno::NXIO) => 404,
        Some(Errno::ACCESS | Errno::PERM) => 403,
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => 503,
        _ => 500,
    })
}

pub fn relative(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path)))
}

fn examine(site: DocumentRoot, requested: &Path) -> io::Result<Resource> {
    let (file, real) = open_public(site.root, requested)?;
    let metadata = file.metadata()?;
    let is_script = |path: &Path| path.extension().is_some_and(|extension| extension == "php");
    if metadata.is_dir() {
        Ok(Resource::Folder)
    } else if !metadata.is_file() || site.log.is_some_and(|log| log.is_log_or_rotation(&real, &metadata)) {
        Err(Errno::NOENT.into())
    } else if is_script(requested) && is_script(&real) {
        Ok(Resource::Script(real))
    } else if is_source(requested, &file)? || is_source(&real, &file)? {
        Err(Errno::ACCESS.into())
    } else {
        StaticFile::new(file, &metadata, requested).map(Resource::StaticFile)
    }
}

/// The file and its real path. It is opened with RESOLVE_NO_SYMLINKS, so the path that was checked is the one opened,
/// even if a folder is swapped for a link meanwhile.
fn open_public(root: &Path, requested: &Path) -> io::Result<(File, PathBuf)> {
    // Without NONBLOCK, opening a named pipe would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = |real: PathBuf| Ok((openat2(CWD, &real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into(), real));
    if is_hidden(requested) {
        return Err(Errno::NOENT.into());
    }
    match open(root.join(requested)) {
        Err(Errno::LOOP) => {}
        opened => return Ok(opened?),
    }
    let root = fs::canonicalize(root)?;
    let real = fs::canonicalize(root.join(requested))?;
    match real.strip_prefix(&root) {
        Ok(inside) if !is_hidden(inside) => Ok(open(real)?),
        _ => Err(Errno::NOENT.into()),
    }
}

fn is_hidden(path: &Path) -> bool {
    path.strip_prefix(WELL_KNOWN).unwrap_or(path).iter().any(|name| name.as_bytes().starts_with(b"."))
}
