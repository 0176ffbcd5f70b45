//! What limits a server, and the evidence.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::answer::Capacity;
use crate::counters::Derived;
use crate::deployment::Deployment;
use crate::measurement::Reading;
use crate::profile::Function;
use crate::slo::Slo;
use crate::trial::Load;
use crate::units::Share;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExplainConclusion {
    /// The likeliest limit first.
    pub findings: Vec<Finding>,
    /// Those with the largest potential gain first, and then the costliest. Empty without a profile.
    pub functions: Vec<Function>,
    /// On few cores, if they were tried, and then on many, which the findings are about.
    pub points: Vec<Point>,
    /// What the capacities are within.
    pub slo: Option<Slo>,
}

/// One deployment at its limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub deployment: Deployment,
    pub capacity: Option<Capacity>,
    /// The trial that the next figures come from, counted from 1.
    pub trial: usize,
    pub load: Load,
    pub requests_per_second: f64,
    pub server_cpu: Option<Share>,
    pub cpu_ms_per_request: Option<f64>,
    /// None if no trial tried to count.
    pub counters: Option<Reading<Derived>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    /// One plain sentence, with its numbers.
    pub message: String,
    /// What to try next.
    pub remedy: String,
}

/// What `--set` can change of a started server, as far as a finding's remedy may name it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    /// By tier, the settings that count its workers. The one for its processes comes first.
    pub pools: BTreeMap<String, Vec<Adjustable>>,
    pub backlog: Option<Adjustable>,
    /// Whether it has the switch `reuseport`, and that is off.
    pub can_add_reuseport: bool,
    /// Whether it has the switch `access_log`, and that is on.
    pub can_drop_access_log: bool,
    /// Whether it can be told where to listen, as `placement.nics` needs.
    pub takes_address: bool,
}

/// A setting whose value is a whole number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adjustable {
    pub key: String,
    pub value: u64,
    /// The greatest value that it takes.
    pub most: u64,
}

impl Adjustable {
    /// The flag that raises it to `wanted`, or as far as it goes. None if that is no rise.
    pub fn raised_to(&self, wanted: u64) -> Option<String> {
        Some(wanted.min(self.most)).filter(|&new| new > self.value).map(|new| format!("--set {}={new}", self.key))
    }
}

/// The kinds of limit, in the order of their rank: one that holds makes those after it symptoms, or at least moot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The load generator is at its limit, and the server is not.
    Generator,
    /// A cgroup's CPU quota stops the server.
    Throttling,
    /// A link is full, or loses packets.
    Network,
    Disk,
    /// One core is full of interrupts while others have room.
    Interrupts,
    /// A tier behind the web server and the application has used up its CPUs.
    SaturatedTier,
    SpinLock,
    SleepingLock,
    UnevenReplicas,
    UnevenWorkers,
    /// All workers of a pool are taken while CPUs idle.
    PoolTooSmall,
    BacklogTooSmall,
    /// Other programs, or the hypervisor, take the server's CPUs.
    OtherPrograms,
    RemoteMemory,
    CacheContention,
    SaturatedMemory,
    /// A request costs more CPU time on more cores, and the evidence does not say why.
    Contention,
    /// The cores are busy, and nothing shows that their work is wasted. This is how a healthy server ends.
    CpuBound,
    NoneFits,
}

impl Code {
    pub fn finding(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { code: self, message: message.into(), remedy: remedy.into() }
    }
}
