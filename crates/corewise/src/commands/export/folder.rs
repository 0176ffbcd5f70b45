//! The folder of an export, which may replace an earlier export but nothing that the user has added or changed.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use corewise_stack::Export;
use serde::{Deserialize, Serialize};

use super::Files;

const MANIFEST: &str = ".corewise-export.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format_version: u32,
    /// Each file's checksum, and none for a folder.
    entries: BTreeMap<PathBuf, Option<u32>>,
}

/// The full path of a folder that is new, empty or as an export left it, and can be written to.
pub fn claim(folder: &Path) -> io::Result<PathBuf> {
    let folder = std::path::absolute(folder)?;
    let existing = folder.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(&folder);
    // What is never given a name leaves nothing behind.
    tempfile::tempfile_in(existing)
        .map_err(|error| io::Error::other(format!("cannot write there: {}", error.kind())))?;
    if existing == folder {
        earlier_export(&folder)?;
    }
    let rest = folder.strip_prefix(existing).map_err(io::Error::other)?;
    Ok(existing.canonicalize()?.components().chain(rest.components()).collect())
}

/// All that is in the folder, each thing before the folder that holds it.
fn earlier_export(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let stored = fs::read(folder.join(MANIFEST)).ok().and_then(|bytes| serde_json::from_slice::<Manifest>(&bytes).ok());
    let manifest = stored.filter(|manifest| manifest.format_version == FORMAT_VERSION);
    let (mut found, mut unread) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(inner) = unread.pop() {
        for entry in fs::read_dir(folder.join(&inner))? {
            let (entry, kind) = entry.and_then(|entry| entry.file_type().map(|kind| (entry, kind)))?;
            let name = inner.join(entry.file_name());
            let is_ours = match manifest.as_ref().map(|manifest| manifest.entries.get(&name)) {
                Some(Some(None)) => kind.is_dir(),
                Some(Some(&Some(checksum))) => kind.is_file() && crc32fast::hash(&fs::read(entry.path())?) == checksum,
                Some(None) => name == Path::new(MANIFEST),
                None => false,
            };
            if !is_ours {
                let cause = format!("it holds {name:?}, which is not as an export left it; name a new or empty folder");
                return Err(io::Error::other(cause));
            }
            unread.extend(kind.is_dir().then_some(name));
            found.push(entry.path());
        }
    }
    found.reverse();
    Ok(found)
}

pub fn fill(folder: &Path, files: &Files, export: &Export) -> io::Result<()> {
    make(folder)?;
    for path in earlier_export(folder)? {
        if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }?;
    }
    let mut entries = BTreeMap::new();
    let parents = files.keys().filter_map(|name| folder.join(name).parent().map(Path::to_owned));
    for inner in parents.chain(export.folders.iter().chain(&export.writable).cloned()) {
        make(&inner)?;
        let names = inner.ancestors().flat_map(|above| above.strip_prefix(folder));
        entries.extend(names.filter(|name| name.file_name().is_some()).map(|name| (name.to_owned(), None)));
    }
    if let Some(account) = &export.account {
        export.writable.iter().try_for_each(|inner| account.own(inner))?;
    }
    for (name, text) in files {
        fs::write(folder.join(name), text)?;
        let mode = if name.ends_with(".sh") { 0o755 } else { 0o644 };
        fs::set_permissions(folder.join(name), Permissions::from_mode(mode))?;
        entries.insert(name.into(), Some(crc32fast::hash(text.as_bytes())));
    }
    fs::write(folder.join(MANIFEST), serde_json::to_vec(&Manifest { format_version: FORMAT_VERSION, entries })?)
}

/// Makes the folders that are missing, open whatever the umask, since the workers may be another user.
fn make(folder: &Path) -> io::Result<()> {
    if !folder.exists() {
        folder.parent().map_or(Ok(()), make)?;
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    Ok(())
}
