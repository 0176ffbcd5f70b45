//! The local machine: its topology, the placement of server and generator on its CPUs, checks of its configuration, CPU
//! accounting for server processes, and kernel [`settings`] that are journalled and restored.

mod accounting;
mod cgroup_limits;
mod check;
mod container_cgroup;
mod cpu_times;
pub mod files;
mod grouping;
pub mod interrupts;
pub mod listener;
pub mod memory;
mod metadata;
mod nic;
mod placement;
pub mod process;
pub mod settings;
mod topology;

pub use accounting::{ProcessInfo, TierProcesses, TierSample};
pub use cgroup_limits::cgroup_quota;
pub use check::{CHECK_INTERVAL, check};
pub use container_cgroup::ContainerCgroup;
pub use cpu_times::CpuTimes;
pub use metadata::{metadata, name};
pub use nic::{addresses, nic, nics};
pub use placement::{PlacementRequest, PlacementSettings, ServerLocation, choices, core_counts, loops_beside, plan};
pub use topology::Topology;
