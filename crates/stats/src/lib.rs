//! Histograms, intervals and fits. No I/O.

mod histogram;

pub use histogram::Histogram;
