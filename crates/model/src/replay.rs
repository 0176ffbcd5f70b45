//! What a replay of recorded traffic concludes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplayConclusion {}

/// How like the recorded answers those of a trial were.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fidelity {}

impl Fidelity {
    pub fn merge(&mut self, _other: Self) {}
}
