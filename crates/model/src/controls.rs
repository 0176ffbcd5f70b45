//! The settings of a started server that a finding's remedy may suggest changing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What `--set` can change of a started server, as far as a finding's remedy may name it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    /// By tier, the settings that count its workers. The one for its processes comes first.
    pub pools: BTreeMap<String, Vec<Adjustable>>,
    pub backlog: Option<Adjustable>,
    /// Whether it has the switch `reuseport`, and that is off.
    pub can_add_reuseport: bool,
    /// Whether it has the switch `access_log`, and that is on.
    pub can_drop_access_log: bool,
    /// Whether it can be told where to listen, as `placement.nics` needs.
    pub takes_address: bool,
}

/// A setting whose value is a whole number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adjustable {
    pub key: String,
    pub value: u64,
    /// The greatest value that it takes.
    pub most: u64,
}

impl Adjustable {
    /// The flag that raises it to `wanted`, or as far as it goes. None if that is no rise.
    pub fn raised_to(&self, wanted: u64) -> Option<String> {
        Some(wanted.min(self.most)).filter(|&new| new > self.value).map(|new| format!("--set {}={new}", self.key))
    }
}
