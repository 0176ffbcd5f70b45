//! The `host_settings` tests.
