//! Keeps a live stack on the deployment that suits its traffic, and loses no request in changing it.
//!
//! Each deployment listens on ports of its own, and the kernel steers new connections from the public address to those
//! of the current one. The connections that an earlier one has stay with it until it closes them.

mod generation;
mod keeper;
mod log_line;
mod rule;
mod steering;
mod traffic;

pub use generation::Describe;
pub use keeper::{Options, serve};
