//! Support for tests and benchmarks: a server whose right answers are known beforehand.

pub mod behaviour;
pub mod server;
