//! The `profile` tests.
