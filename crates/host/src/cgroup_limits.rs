//! The CPU and memory limits that a process's cgroups and their ancestors impose.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use crate::files;

/// The tightest CPU quota, in CPUs.
pub fn cpu(root: &Path) -> Option<f64> {
    folders(root, "self", "cpu").iter().filter_map(|folder| cgroup_quota(folder)).min_by(f64::total_cmp)
}

/// The quota set on this cgroup itself, in CPUs. An unlimited cgroup has `max` in cgroup v2, and -1 in v1.
pub fn cgroup_quota(folder: &Path) -> Option<f64> {
    let file = |name| files::text(folder.join(name));
    let both = file("cpu.max").or_else(|| Some(file("cpu.cfs_quota_us")? + " " + &file("cpu.cfs_period_us")?))?;
    let (quota, period) = both.split_once(' ')?;
    Some(quota.parse::<u64>().ok()? as f64 / period.parse::<NonZeroU64>().ok()?.get() as f64)
}

/// The bytes that this process can allocate without swapping or being OOM-killed.
pub fn available_memory(root: &Path) -> Option<u64> {
    let room = |folder: PathBuf| {
        let read = |names: [&str; 2]| names.iter().find_map(|name| files::value::<u64>(folder.join(name)));
        let stat = files::text(folder.join("memory.stat")).unwrap_or_default();
        let cached = stat.lines().find_map(|line| line.strip_prefix("inactive_file ")?.parse().ok()).unwrap_or(0);
        let used = read(["memory.current", "memory.usage_in_bytes"])?.saturating_sub(cached);
        Some(read(["memory.max", "memory.limit_in_bytes"])?.saturating_sub(used))
    };
    let host = files::bytes(&files::text(root.join("proc/meminfo"))?, "MemAvailable")?;
    Some(folders(root, "self", "memory").into_iter().filter_map(room).fold(host, u64::min))
}

/// The folders of a process's cgroups, each before its ancestors. Some may not exist, since a container sees its own
/// cgroup as the root.
pub fn folders(root: &Path, process: &str, controller: &str) -> Vec<PathBuf> {
    let groups = files::text(root.join(format!("proc/{process}/cgroup"))).unwrap_or_default();
    let mut folders = Vec::new();
    for line in groups.lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        if controllers.is_empty() || controllers.split(',').any(|name| name == controller) {
            let top = root.join("sys/fs/cgroup").join(controllers);
            folders.extend(Path::new(path.trim_start_matches('/')).ancestors().map(|group| top.join(group)));
        }
    }
    folders
}
