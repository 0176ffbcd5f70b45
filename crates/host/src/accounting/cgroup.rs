//! The CPU counter of a version 2 cgroup.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use super::counters::{self, CpuReading, ProcessInfo};
use crate::process;

/// Where cgroup v2 is mounted in the unified and the hybrid layout.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

pub fn find(path: &Path) -> Result<PathBuf, BadInput> {
    let mounted = MOUNTS.map(|mount| Path::new(mount).join(path.strip_prefix("/").unwrap_or(path)));
    match [path.to_owned()].into_iter().chain(mounted).find(|folder| folder.join("cgroup.threads").exists()) {
        Some(folder) => Ok(folder),
        None => refuse!("{} is not a version 2 cgroup; /proc/PID/cgroup gives a server's after '0::'", path.display()),
    }
}

pub fn read(folder: &Path) -> Result<CpuReading, String> {
    let name = folder.display();
    let cpus = process::cpus_of_threads(members(folder, "cgroup.threads"));
    let stat = fs::read_to_string(folder.join("cpu.stat")).map_err(|error| format!("{name}/cpu.stat: {error}"))?;
    let usage = stat.lines().find_map(|line| line.strip_prefix("usage_usec ")?.parse().ok());
    let total = Duration::from_micros(usage.ok_or_else(|| format!("{name}/cpu.stat has no usage_usec"))?);
    if cpus.is_empty() {
        return Err(format!("the cgroup {name} holds no process"));
    }
    let members =
        members(folder, "cgroup.procs").into_iter().filter_map(counters::stat).map(ProcessInfo::from).collect();
    Ok(CpuReading { cpus, total, processes: Default::default(), members })
}

/// The ids in the file `list` of this cgroup and of its descendants.
pub fn members(folder: &Path, list: &str) -> Vec<i32> {
    let mut found = process::ids(&fs::read_to_string(folder.join(list)).unwrap_or_default());
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    found.extend(below.flat_map(|entry| members(&entry.path(), list)));
    found
}
