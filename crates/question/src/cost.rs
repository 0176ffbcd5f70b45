//! What hardware options cost.
