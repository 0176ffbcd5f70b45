//! Benchmarks of diagnosis.

use crate::Benchmark;

pub const BENCHMARKS: &[(&str, Benchmark)] = &[];
