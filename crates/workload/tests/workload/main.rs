//! Workloads run in virtual time, against a server that is a function.
#![cfg(test)]

mod files;
mod generated;
mod rig;
mod visits;
