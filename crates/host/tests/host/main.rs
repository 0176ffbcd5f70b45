//! Topologies, plans and checks, on fake machines and on dumps of real ones.
#![cfg(test)]

mod check;
mod corpus;
mod layouts;
mod machine;
mod memory;
mod placement;
mod properties;
mod topology;
