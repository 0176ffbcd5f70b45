//! Doubts: reasons to trust a result less, each with a symptom, a cause and a remedy.
//!
//! Every kind of doubt is one entry in `registry.rs`, which says how to add one. Code that notices a problem raises it
//! with the constructor named after its code, such as [`Doubt::generator_lag`], and code that filters doubts compares
//! with a constant, such as [`DoubtCode::GENERATOR_LAG`].

mod record;
mod registry;

pub use self::record::{Doubt, DoubtCode, Severity};
pub use self::registry::{DoubtEntry, REGISTRY};
