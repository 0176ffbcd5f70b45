//! The `tune` tests.
