//! Support for tests and benchmarks: a server whose latency and capacity are known in advance.

pub mod behaviour;
pub mod server;
pub mod streaming;
