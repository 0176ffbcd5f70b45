//! The `explain` tests.
