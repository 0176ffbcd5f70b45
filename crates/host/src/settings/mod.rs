//! Host settings that are journalled, read back and restored.
//!
//! [`Wanted`] says what a deployment asks for, and touches nothing. A [`Tuner`] turns that into writes to the knobs of
//! a [`Host`], each after its old value is in the journal.

mod host;
mod journal;
pub mod knob;
mod quota;
mod scripts;
mod steps;
mod sysctl;
mod tuner;
mod wanted;

pub use host::Host;
pub use scripts::Scripts;
pub use tuner::Tuner;
pub use wanted::{Wanted, choices};
