//! What the host and the server did during a trial, as time series.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cpus::CpuList;
use crate::reading::Reading;
use crate::units::Share;

/// The time series of one host during one trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Telemetry {
    pub host: String,
    /// When each period of the host's series ended, in seconds from the start of the measured interval.
    pub times: Vec<f32>,
    pub cpus: Reading<Vec<CpuSeries>>,
    /// Queues, NICs and disks that did nothing are left out.
    pub queues: Reading<Vec<NicQueueSeries>>,
    pub nics: Reading<Vec<NicSeries>>,
    pub disks: Reading<Vec<DiskSeries>>,
    /// For the server's network namespace if the server is watched, and otherwise for corewise's own.
    pub tcp: Reading<TcpSeries>,
    pub tiers: BTreeMap<String, Reading<TierSeries>>,
    /// The CPUs of each copy of the stack.
    pub replicas: Vec<CpuList>,
    /// The share of one CPU that recording the telemetry used.
    pub cost: Share,
}

/// One figure over time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeSeries {
    /// The mean over the whole trial.
    pub mean: f64,
    /// The value in each period, to three significant digits.
    pub points: Vec<f32>,
}

/// How one logical CPU spent its time, in shares, over all programs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuSeries {
    pub id: usize,
    pub user: TimeSeries,
    pub system: TimeSeries,
    /// Includes hard interrupts, where the kernel accounts for them separately.
    pub softirq: TimeSeries,
    pub iowait: TimeSeries,
    pub steal: TimeSeries,
}

impl CpuSeries {
    pub fn busy(&self) -> Share {
        Share(self.user.mean + self.system.mean + self.softirq.mean)
    }
}

/// The interrupts of one queue of a NIC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NicQueueSeries {
    pub nic: String,
    pub queue: usize,
    pub irq: u32,
    /// The CPU that handled most of the interrupts.
    pub cpu: usize,
    /// Interrupts per second.
    pub interrupts: TimeSeries,
}

/// The traffic of one NIC, in megabits per second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NicSeries {
    pub name: String,
    /// The link speed in each direction, if the driver reports it.
    pub speed: Option<f64>,
    pub received: TimeSeries,
    pub sent: TimeSeries,
}

/// The traffic of one disk, in megabytes per second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DiskSeries {
    pub name: String,
    pub read: TimeSeries,
    pub written: TimeSeries,
    /// The share of the time with a request in progress.
    pub busy: TimeSeries,
}

/// TCP events per second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TcpSeries {
    /// Connections dropped because a listener's queue was full.
    pub listen_overflows: TimeSeries,
    pub segments_sent: TimeSeries,
    pub retransmits: TimeSeries,
    /// The number of sockets in TIME_WAIT, which is not a rate.
    pub time_wait: TimeSeries,
}

/// What the threads of one tier did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TierSeries {
    /// When each period ended, in seconds. Periods are longer than the host's if there are many threads to read.
    pub times: Vec<f32>,
    /// CPU use, in CPUs.
    pub cpu: TimeSeries,
    /// The number of threads that were runnable but had no CPU.
    pub run_queue: TimeSeries,
    /// Context switches per second.
    pub switches: TimeSeries,
    /// Resident memory in bytes. A shared page counts for each process that maps it.
    pub memory: TimeSeries,
    /// None where no cgroup sets a quota.
    pub throttling: Reading<Option<Throttling>>,
    /// The number of threads that served requests, which leaves out a master process or a timer.
    pub working: usize,
    /// How often the working threads were found in each state.
    pub states: Reading<BTreeMap<ThreadState, u32>>,
    /// The busiest threads, busiest first.
    pub workers: Vec<ThreadStats>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Throttling {
    /// The cgroup's CPU quota, in CPUs.
    pub quota: f64,
    /// The share of the quota's periods in which it ran out.
    pub throttled: TimeSeries,
}

/// What a thread was doing, by the system call that it slept in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadState {
    /// Running or runnable.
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
pub struct ThreadStats {
    pub name: String,
    pub thread: i32,
    pub process: i32,
    pub cpu: Share,
    /// The share of the time that it was runnable but had no CPU.
    pub run_queue: Share,
    /// Context switches per second.
    pub switches: f64,
    /// The resident memory of its process, in bytes.
    pub memory: u64,
    /// The memory of its process on each NUMA node, in 4 KiB pages.
    pub node_pages: Reading<BTreeMap<usize, u64>>,
    /// None if the thread never ran, or was read only twice.
    #[serde(rename = "course", default, skip_serializing_if = "Option::is_none")]
    pub series: Option<ThreadSeries>,
}

/// One thread over time, in whole numbers, which take less space to store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadSeries {
    /// When its first period began and each one ended, in milliseconds from the start of the measured interval.
    pub times: Vec<u64>,
    /// CPU time, in thousandths of each period.
    pub cpu: Vec<u64>,
    /// Time spent runnable without a CPU, in thousandths of each period.
    pub run_queue: Vec<u64>,
    /// Context switches per second.
    pub switches: Vec<u64>,
    /// The resident memory of its process at the end of each period, in KiB.
    pub memory: Vec<u64>,
}

impl ThreadStats {
    /// The share of the time that the thread was running or runnable.
    pub fn demand(&self) -> Share {
        Share((self.cpu.0 + self.run_queue.0).min(1.0))
    }
}
