//! The tightest cgroup CPU quota that applies to a process, and how often it was throttled.

use std::path::{Path, PathBuf};

use corewise_host::cgroup_quota;
use corewise_model::telemetry::Throttling;

use crate::kernel_file::{number_after, read};
use crate::series::rate_of;

pub struct ThrottlingLog {
    folder: PathBuf,
    cpus: f64,
    /// `nr_throttled` and `nr_periods` at each reading.
    readings: Vec<Result<(f64, f64), String>>,
}

impl ThrottlingLog {
    pub fn of_process(pid: i32) -> Result<Option<Self>, String> {
        Self::find(Path::new("/sys/fs/cgroup"), &read(format!("/proc/{pid}/cgroup"))?)
    }

    /// `memberships` has lines of `number:controllers:path`, with no controllers for version 2.
    pub fn find(root: &Path, memberships: &str) -> Result<Option<Self>, String> {
        let path_for = |controller: &str| {
            let mut lines = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            let (_, path) = lines.find(|(controllers, _)| controllers.split(',').any(|name| name == controller))?;
            Some(root.join(controller).join(path.trim_start_matches('/')))
        };
        let own = path_for("cpu").or_else(|| path_for("")).ok_or("the process is in no cgroup")?;
        // A container may see only its own cgroup, at the root.
        let folders = || own.ancestors().take_while(|folder| folder.starts_with(root));
        if !folders().any(|folder| folder.join("cpu.stat").exists()) {
            return Err(format!("its cgroup is not under {}", root.display()));
        }
        let limited = folders().filter_map(|folder| Some((folder.to_owned(), cgroup_quota(folder)?)));
        let tightest = limited.min_by(|one, other| one.1.total_cmp(&other.1));
        Ok(tightest.map(|(folder, cpus)| Self { folder, cpus, readings: Vec::new() }))
    }

    pub fn read(&mut self) {
        let counts = |stat: String| number_after(&stat, "nr_throttled").zip(number_after(&stat, "nr_periods"));
        let lacking = || format!("{}/cpu.stat does not count throttling", self.folder.display());
        self.readings.push(read(self.folder.join("cpu.stat")).and_then(|stat| counts(stat).ok_or_else(lacking)));
    }

    pub fn throttling(&self) -> Result<Throttling, String> {
        let (throttled, periods): (Vec<_>, Vec<_>) = self.readings.iter().cloned().collect::<Result<_, _>>()?;
        Ok(Throttling { quota: self.cpus, throttled: rate_of(&throttled, &periods) })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_tightest_quota_above_a_process_is_found_in_both_versions() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        };
        let find = |memberships| ThrottlingLog::find(root.path(), memberships);
        assert!(find("0::/pod/app\n").is_err());
        write("pod/cpu.stat", "nr_periods 10\nnr_throttled 1\n");
        write("pod/app/cpu.max", "max 100000\n");
        assert!(find("0::/pod/app\n").unwrap().is_none());
        write("pod/cpu.max", "50000 100000\n");
        let mut quota = find("0::/pod/app\n").unwrap().unwrap();
        quota.read();
        write("pod/cpu.stat", "nr_periods 30\nnr_throttled 16\n");
        quota.read();
        assert_eq!(quota.throttling().map(|found| (found.quota, found.throttled.mean)), Ok((0.5, 0.75)));

        write("cpu/cpu.stat", "");
        write("cpu/cpu.cfs_period_us", "100000\n");
        write("cpu/cpu.cfs_quota_us", "-1\n");
        let version_1 = "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/pod/app\n";
        assert!(find(version_1).unwrap().is_none());
        write("cpu/cpu.cfs_quota_us", "200000\n");
        assert_eq!(find(version_1).unwrap().unwrap().cpus, 2.0);
    }
}
