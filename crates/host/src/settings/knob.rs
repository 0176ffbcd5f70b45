//! The things on a host that corewise may set, and the one spelling of each value.

use std::fmt::{self, Display};
use std::io;

use corewise_model::cpus::CpuList;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// The value of an empty set of CPUs, and of a quota or a frequency cap that is not there.
pub const NONE: &str = "none";
pub const ON: &str = "on";
pub const OFF: &str = "off";

/// In the order in which they are restored, since each may overwrite or block those below it. Journals store them, so
/// their names and the spelling of their values stay as they are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Knob {
    /// The `cpu.max` of corewise's own cgroup.
    Quota,
    /// Whether the top cgroups may have a `cpu.max`.
    CpuController,
    Online {
        cpu: usize,
    },
    /// In kHz.
    Frequency {
        policy: usize,
    },
    Queues {
        nic: String,
    },
    Rss {
        nic: String,
    },
    /// A change of queues can give it another number.
    Interrupt {
        number: u32,
        name: String,
    },
    Rps {
        nic: String,
        queue: usize,
    },
    Xps {
        nic: String,
        queue: usize,
    },
    Sysctl {
        name: String,
    },
}

impl Knob {
    /// Whether a change makes the kernel or a driver steer interrupts and packets anew, for any device.
    pub fn upsets_steering(&self) -> bool {
        matches!(self, Self::Online { .. } | Self::Queues { .. })
    }

    /// Whether it is what the deployment is about, so that a figure without it would be wrong.
    pub fn is_essential(&self) -> bool {
        matches!(self, Self::Quota | Self::CpuController | Self::Frequency { .. })
    }

    /// Whether this error says that only the kernel may set it. On Arm servers the drivers of the counter units move
    /// their interrupts off a CPU that goes offline, and nobody can move them back.
    pub fn is_the_kernels(&self, error: &io::Error) -> bool {
        matches!(self, Self::Interrupt { .. }) && matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::PERM))
    }

    /// Whether each network namespace has its own.
    pub fn is_of_the_network(&self) -> bool {
        self.nic().is_some() || matches!(self, Self::Sysctl { name } if name.starts_with("net."))
    }

    pub fn nic(&self) -> Option<&String> {
        match self {
            Self::Queues { nic } | Self::Rss { nic } | Self::Rps { nic, .. } | Self::Xps { nic, .. } => Some(nic),
            _ => None,
        }
    }

    /// Whether what was `found` is what was `wanted`.
    pub fn agrees(&self, wanted: &str, found: &str) -> bool {
        match (self, wanted.parse::<u64>(), found.parse::<u64>()) {
            // Drivers round to a step that the hardware has: 1.8 GHz may be 1796 MHz.
            (Self::Frequency { .. }, Ok(wanted), Ok(found)) => wanted.abs_diff(found) <= wanted / 200,
            _ => wanted == found,
        }
    }
}

impl Display for Knob {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Quota => write!(out, "the cgroup's cpu.max"),
            Self::CpuController => write!(out, "the cgroup CPU controller"),
            Self::Online { cpu } => write!(out, "CPU {cpu}"),
            Self::Frequency { policy } => write!(out, "the frequency cap of cpufreq policy {policy} (kHz)"),
            Self::Queues { nic } => write!(out, "{nic} queues"),
            Self::Rss { nic } => write!(out, "{nic} RSS table"),
            Self::Interrupt { number, name } => write!(out, "interrupt {number} ({name})"),
            Self::Rps { nic, queue } => write!(out, "{nic} rx-{queue} RPS"),
            Self::Xps { nic, queue } => write!(out, "{nic} tx-{queue} XPS"),
            Self::Sysctl { name } => out.write_str(name),
        }
    }
}

/// The value of a set of CPUs that the kernel shows as a mask.
pub fn from_mask(mask: &str) -> io::Result<String> {
    let cpus = CpuList::from_mask(mask).ok_or_else(|| io::Error::other(format!("'{mask}' is no mask of CPUs")))?;
    Ok(if cpus.is_empty() { NONE.to_owned() } else { cpus.to_string() })
}

pub fn to_mask(value: &str) -> io::Result<String> {
    let cpus: CpuList = if value == NONE { CpuList::default() } else { value.parse().map_err(io::Error::other)? };
    let group = |group| cpus.iter().filter(|cpu| *cpu / 32 == group).map(|cpu| 1 << (cpu % 32)).sum::<u32>();
    let groups = (0..=cpus.last().map_or(0, |last| last / 32)).rev();
    Ok(groups.map(|index| format!("{:x}", group(index))).collect::<Vec<_>>().join(","))
}

/// The value of an RSS table that deals flows to so many queues in turn.
pub fn even(queues: usize) -> String {
    format!("equal {queues}")
}

pub fn from_table(table: &[u32]) -> String {
    let queues = table.iter().max().map_or(0, |last| last.saturating_add(1));
    if table.iter().copied().eq((0..queues).cycle().take(table.len())) {
        return even(queues as usize);
    }
    table.iter().map(u32::to_string).collect::<Vec<_>>().join(" ")
}

pub fn to_table(value: &str, length: usize) -> io::Result<Vec<u32>> {
    let table = match value.strip_prefix("equal ") {
        Some(queues) => queues.parse().map(|queues| (0..queues).cycle().take(length).collect()),
        None => value.split(' ').map(str::parse).collect(),
    };
    table.map_err(io::Error::other)
}
