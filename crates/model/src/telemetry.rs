//! What the host and the server did during a trial, as time series.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cpus::CpuList;
use crate::reading::Reading;
use crate::units::Share;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Telemetry {
    pub host: String,
    /// When each period of the host's series ended, in seconds from the start of the measured interval.
    pub times: Vec<f32>,
    pub cpus: Reading<Vec<Cpu>>,
    /// Queues, NICs and disks that did nothing are left out.
    pub queues: Reading<Vec<Queue>>,
    pub nics: Reading<Vec<Nic>>,
    pub disks: Reading<Vec<Disk>>,
    /// Of the server's network namespace if it is watched, and else of corewise's own.
    pub tcp: Reading<Tcp>,
    pub tiers: BTreeMap<String, Reading<Tier>>,
    /// The CPUs of each copy of the stack.
    pub replicas: Vec<CpuList>,
    /// What recording all this took of one CPU.
    pub cost: Share,
}

/// One figure over time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// Over the whole trial.
    pub mean: f64,
    /// One for each period, to three digits.
    pub points: Vec<f32>,
}

/// What one logical CPU did, in shares of its time, for whichever program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cpu {
    pub id: usize,
    pub user: Series,
    pub system: Series,
    /// With the time of hard interrupts, where the kernel tells that apart.
    pub softirq: Series,
    pub iowait: Series,
    pub steal: Series,
}

impl Cpu {
    pub fn busy(&self) -> Share {
        Share(self.user.mean + self.system.mean + self.softirq.mean)
    }
}

/// One interrupt of a NIC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub nic: String,
    pub queue: usize,
    pub irq: u32,
    /// The CPU that took most of them.
    pub cpu: usize,
    /// A second.
    pub interrupts: Series,
}

/// Megabits a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    /// In each direction, if the driver tells it.
    pub speed: Option<f64>,
    pub received: Series,
    pub sent: Series,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    pub name: String,
    /// Megabytes a second.
    pub read: Series,
    pub written: Series,
    /// The share of the time with a request under way.
    pub busy: Series,
}

/// Events a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tcp {
    /// Connections dropped because a listener's queue was full.
    pub listen_overflows: Series,
    pub segments_sent: Series,
    pub retransmits: Series,
    /// Not a rate: the sockets in that state.
    pub time_wait: Series,
}

/// What the threads of one tier did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tier {
    /// As the host's, but further apart the more threads there are to read.
    pub times: Vec<f32>,
    /// In CPUs.
    pub cpu: Series,
    /// The threads that were ready to run and had no CPU.
    pub run_queue: Series,
    /// Context switches a second.
    pub switches: Series,
    /// Resident, in bytes. A page that processes share counts for each.
    pub memory: Series,
    /// None where no cgroup sets a quota.
    pub throttling: Reading<Option<Throttling>>,
    /// The threads that took part in the work, unlike a master process or a timer.
    pub working: usize,
    /// How often a look at one of those found it in each state.
    pub states: Reading<BTreeMap<State, u32>>,
    /// The busiest threads, in that order.
    pub workers: Vec<Worker>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Throttling {
    /// In CPUs.
    pub quota: f64,
    /// The share of the quota's periods in which it ran out.
    pub throttled: Series,
}

/// What a thread was doing, by the system call that it slept in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Or ready to.
    Running,
    /// Waiting for a mutex, a semaphore or a file lock.
    Lock,
    /// Waiting for another thread, which may hold a lock or have no work to hand out.
    Thread,
    /// Waiting for a connection or an event.
    Idle,
    /// Waiting for the other end of a socket or a pipe.
    Peer,
    Sleep,
    Disk,
    Other,
}

/// One thread, over the whole trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub name: String,
    pub thread: i32,
    pub process: i32,
    pub cpu: Share,
    pub run_queue: Share,
    /// A second.
    pub switches: f64,
    /// Resident in its process, in bytes.
    pub memory: u64,
    /// The pages of its process on each NUMA node, counted as of 4 KiB.
    pub node_pages: Reading<BTreeMap<usize, u64>>,
    /// None if it never ran, or was read only twice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub course: Option<Course>,
}

/// One thread over time, in whole numbers, which are short to store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Course {
    /// When its first period began and each one ended, in milliseconds from the start of the measured interval.
    pub times: Vec<u64>,
    /// Thousandths of each period.
    pub cpu: Vec<u64>,
    pub run_queue: Vec<u64>,
    /// A second.
    pub switches: Vec<u64>,
    /// The KiB that were resident in its process at the end of each period.
    pub memory: Vec<u64>,
}

impl Worker {
    /// The time that it had work to do, whether or not it had a CPU.
    pub fn demand(&self) -> Share {
        Share((self.cpu.0 + self.run_queue.0).min(1.0))
    }
}
