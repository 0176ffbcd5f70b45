//! The real lab. It drives an agent, a child process that owns the stack and the load and cleans up when its input
//! closes, so that nothing outlives the command however that ends.

pub mod agent;
mod bench;
mod deployed;
pub mod folder;
mod link;
mod protocol;
mod real;

pub use protocol::{Server, Setup, Started, Watched};
pub use real::RealLab;
