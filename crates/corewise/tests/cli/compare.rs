//! The `compare` tests.
