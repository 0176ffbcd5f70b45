//! Host settings that corewise changes, with the values that it wanted and read back.

use serde::{Deserialize, Serialize};

/// One host setting that corewise wrote, or tried to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AppliedSetting {
    /// The name of the setting, such as `net.core.somaxconn`, `CPU 3` or `eth0 queues`.
    pub setting: String,
    /// Its value before corewise wrote it. Null if it could not be read.
    pub before: Option<String>,
    /// The value that corewise wrote. For `host restore`, that is the original value from the journal.
    pub wanted: String,
    /// Its value when it was read back. Null if it could not be read.
    pub found: Option<String>,
    /// Why it could not be written.
    pub error: Option<String>,
}

/// The result of `host restore`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RestoreResult {
    /// The settings that differed from their value in the journal, in the order in which they were written. One with an
    /// error stays in the journal.
    pub settings: Vec<AppliedSetting>,
    /// Whether the journal was from before a reboot, which undid its settings, so that it was only removed.
    pub rebooted: bool,
}

/// A NIC alone can have hundreds of settings.
const MAX_LISTED: usize = 12;

/// Lists the first few settings, each as `describe` words it.
pub fn list_settings(settings: &[AppliedSetting], describe: impl Fn(&AppliedSetting) -> String) -> String {
    let more = settings.len().checked_sub(MAX_LISTED).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    settings.iter().take(MAX_LISTED).map(describe).chain(more).collect::<Vec<_>>().join("; ")
}
