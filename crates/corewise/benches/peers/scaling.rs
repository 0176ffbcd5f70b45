//! Benchmarks of scaling.

use crate::Benchmark;

pub const BENCHMARKS: &[(&str, Benchmark)] = &[];
