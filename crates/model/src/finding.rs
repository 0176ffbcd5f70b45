//! A bottleneck that the diagnosis found.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    /// One plain sentence, with its numbers.
    pub message: String,
    /// What to try next.
    pub remedy: String,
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
