//! Runs real trials, and stores them in the run [`folder`].
//!
//! The controller ([`RealLab`]) drives [`agent`]s: processes on this host, or on others reached by [`launch`], that own
//! the stack and the load. They clean up when their input closes, so nothing outlives the command, however it ends.
//! [`writing`] has the rules for every file that corewise writes.

pub mod agent;
mod client;
mod clock;
mod cluster;
mod connection;
mod deploy;
pub mod folder;
mod host;
pub mod launch;
mod merge;
mod outliers;
mod placement;
mod protocol;
mod query;
mod real;
mod routes;
mod setup;
mod trial;
mod wire;
pub mod writing;

pub use cluster::{Cluster, Posting};
pub use host::Host;
pub use placement::Placement;
pub use protocol::Started;
pub use query::About;
pub use real::RealLab;
pub use setup::{Hands, Server, Setup, Station, Watched};
