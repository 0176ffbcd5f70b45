//! Host settings that are journalled, read back and restored.

use corewise_host::Topology;
use corewise_model::deployment::Quota;
use corewise_model::placement::Plan;
use corewise_model::settings::Settings;
use corewise_model::text::BadInput;
use serde::{Deserialize, Serialize};

/// The host settings of one deployment. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wanted {}

impl Wanted {
    /// For `--tune-host`. `given` holds the `host.*` keys, with their prefix.
    pub fn new(_given: &Settings, _quota: Option<Quota>, _topology: &Topology, _plan: &Plan) -> Result<Self, BadInput> {
        Ok(Self {})
    }

    /// What would be set, a line each.
    pub fn describe(&self) -> Vec<String> {
        Vec::new()
    }
}
