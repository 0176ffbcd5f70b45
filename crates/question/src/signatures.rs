//! What hardware counters say of a limit.
