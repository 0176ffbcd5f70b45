//! Finds what a request's path names under the document root, and nothing outside it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use crate::reply::Reply;

pub enum Found {
    Document(Document),
    Refused(u16),
}

pub struct Document {
    file: Arc<File>,
    length: u64,
    kind: &'static str,
}

/// `path` is normalised.
pub fn find(root: &Path, path: &[u8]) -> Found {
    let mut named = root.join(OsStr::from_bytes(&path[1..]));
    if path.ends_with(b"/") {
        named.push("index.html");
    }
    open(root, &named)
        .unwrap_or_else(|error| Found::Refused(if error.kind() == io::ErrorKind::PermissionDenied { 403 } else { 404 }))
}

fn open(root: &Path, named: &Path) -> io::Result<Found> {
    let real = fs::canonicalize(named)?;
    let hidden = |path: &Path| path.iter().any(|name| name.as_bytes().starts_with(b"."));
    if real.strip_prefix(fs::canonicalize(root)?).map_or(true, hidden) || named.strip_prefix(root).map_or(true, hidden)
    {
        return Ok(Found::Refused(404));
    }
    if real.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("php")) {
        return Ok(Found::Refused(403));
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat2(CWD, &real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?);
    let metadata = file.metadata()?;
    let kind = mime_guess::from_path(named).first_raw().unwrap_or("application/octet-stream");
    Ok(match metadata.is_file() {
        true => Found::Document(Document { file: Arc::new(file), length: metadata.len(), kind }),
        false => Found::Refused(404),
    })
}

impl Document {
    pub fn answer(&self, reply: &mut Reply) {
        reply.begin(200).header("Content-Type", self.kind.as_bytes()).length(self.length).end_head();
        if reply.wants_body && self.length > 0 {
            reply.output.file = Some((Arc::clone(&self.file), 0..self.length));
        }
    }
}
