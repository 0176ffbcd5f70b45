//! Reads /tmp/perf-PID.map, in which a JIT runtime lists the start, size and name of each compiled function.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;

use procfs::process::Process;

const MAX_MAP_BYTES: u64 = 512 << 20;

/// The function name at each of the `addresses` that the process's map covers.
pub fn names(pid: i32, addresses: &BTreeSet<u64>) -> HashMap<u64, String> {
    open(pid).map(|file| read(file, addresses)).unwrap_or_default()
}

/// The process writes it in its own /tmp, under the id that it has in its own namespace.
fn open(pid: i32) -> Option<File> {
    let process = Process::new(pid).ok()?;
    let own_id = process.status().ok()?.nspid.and_then(|ids| ids.last().copied()).unwrap_or(pid);
    let path = format!("/proc/{pid}/root/tmp/perf-{own_id}.map");
    let began = procfs::boot_time_secs().ok()? + process.stat().ok()?.starttime / procfs::ticks_per_second();
    // An older file was left by another process with the same id.
    let is_its_own = |file: fs::Metadata| file.is_file() && file.mtime() + 1 >= began.cast_signed();
    fs::symlink_metadata(&path).is_ok_and(is_its_own).then(|| File::open(path).ok())?
}

fn read(map: impl Read, addresses: &BTreeSet<u64>) -> HashMap<u64, String> {
    let mut names = HashMap::new();
    for line in BufReader::new(map.take(MAX_MAP_BYTES)).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let Some((start, end, name)) = entry(line.trim_end()) else { continue };
        // A later line describes code that replaced earlier code.
        names.extend(addresses.range(start..end).map(|&address| (address, name.to_owned())));
    }
    names
}

fn entry(line: &str) -> Option<(u64, u64, &str)> {
    let mut fields = line.splitn(3, ' ');
    let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size, name) = (number()?, number()?, fields.next()?);
    // Drop V8's optimisation markers, so that a function has one name in all tiers of compilation.
    let marked = ["JS:", "LazyCompile:", "Function:"].iter().find_map(|kind| name.strip_prefix(kind));
    let name = marked.map_or(name, |name| name.trim_start_matches(['~', '^', '+', '*']).trim());
    Some((start, start.checked_add(size)?, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_that_covers_an_address_names_it() {
        let map =
            b"1000 100 old\r\nnonsense\n\xff\n\n0x1000 0x20 JS:*total /shop/cart.js:3:9\nffffffffffffffff 9 far\n2000";
        let names = read(&map[..], &[0x1010, 0x1020, 0x1100].into());
        assert_eq!(names, [(0x1010, "total /shop/cart.js:3:9".to_owned()), (0x1020, "old".to_owned())].into());
    }
}
