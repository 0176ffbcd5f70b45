//! Host settings, as they were wanted and as they read back.

use serde::{Deserialize, Serialize};

use crate::doubt::{Caveat, caveat};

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

#[derive(Clone, Debug, PartialEq)]
pub enum HostDoubt {
    /// They could not be set.
    NotTuned(Vec<Applied>),
    /// They were set, and read differently after the trial.
    Overwritten { settings: Vec<Applied>, irqbalance: bool },
    /// In a run that changes nothing itself.
    TunedByAnother,
}

/// A NIC alone can have hundreds of settings.
const MOST_NAMED: usize = 12;

/// The first few of these settings, each in the `words` for it.
pub fn listed(settings: &[Applied], words: impl Fn(&Applied) -> String) -> String {
    let more = settings.len().checked_sub(MOST_NAMED).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    settings.iter().take(MOST_NAMED).map(words).chain(more).collect::<Vec<_>>().join("; ")
}

impl From<HostDoubt> for Caveat {
    fn from(doubt: HostDoubt) -> Self {
        match doubt {
            HostDoubt::NotTuned(settings) => {
                let errors: std::collections::BTreeSet<_> = settings.iter().flat_map(|one| one.error.clone()).collect();
                let wanted = listed(&settings, |one| format!("{} to {}", one.setting, one.wanted));
                caveat(
                    "host_not_tuned",
                    format!("corewise would have set {wanted}."),
                    &format!("It could not: {}. The figures are without that.", Vec::from_iter(errors).join("; ")),
                    "Run it as root and outside any container, or turn off what this host lacks (--set host.KEY=false).",
                )
            }
            HostDoubt::Overwritten { settings, irqbalance } => {
                let found = |one: &Applied| one.found.clone().unwrap_or("nothing".to_owned());
                let changes = listed(&settings, |one| format!("{} from {} to {}", one.setting, one.wanted, found(one)));
                let (cause, remedy) = if irqbalance {
                    ("irqbalance is running, and moves interrupts.", "Stop it for the run: systemctl stop irqbalance.")
                } else {
                    ("A driver or another program overwrote that.", "Stop what manages this host, such as tuned.")
                };
                caveat(
                    "host_setting_overwritten",
                    format!("The host changed during a trial: {changes}."),
                    cause,
                    remedy,
                )
            }
            HostDoubt::TunedByAnother => caveat(
                "host_tuned_by_another_run",
                "This host has settings that another run of corewise made.".to_owned(),
                "That run is still going, or was killed, so the figures are not for the host as it usually is.",
                "Wait for it to end, or run corewise host restore as root.",
            ),
        }
    }
}
