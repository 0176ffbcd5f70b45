//! The `sample` tests.
