//! Support for tests and benchmarks: a server whose latency and capacity are known in advance, and bare loops.

pub mod bare;
pub mod behaviour;
pub mod server;
pub mod streaming;
