//! The `export` tests.
