//! The `replay` tests.
