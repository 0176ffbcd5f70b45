//! Host settings that are journalled, read back and restored.
//!
//! [`HostSettings`] is what a deployment asks for, as plain data. A [`HostTuner`] writes it to [`HostTunables`], and
//! saves each original value in the journal first.

mod host;
mod journal;
mod keys;
mod quota;
mod scripts;
mod steps;
mod sysctl;
pub mod tunable;
mod tuner;

pub use host::HostTunables;
pub use keys::{HostSettings, choices};
pub use scripts::Scripts;
pub use tuner::HostTuner;
