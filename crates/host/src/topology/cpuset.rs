//! The CPUs and memory nodes that a process is confined to.

use std::path::Path;

use corewise_model::cpus::CpuList;

use crate::files;

/// The allowed CPUs and NUMA nodes of the process at `root/proc/self`.
pub fn read(root: &Path) -> (Option<CpuList>, Option<CpuList>) {
    let status = files::text(root.join("proc/self/status")).unwrap_or_default();
    let limit =
        |field, kind| files::field(&status, field).and_then(|it| it.parse().ok()).or_else(|| cgroup(root, kind));
    (limit("Cpus_allowed_list", "cpus"), limit("Mems_allowed_list", "mems"))
}

/// Reads the cpuset from the cgroup, for dumps that lack /proc/self/status. `kind` is `cpus` or `mems`.
fn cgroup(root: &Path, kind: &str) -> Option<CpuList> {
    let group = files::text(root.join("proc/self/cpuset"))?;
    files::text(root.join("proc/mounts"))?.lines().find_map(|line| {
        let [_, point, system, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let file = match system {
            "cgroup2" => format!("cpuset.{kind}.effective"),
            "cgroup" => format!("cpuset.{kind}"),
            "cpuset" => kind.to_owned(),
            _ => return None,
        };
        files::value(root.join(point.trim_start_matches('/')).join(group.trim_start_matches('/')).join(file))
    })
}
