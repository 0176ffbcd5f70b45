//! Which deployment is best.
