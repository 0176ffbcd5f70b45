//! Measures a tier's CPU time between two samples.

mod cgroup;
mod counters;
mod tree;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use corewise_model::cpus::CpuList;
use corewise_model::measurement::TierCpuUsage;
use corewise_model::reading::Reading;
use corewise_model::text::BadInput;
use corewise_model::units::Share;

use crate::ContainerCgroup;
use counters::CpuReading;
pub use counters::ProcessInfo;

/// The processes of one tier.
#[derive(Clone, Debug)]
pub struct TierProcesses {
    tier: String,
    membership: Membership,
}

#[derive(Clone, Debug)]
enum Membership {
    Trees(tree::Trees),
    Cgroup(PathBuf),
    Containers(tree::Trees, Vec<ContainerCgroup>),
    Unknown(String),
}

/// A tier's counters at one moment.
#[derive(Clone, Debug)]
pub struct TierSample {
    tier: String,
    at: Instant,
    counters: Result<CpuReading, String>,
}

impl TierProcesses {
    /// These processes and all their descendants, including future ones.
    pub fn processes(tier: &str, pids: &[i32]) -> Result<Self, BadInput> {
        Self::checked(tier, Membership::Trees(tree::Trees::new(pids, tree::Roots::Servers).map_err(BadInput)?))
    }

    /// The descendants of these supervisors, which themselves only collect the CPU time of exited processes.
    pub fn supervised_by(tier: &str, supervisors: &[i32]) -> Self {
        let membership =
            tree::Trees::new(supervisors, tree::Roots::Supervisors).map_or_else(Membership::Unknown, Membership::Trees);
        Self { tier: tier.to_owned(), membership }
    }

    /// A cgroup v2 and its descendants, given as a folder or as /proc/PID/cgroup names it.
    pub fn cgroup(tier: &str, path: &Path) -> Result<Self, BadInput> {
        Self::checked(tier, Membership::Cgroup(cgroup::find(path)?))
    }

    /// Containers, each by its first process. Their cgroups count the CPU time if they have any, since a server that
    /// ignores SIGCHLD does not collect that of its children.
    pub fn containers(tier: &str, containers: Vec<(i32, ContainerCgroup)>) -> Self {
        let (pids, cgroups): (Vec<_>, Vec<_>) = containers.into_iter().unzip();
        let membership = match tree::Trees::new(&pids, tree::Roots::Servers) {
            Ok(trees) if cgroups.iter().all(|it| it.cpu_time().is_some()) => Membership::Containers(trees, cgroups),
            trees => trees.map_or_else(Membership::Unknown, Membership::Trees),
        };
        Self { tier: tier.to_owned(), membership }
    }

    /// A tier whose processes are unknown. `reason` completes "It cannot be read: ".
    pub fn unavailable(tier: &str, reason: &str) -> Self {
        Self { tier: tier.to_owned(), membership: Membership::Unknown(reason.to_owned()) }
    }

    fn checked(tier: &str, membership: Membership) -> Result<Self, BadInput> {
        let processes = Self { tier: tier.to_owned(), membership };
        processes.sample().counters.map(|_| processes).map_err(BadInput)
    }

    pub fn tier(&self) -> &str {
        &self.tier
    }

    /// The current processes, each after its parent. Empty if they are unknown.
    pub fn pids(&self) -> Vec<i32> {
        match &self.membership {
            Membership::Trees(trees) | Membership::Containers(trees, _) => trees.pids(),
            Membership::Cgroup(folder) => cgroup::members(folder, "cgroup.procs"),
            Membership::Unknown(_) => Vec::new(),
        }
    }

    pub fn sample(&self) -> TierSample {
        let counters = match &self.membership {
            Membership::Trees(trees) => trees.read(),
            Membership::Cgroup(folder) => cgroup::read(folder),
            Membership::Containers(trees, cgroups) => trees.read().and_then(|reading| {
                let total = cgroups.iter().map(ContainerCgroup::cpu_time).sum::<Option<_>>();
                Ok(CpuReading { total: total.ok_or("its cgroup is gone")?, processes: Default::default(), ..reading })
            }),
            Membership::Unknown(reason) => Err(reason.clone()),
        };
        TierSample { tier: self.tier.clone(), at: Instant::now(), counters }
    }
}

impl TierSample {
    /// What the tier used since `start`, which is an earlier sample of the same tier.
    pub fn since(&self, start: &Self) -> TierCpuUsage {
        let mut usage = self.spread_over(start, self.at.duration_since(start.at));
        if let Reading::Value(share) = &mut usage.cpu {
            // The kernel brings a running thread's counter up to date only at a tick, so it can overshoot by one.
            share.0 = share.0.min(1.0);
        }
        usage
    }

    /// What the tier used since `start`, as a share of its CPUs for this `time`. That can be over 100%.
    pub fn spread_over(&self, start: &Self, time: Duration) -> TierCpuUsage {
        let counters = [start, self].into_iter().flat_map(|sample| &sample.counters);
        let cpus: CpuList = counters.flat_map(|counters| counters.cpus.iter().copied()).collect();
        let cpu = match self.used_since(start) {
            Ok(used) => Reading::Value(Share::of(used.as_secs_f64(), time.as_secs_f64() * cpus.len() as f64)),
            Err(reason) => Reading::Unavailable(reason),
        };
        TierCpuUsage { name: self.tier.clone(), host: crate::name(), cpus, cpu }
    }

    /// The tier's processes when the sample was taken.
    pub fn members(&self) -> &[ProcessInfo] {
        self.counters.as_ref().map_or(&[], |counters| &counters.members)
    }

    /// The CPU time from `start` to this sample, or why it is unknown.
    pub fn used_since(&self, start: &Self) -> Result<Duration, String> {
        let (start, end) = (start.counters.as_ref()?, self.counters.as_ref()?);
        counters::check_nothing_lost(&start.processes, &end.processes)?;
        Ok(end.total.saturating_sub(start.total))
    }
}
