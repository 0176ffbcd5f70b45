//! The limits and counters of a container's own cgroup, in version 1 or 2.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::cgroup_limits::{cgroup_quota, folders};
use crate::files;

/// The folder for each controller. Without root, a container may have none of its own.
#[derive(Clone, Debug)]
pub struct ContainerCgroup {
    cpu: Option<PathBuf>,
    cpuacct: Option<PathBuf>,
    memory: Option<PathBuf>,
}

impl ContainerCgroup {
    /// The cgroups above a process that are named after the container's `id`.
    pub fn find(pid: i32, id: &str) -> Self {
        let is_named = |folder: &PathBuf| folder.file_name().is_some_and(|name| name.to_string_lossy().contains(id));
        let own = |controller| {
            let all = folders(Path::new("/"), &pid.to_string(), controller);
            all.into_iter().find(|folder| is_named(folder) && folder.is_dir())
        };
        Self { cpu: own("cpu"), cpuacct: own("cpuacct"), memory: own("memory") }
    }

    /// Its quota, in CPUs.
    pub fn cpus(&self) -> Option<f64> {
        cgroup_quota(self.cpu.as_ref()?)
    }

    /// The CPU time of all the processes that have ever run in it.
    pub fn cpu_time(&self) -> Option<Duration> {
        let folder = self.cpuacct.as_ref()?;
        let of_version_2 =
            || Some(Duration::from_micros(counter(&files::text(folder.join("cpu.stat"))?, "usage_usec")?));
        files::value(folder.join("cpuacct.usage")).map(Duration::from_nanos).or_else(of_version_2)
    }

    /// Its memory limit, in bytes. Version 1 writes a number near 2^63 for none.
    pub fn memory(&self) -> Option<u64> {
        self.memory_file(["memory.max", "memory.limit_in_bytes"])?.parse().ok().filter(|bytes| *bytes < 1 << 62)
    }

    /// How many of its processes the kernel has killed for lack of memory.
    pub fn oom_kills(&self) -> Option<u64> {
        counter(&self.memory_file(["memory.events", "memory.oom_control"])?, "oom_kill")
    }

    fn memory_file(&self, names: [&str; 2]) -> Option<String> {
        names.iter().find_map(|name| files::text(self.memory.as_ref()?.join(name)))
    }
}

fn counter(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}
