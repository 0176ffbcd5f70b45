//! Keeps secrets out of what is made for sharing. No list of names can tell which values are secret, so a value is
//! shown only if it is known to be harmless.

mod exchanges;
mod pattern;
pub mod private;
pub mod redact;
#[cfg(test)]
mod redact_tests;
pub mod scrub;
mod shapes;
pub mod variables;
