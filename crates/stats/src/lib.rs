//! Histograms, intervals and fits. No I/O.

pub mod additive;
mod histogram;
pub mod least_squares;
pub mod paired;

pub use histogram::Histogram;
