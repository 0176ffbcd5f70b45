//! The machine under a trial: its topology, who runs on which CPU, and how much CPU time they took.

mod cgroup_limits;
mod check;
mod facts;
mod files;
pub mod interrupts;
pub mod memory;
mod nic;
mod placement;
pub mod process;
pub mod settings;
mod steal;
mod topology;
mod watch;

pub use cgroup_limits::cgroup_quota;
pub use check::{CHECK_PAUSE, check};
pub use corewise_model::host::{Direction, Nic, QueueInterrupt};
pub use facts::{facts, name};
pub use nic::{addresses, nic, nics};
pub use placement::{Layout, Request, Server, choices, core_counts, loops_beside, plan};
pub use steal::Steal;
pub use topology::Topology;
pub use watch::*;
