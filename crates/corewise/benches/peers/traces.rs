//! Benchmarks of traces.

use crate::Benchmark;

pub const BENCHMARKS: &[(&str, Benchmark)] = &[];
