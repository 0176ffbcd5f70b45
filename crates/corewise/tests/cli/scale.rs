//! The `scale` tests.
