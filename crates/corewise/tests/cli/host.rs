//! The `host` tests.
