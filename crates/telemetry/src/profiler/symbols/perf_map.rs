//! Reads /tmp/perf-PID.map, in which a JIT runtime lists the start, size and name of each compiled function.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use procfs::process::Process;

const MAX_MAP_BYTES: u64 = 512 << 20;

/// For each address, the names that it has had, each with the offset of its line in the map.
pub struct PerfMap(HashMap<u64, Vec<(u64, String)>>);

impl PerfMap {
    /// Keeps only the lines that cover any of the `addresses`.
    pub fn of(pid: i32, addresses: &BTreeSet<u64>) -> Option<Self> {
        Some(Self::read(open(pid)?, addresses))
    }

    fn read(map: impl Read, addresses: &BTreeSet<u64>) -> Self {
        let (mut names, mut next_offset) = (HashMap::<_, Vec<_>>::new(), 0);
        for line in BufReader::new(map.take(MAX_MAP_BYTES)).split(b'\n').map_while(Result::ok) {
            let offset = next_offset;
            next_offset += line.len() as u64 + 1;
            let line = String::from_utf8_lossy(&line);
            let Some((start, end, name)) = entry(line.trim_end()) else { continue };
            for &address in addresses.range(start..end) {
                names.entry(address).or_default().push((offset, name.to_owned()));
            }
        }
        Self(names)
    }

    /// The name that an address had when the map was `map_bytes` long. Later lines describe code that replaced it, or
    /// code that the runtime listed late.
    pub fn name(&self, address: u64, map_bytes: u64) -> Option<&str> {
        let names = self.0.get(&address)?;
        names.iter().rfind(|(offset, _)| *offset < map_bytes).or(names.first()).map(|(_, name)| name.as_str())
    }
}

/// The process writes it in its own /tmp, under the id that it has in its own namespace.
pub fn open(pid: i32) -> Option<File> {
    let process = Process::new(pid).ok()?;
    let own_id = process.status().ok()?.nspid.and_then(|ids| ids.last().copied()).unwrap_or(pid);
    let name = format!("/tmp/perf-{own_id}.map");
    let path = format!("/proc/{pid}/root{name}");
    let began = procfs::boot_time_secs().ok()? + process.stat().ok()?.starttime / procfs::ticks_per_second();
    // An older file was left by another process with the same id.
    let is_its_own = |file: fs::Metadata| file.is_file() && file.mtime() + 1 >= began.cast_signed();
    let linked = fs::symlink_metadata(&path).is_ok_and(is_its_own).then(|| File::open(path).ok()).flatten();
    linked.or_else(|| unlinked(pid, &name))
}

/// The file of this name that the process has unlinked but still has open, as a Node.js that corewise starts does.
fn unlinked(pid: i32, name: &str) -> Option<File> {
    let target = PathBuf::from(format!("{name} (deleted)"));
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_it = move |path: &PathBuf| fs::read_link(path).is_ok_and(|link| link == target) && path.is_file();
    descriptors.filter(is_it).find_map(|path| File::open(path).ok())
}

fn entry(line: &str) -> Option<(u64, u64, &str)> {
    let mut fields = line.splitn(3, ' ');
    let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size, name) = (number()?, number()?, fields.next()?);
    Some((start, start.checked_add(size)?, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_that_covered_an_address_at_the_time_names_it() {
        let map = b"1000 100 old\r\nnonsense\n\xff\n\n0x1000 0x20 new name\nffffffffffffffff 9 far\n2000";
        let names = PerfMap::read(&map[..], &[0x1010, 0x1020, 0x1100].into());
        assert_eq!([0x1010, 0x1020, 0x1100].map(|at| names.name(at, 1000)), [Some("new name"), Some("old"), None]);
        assert_eq!([0, 26, 27].map(|map_bytes| names.name(0x1010, map_bytes)), ["old", "old", "new name"].map(Some));
    }
}
