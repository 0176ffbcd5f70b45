//! Reads memory as fast as one core can.
