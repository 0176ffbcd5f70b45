//! The one place where a path from a client meets the file system, and so the one place that decides what is public.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::php_source::is_source;
use super::{Document, Found, Site};

/// The one dot folder that is public (RFC 8615), at the top of a site.
const WELL_KNOWN: &str = ".well-known";

/// `path` is normalised. An error is the status of the refusal.
pub fn open(site: Site, path: &[u8]) -> Result<Found, u16> {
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

fn examine(site: Site, asked: &Path) -> io::Result<Found> {
    let (file, real) = open_public(site.root, asked)?;
    let metadata = file.metadata()?;
    let is_script = |path: &Path| path.extension().is_some_and(|extension| extension == "php");
    if metadata.is_dir() {
        Ok(Found::Folder)
    } else if !metadata.is_file() || site.log.is_some_and(|log| log.is_or_was(&real, &metadata)) {
        Err(Errno::NOENT.into())
    } else if is_script(asked) && is_script(&real) {
        Ok(Found::Script(real))
    } else if is_source(asked, &file)? || is_source(&real, &file)? {
        Err(Errno::ACCESS.into())
    } else {
        Document::new(file, &metadata, asked).map(Found::Document)
    }
}

/// The file and its real path. The kernel follows no link for us, so the path that was judged is the one that is
/// opened, even while someone swaps a folder for a link.
fn open_public(root: &Path, asked: &Path) -> io::Result<(File, PathBuf)> {
    // Without NONBLOCK, opening a named pipe would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = |real: PathBuf| Ok((openat2(CWD, &real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into(), real));
    if is_hidden(asked) {
        return Err(Errno::NOENT.into());
    }
    match open(root.join(asked)) {
        Err(Errno::LOOP) => {}
        opened => return Ok(opened?),
    }
    let root = fs::canonicalize(root)?;
    let real = fs::canonicalize(root.join(asked))?;
    match real.strip_prefix(&root) {
        Ok(inside) if !is_hidden(inside) => Ok(open(real)?),
        _ => Err(Errno::NOENT.into()),
    }
}

fn is_hidden(path: &Path) -> bool {
    path.strip_prefix(WELL_KNOWN).unwrap_or(path).iter().any(|name| name.as_bytes().starts_with(b"."))
}
