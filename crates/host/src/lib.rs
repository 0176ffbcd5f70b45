//! The machine under a trial: its topology, who runs on which CPU, and how much CPU time they took.

mod facts;
mod placement;
pub mod process;
mod steal;
mod topology;
mod watch;

pub use facts::{cpu_quota, facts, name};
pub use placement::{Request, Server, plan};
pub use steal::Steal;
pub use topology::Topology;
pub use watch::*;
