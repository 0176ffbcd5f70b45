//! The instruments on real processes, whose work is known in advance.
#![cfg(test)]

mod counters;
mod interpreters;
mod rig;
mod samples;
