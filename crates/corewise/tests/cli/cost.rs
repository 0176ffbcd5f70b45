//! The `cost` tests.
