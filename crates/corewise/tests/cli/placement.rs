//! The `placement` tests.
