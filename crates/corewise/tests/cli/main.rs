#![cfg(test)]
//! The command as its users run it, against real sockets and real servers.

mod bad_input;
mod capacity;
mod endings;
mod limits;
mod numbers;
mod protocol;
mod runs;
mod serve;
mod support;
