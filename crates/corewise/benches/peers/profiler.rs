//! Benchmarks of profiler.

use crate::Benchmark;

pub const BENCHMARKS: &[(&str, Benchmark)] = &[];
