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
mod round;
mod routes;
mod setup;
mod trial;
mod wire;
pub mod writing;

pub use cluster::Cluster;
pub use host::ClusterHost;
pub use placement::ClusterPlacement;
pub use protocol::StackMetadata;
pub use query::HostInfo;
pub use real::RealLab;
pub use setup::{DeploymentSetup, GeneratorHost, ServerHost, ServerProcesses, ServerUnderTest};
