//! How much CPU time a tier took between two moments.

mod cgroup;
mod member;
mod tree;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use corewise_model::cpus::CpuList;
use corewise_model::measurement::{Reading, TierUse};
use corewise_model::text::BadInput;
use corewise_model::units::Share;

pub use member::Member;

/// The processes of one tier.
#[derive(Clone, Debug)]
pub struct Watch {
    tier: String,
    subject: Subject,
}

#[derive(Clone, Debug)]
enum Subject {
    Trees(tree::Trees),
    Cgroup(PathBuf),
    Unknown(String),
}

/// A tier's counters at one moment.
#[derive(Clone, Debug)]
pub struct Sample {
    tier: String,
    at: Instant,
    counters: Result<Counters, String>,
}

#[derive(Clone, Debug)]
struct Counters {
    cpus: CpuList,
    total: Duration,
    /// The parts of the total, where it is a sum over processes.
    processes: tree::Times,
    members: Vec<Member>,
}

impl Watch {
    /// These processes and all below them, now and later.
    pub fn processes(tier: &str, pids: &[i32]) -> Result<Self, BadInput> {
        Self::checked(tier, Subject::Trees(tree::Trees::new(pids, tree::Roots::Servers).map_err(BadInput)?))
    }

    /// All processes below these, which only collect the CPU time of those that end.
    pub fn below(tier: &str, keepers: &[i32]) -> Self {
        let subject = tree::Trees::new(keepers, tree::Roots::Keepers).map_or_else(Subject::Unknown, Subject::Trees);
        Self { tier: tier.to_owned(), subject }
    }

    /// A version 2 cgroup and those below it, by its folder or as /proc/PID/cgroup names it.
    pub fn cgroup(tier: &str, path: &Path) -> Result<Self, BadInput> {
        Self::checked(tier, Subject::Cgroup(cgroup::find(path)?))
    }

    /// A tier that cannot be watched. `reason` completes "It cannot be read: ".
    pub fn unavailable(tier: &str, reason: &str) -> Self {
        Self { tier: tier.to_owned(), subject: Subject::Unknown(reason.to_owned()) }
    }

    fn checked(tier: &str, subject: Subject) -> Result<Self, BadInput> {
        let watch = Self { tier: tier.to_owned(), subject };
        watch.sample().counters.map(|_| watch).map_err(BadInput)
    }

    pub fn tier(&self) -> &str {
        &self.tier
    }

    /// Its processes as they are now, each after its parent; none if it cannot be watched.
    pub fn pids(&self) -> Vec<i32> {
        match &self.subject {
            Subject::Trees(trees) => trees.pids(),
            Subject::Cgroup(folder) => cgroup::members(folder, "cgroup.procs"),
            Subject::Unknown(_) => Vec::new(),
        }
    }

    pub fn sample(&self) -> Sample {
        let counters = match &self.subject {
            Subject::Trees(trees) => trees.read(),
            Subject::Cgroup(folder) => cgroup::read(folder),
            Subject::Unknown(reason) => Err(reason.clone()),
        };
        Sample { tier: self.tier.clone(), at: Instant::now(), counters }
    }
}

impl Sample {
    /// What the tier used from `start`, a sample of the same watch, to this one.
    pub fn since(&self, start: &Self) -> TierUse {
        let counters = [start, self].into_iter().flat_map(|sample| &sample.counters);
        let cpus: CpuList = counters.flat_map(|counters| counters.cpus.iter().copied()).collect();
        let whole = self.at.duration_since(start.at).as_secs_f64() * cpus.len() as f64;
        let cpu = match self.used_since(start) {
            // The kernel brings a running thread's counter up to date only at a tick, so it can overshoot by one.
            Ok(used) => Reading::Value(Share::of(used.as_secs_f64().min(whole), whole)),
            Err(reason) => Reading::Unavailable(reason),
        };
        TierUse { name: self.tier.clone(), host: crate::name(), cpus, cpu }
    }

    /// The tier's processes at that moment.
    pub fn members(&self) -> &[Member] {
        self.counters.as_ref().map_or(&[], |counters| &counters.members)
    }

    /// The CPU time from `start` to this sample, or why it is unknown.
    pub fn used_since(&self, start: &Self) -> Result<Duration, String> {
        let (start, end) = (start.counters.as_ref()?, self.counters.as_ref()?);
        tree::check_nothing_lost(&start.processes, &end.processes)?;
        Ok(end.total.saturating_sub(start.total))
    }
}
