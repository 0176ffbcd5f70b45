//! Reads the small files of /sys and /proc. Which of them exist depends on the kernel, so a missing one is not an
//! error.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use corewise_model::cpus::CpuList;

/// The steal column of [`cpu_ticks`]. The guest columns after it are already included in user time.
pub const STEAL: usize = 7;

/// Most files fit into one read of this size.
const FIRST_READ_BYTES: usize = 8192;

/// Reads a file lossily, since the names of programs and files in it can be any bytes.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    // These files report a size of zero, so `fs::read` begins with 32 bytes and takes three times as many system calls. That
    // delays an event loop on the same CPU.
    let mut bytes = Vec::with_capacity(FIRST_READ_BYTES);
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(read(path).ok()?.trim_matches(|c: char| c.is_whitespace() || c == '\0').into())
}

pub fn value<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

/// What follows `name:` on its line.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let named = |line: &'a str| line.split_once(':').filter(|(key, _)| key.trim_end().ends_with(name));
    text.lines().find_map(named).map(|(_, value)| value.trim())
}

/// A field of a `meminfo` file, in bytes.
pub fn bytes(meminfo: &str, name: &str) -> Option<u64> {
    field(meminfo, name)?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The names in a folder, sorted.
pub fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// The numbers of entries such as `cpu3`, in order.
pub fn numbered(folder: impl AsRef<Path>, prefix: &str) -> Vec<usize> {
    let mut numbers: Vec<_> = names(folder).iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

/// The file name of a symbolic link's target.
pub fn link(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_string_lossy().into_owned())
}

/// CPUs from a file that lists them or, on kernels that lack it, from the one with their mask.
pub fn cpus(folder: &Path, list: &str, mask: &str) -> Option<CpuList> {
    value(folder.join(list)).or_else(|| CpuList::from_mask(&text(folder.join(mask))?))
}

/// The columns of each CPU's line in /proc/stat, in clock ticks. An offline CPU has none.
pub fn cpu_ticks(stat: &str) -> BTreeMap<usize, Vec<u64>> {
    let line = |line: &str| {
        let (cpu, columns) = line.strip_prefix("cpu")?.split_once(' ')?;
        cpu.parse().ok().zip(columns.split_whitespace().map(|ticks| ticks.parse().ok()).collect())
    };
    stat.lines().filter_map(line).collect()
}
