//! `corewise adapt`: keeps a live stack on the deployment that suits its traffic, and switches without losing a
//! request.
//!
//! Each deployment listens on its own ports, and nftables steers new connections from the public address to the current
//! one's. Existing connections stay with their deployment until they close.

mod controller;
mod generation;
mod log_line;
mod rule;
mod steering;
mod traffic;

pub use controller::{AdaptOptions, serve};
