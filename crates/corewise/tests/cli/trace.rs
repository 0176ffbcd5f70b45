//! The `trace` tests.
