//! Conformance tests of the server. Most run against every concurrency model.
#![cfg(test)]

mod clients;
mod documents;
mod gateway;
mod invalidation;
mod operation;
mod php;
mod protocol;
mod support;
