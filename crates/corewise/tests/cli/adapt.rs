//! The `adapt` tests.
