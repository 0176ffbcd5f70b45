//! What clients can count on. Every test runs against each of the three models.
#![cfg(test)]

mod changes;
mod clients;
mod documents;
mod gateway;
mod operation;
mod php;
mod protocol;
mod rig;
