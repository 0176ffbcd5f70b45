#![cfg(test)]
//! Recordings of every kind, read through the crate's one door.

mod anonymize;
mod captures;
mod corpus;
mod format;
mod har;
mod logs;
mod order;
mod reassembly;
mod rig;
mod wire;
