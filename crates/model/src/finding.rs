//! A bottleneck that the diagnosis found.

use serde::{Deserialize, Serialize};

/// A likely bottleneck, with its evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Finding {
    pub code: FindingCode,
    /// What was observed, in one sentence.
    pub message: String,
    /// What to try next.
    pub remedy: String,
}

/// The kinds of bottleneck, ranked: where one applies, those after it are likely its symptoms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FindingCode {
    /// The load generator is at its limit, and the server is not.
    Generator,
    /// A cgroup's CPU quota stops the server.
    Throttling,
    /// A link is full, or loses packets.
    Network,
    /// A disk is saturated.
    Disk,
    /// One core is saturated by interrupts while others have room.
    Interrupts,
    /// A tier behind the web server and the application has used up its CPUs.
    SaturatedTier,
    /// Threads spend their CPU time spinning on a lock.
    SpinLock,
    /// Threads sleep while they wait for a lock.
    SleepingLock,
    /// Some copies of the stack get far more work than others.
    UnevenReplicas,
    /// Some workers get far more work than others.
    UnevenWorkers,
    /// All workers of a pool are taken while CPUs idle.
    PoolTooSmall,
    /// The listen queue overflows.
    BacklogTooSmall,
    /// Other programs, or the hypervisor, take the server's CPUs.
    OtherPrograms,
    /// Much memory is read from another NUMA node.
    RemoteMemory,
    /// Requests miss the cache more often on more cores.
    CacheContention,
    /// Memory bandwidth is used up.
    SaturatedMemory,
    /// A request costs more CPU time on more cores, and the evidence does not say why.
    Contention,
    /// The cores are busy, and nothing shows that their work is wasted. This is the limit of a healthy server.
    CpuBound,
    /// No known kind of bottleneck fits the evidence.
    NoneFits,
}

impl FindingCode {
    pub fn finding(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { code: self, message: message.into(), remedy: remedy.into() }
    }
}
