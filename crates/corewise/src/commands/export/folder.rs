//! The folder of an export, which may replace an earlier one.
//! Without `--force`, nothing that the user has added or changed is replaced.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use corewise_lab::writing::{OutputFolder, Overwrite, make_open_folders, unwritten};
use corewise_model::results::CommandError;
use corewise_stack::ExportedStack;
use serde::{Deserialize, Serialize};

use super::files::Files;

const MANIFEST: &str = ".corewise-export.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format_version: u32,
    /// Each file's checksum, and none for a folder.
    entries: BTreeMap<PathBuf, Option<u32>>,
}

/// The full path of a folder that is new or empty, is as an export left it, or is given with `force`.
pub fn claim(folder: &Path, force: bool) -> io::Result<PathBuf> {
    let folder = std::path::absolute(folder)?;
    let existing = folder.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(&folder);
    if existing == folder
        && !force
        && let Some(name) = contents(&folder)?.foreign.first()
    {
        let cause = format!("it holds {name:?}, which is not as an export left it; name a new folder, or give --force");
        return Err(io::Error::other(cause));
    }
    let rest = folder.strip_prefix(existing).map_err(io::Error::other)?;
    Ok(existing.canonicalize()?.components().chain(rest.components()).collect())
}

/// What a folder holds, by the paths within it.
#[derive(Default)]
struct Contents {
    /// What is as an export left it, each folder before what it holds.
    exported: Vec<PathBuf>,
    foreign: Vec<PathBuf>,
}

fn contents(folder: &Path) -> io::Result<Contents> {
    let stored = fs::read(folder.join(MANIFEST)).ok().and_then(|bytes| serde_json::from_slice::<Manifest>(&bytes).ok());
    let manifest = stored.filter(|manifest| manifest.format_version == FORMAT_VERSION);
    let (mut found, mut unread) = (Contents::default(), vec![PathBuf::new()]);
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
            unread.extend((is_ours && kind.is_dir()).then(|| name.clone()));
            if is_ours { &mut found.exported } else { &mut found.foreign }.push(name);
        }
    }
    Ok(found)
}

/// An earlier export stays whole until the new one is written.
pub fn fill(folder: &Path, files: &Files, export: &ExportedStack) -> Result<(), CommandError> {
    let failed = |error| unwritten(folder, error);
    let output = OutputFolder::begin(folder)?;
    let earlier = contents(folder).map_err(failed)?.exported;
    write(output.draft(), folder, files, export).map_err(failed)?;
    let stale: Vec<_> = earlier.into_iter().rev().filter(|name| !output.draft().join(name).exists()).collect();
    output.keep(Overwrite { force: true, inputs: &[] })?;
    for path in stale.iter().map(|name| folder.join(name)) {
        // A folder to which the user has added something stays.
        drop(fs::remove_file(&path).or_else(|_| fs::remove_dir(&path)));
    }
    let owned = export.account.iter().flat_map(|account| export.writable.iter().map(|inner| account.own(inner)));
    owned.collect::<io::Result<()>>().map_err(failed)
}

/// Writes to `draft` what is meant for `folder`.
fn write(draft: &Path, folder: &Path, files: &Files, export: &ExportedStack) -> io::Result<()> {
    let mut entries = BTreeMap::new();
    let parents = files.keys().filter_map(|name| folder.join(name).parent().map(Path::to_owned));
    for inner in parents.chain(export.folders.iter().chain(&export.writable).cloned()) {
        let inner = inner.strip_prefix(folder).map_err(io::Error::other)?;
        make_open_folders(&draft.join(inner))?;
        entries.extend(inner.ancestors().filter(|name| name.file_name().is_some()).map(|name| (name.to_owned(), None)));
    }
    for (name, text) in files {
        fs::write(draft.join(name), text)?;
        let mode = if name.ends_with(".sh") { 0o755 } else { 0o644 };
        fs::set_permissions(draft.join(name), Permissions::from_mode(mode))?;
        entries.insert(name.into(), Some(crc32fast::hash(text.as_bytes())));
    }
    fs::write(draft.join(MANIFEST), serde_json::to_vec(&Manifest { format_version: FORMAT_VERSION, entries })?)
}
