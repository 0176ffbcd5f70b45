//! Workloads run in virtual time, against a server that is a function.
#![cfg(test)]

mod continuity;
mod files;
mod generated;
mod recorded;
mod rig;
mod values;
mod visits;
