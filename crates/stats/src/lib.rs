//! Histograms, intervals and fits. No I/O.

pub mod crossing;
mod histogram;

pub use histogram::Histogram;
