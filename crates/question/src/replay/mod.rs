//! What happens under recorded traffic.
