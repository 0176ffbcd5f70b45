#![cfg(test)]
//! Recordings of every kind, read through the crate's one door.

mod anonymize;
mod captures;
mod corpus;
mod format;
mod har;
mod layouts;
mod logs;
mod order;
mod reassembly;
mod rig;
mod series;
mod tunnels;
mod wire;
