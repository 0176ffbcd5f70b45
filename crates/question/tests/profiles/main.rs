//! Tests of the arithmetic on profiles and counter readings, on inputs with known results.
#![cfg(test)]

mod gain;
mod recorded;
mod signatures;
