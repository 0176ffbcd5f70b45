//! Host settings, as they were wanted and as they read back.

use serde::{Deserialize, Serialize};

// TEMPORARY
pub use crate::doubt::HostDoubt;

/// One setting of the host. A value that could not be read is none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub setting: String,
    pub before: Option<String>,
    pub wanted: String,
    pub found: Option<String>,
    /// Why it could not be set.
    pub error: Option<String>,
}

/// What became of a journal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Restored {
    /// Those that differed from their old value. One with an error stays in the journal.
    pub settings: Vec<Applied>,
    /// The journal was from before a reboot, which has undone all that it lists, so it was only removed.
    pub rebooted: bool,
}

/// A NIC alone can have hundreds of settings.
const MOST_NAMED: usize = 12;

/// The first few of these settings, each in the `words` for it.
pub fn listed(settings: &[Applied], words: impl Fn(&Applied) -> String) -> String {
    let more = settings.len().checked_sub(MOST_NAMED).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    settings.iter().take(MOST_NAMED).map(words).chain(more).collect::<Vec<_>>().join("; ")
}
