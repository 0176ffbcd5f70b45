//! The settings of a started server that a finding's remedy may suggest changing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What `--set` can change about a started server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerControls {
    /// For each tier, the settings that size its worker pool, the process count first.
    pub pools: BTreeMap<String, Vec<NumericSetting>>,
    pub backlog: Option<NumericSetting>,
    /// Whether the stack has the setting `reuseport`, and it is off.
    pub can_add_reuseport: bool,
    /// Whether the stack has the setting `access_log`, and it is on.
    pub can_drop_access_log: bool,
    /// Whether the stack can be told which address to listen on, which `placement.nics` needs.
    pub takes_address: bool,
    /// The tier that `--cpu-quota` limits, if it does not limit all together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota_tier: Option<String>,
}

/// A setting whose value is a whole number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NumericSetting {
    pub key: String,
    pub value: u64,
    /// The highest value allowed.
    #[serde(rename = "most")]
    pub max: u64,
}

impl NumericSetting {
    /// The flag that raises the setting to `target`, or to its maximum. None if that would not raise it.
    pub fn raised_to(&self, target: u64) -> Option<String> {
        Some(target.min(self.max)).filter(|&new| new > self.value).map(|new| format!("--set {}={new}", self.key))
    }
}
