#![cfg(test)]
//! The command as its users run it, against real sockets and real servers.

mod bad_input;
mod capacity;
mod dispatch;
mod endings;
mod http2;
mod limits;
mod nginx;
mod numbers;
mod protocol;
mod runs;
mod serve;
mod stacks;
mod support;
mod tls;
mod workloads;
