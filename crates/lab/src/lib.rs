//! The real lab. It drives agents, processes on this host or on others that own the stack and the load and clean up
//! when their input closes, so that nothing outlives the command however that ends.

pub mod agent;
mod clock;
mod cluster;
pub mod folder;
mod host;
pub mod launch;
mod line;
mod link;
mod merge;
mod outliers;
mod placing;
mod protocol;
mod query;
mod real;
mod routes;
mod setup;
mod staging;
mod trial;
mod wire;
pub mod writing;

pub use cluster::{Cluster, Posting};
pub use host::Host;
pub use placing::Placement;
pub use protocol::Started;
pub use query::About;
pub use real::RealLab;
pub use setup::{Hands, Server, Setup, Station, Watched};
