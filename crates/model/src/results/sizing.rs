//! How many servers a target load takes, and the tiers that they would share.

use serde::{Deserialize, Serialize};

use crate::units::Share;

/// Tolerance for floating-point error: 16.1k is slightly over 16,100 in binary, which must not add a machine.
const ROUNDING_TOLERANCE: f64 = 1e-14;

/// The servers that it takes to carry a target load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Sizing {
    /// In the unit of the capacity.
    pub target_load: f64,
    /// The share of each server's capacity that stays unused at that load.
    pub headroom: Share,
    /// How many servers like the measured one that takes, by the low end of the capacity.
    pub machines: u64,
    /// The CPUs that the measured server had. Null if unknown.
    pub cpus: Option<usize>,
}

/// A tier that all copies of a stack would share, such as a database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SharedTier {
    pub name: String,
    /// The CPUs that it could use.
    pub cpus: usize,
    /// The load, in the unit of the capacity, at which it would fill those CPUs if it had them to itself. Its locks or disk
    /// may stop it sooner.
    pub fills_at: f64,
}

/// How many servers of this `capacity` carry `load`, each with `headroom` of its capacity unused.
pub fn machines_for(load: f64, capacity: f64, headroom: Share) -> f64 {
    (load / (capacity * (1.0 - headroom.0)) * (1.0 - ROUNDING_TOLERANCE)).ceil()
}
