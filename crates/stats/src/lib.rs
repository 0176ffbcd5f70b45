//! Histograms, intervals and fits. No I/O.

pub mod additive;
pub mod crossing;
mod histogram;
pub mod paired;

pub use histogram::Histogram;
