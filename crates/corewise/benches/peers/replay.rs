//! Benchmarks of replay.

use crate::Benchmark;

pub const BENCHMARKS: &[(&str, Benchmark)] = &[];
