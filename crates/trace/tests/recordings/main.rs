#![cfg(test)]
//! Recordings of every kind, read through the crate's public interface.

mod anonymize;
mod captures;
mod corpus;
mod format;
mod har;
mod layouts;
mod logs;
mod order;
mod reassembly;
mod series;
mod support;
mod tunnels;
mod wire;
