//! The kernel settings that corewise may change, and the canonical spelling of their values.

use std::fmt::{self, Display};
use std::io;

use corewise_model::cpus::CpuList;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// The value of an empty CPU set, and of an absent quota or frequency cap.
pub const NONE: &str = "none";
pub const ON: &str = "on";
pub const OFF: &str = "off";

/// A kernel setting. Variants are restored in this order, since each may overwrite or block the later ones. Journals
/// store them, so their names and the spelling of their values must not change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Tunable {
    /// The `cpu.max` of corewise's own cgroup.
    Quota,
    /// Whether the cpu controller is enabled for the root cgroup's children.
    CpuController,
    Online {
        cpu: usize,
    },
    /// The frequency cap, in kHz.
    Frequency {
        policy: usize,
    },
    Queues {
        nic: String,
    },
    Rss {
        nic: String,
    },
    /// An interrupt's CPU affinity. The name finds it again if a change of queues renumbers it.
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

impl Tunable {
    /// Whether changing it can make the kernel or a driver reset interrupt and packet steering, on any device.
    pub fn resets_steering(&self) -> bool {
        matches!(self, Self::Online { .. } | Self::Queues { .. })
    }

    /// Whether it defines the deployment, so that a result measured without it would be wrong.
    pub fn is_essential(&self) -> bool {
        matches!(self, Self::Quota | Self::CpuController | Self::Frequency { .. })
    }

    /// Whether this error says that only the kernel may set it. On Arm servers the drivers of the counter units move
    /// their interrupts off a CPU that goes offline, and nobody can move them back.
    pub fn is_kernel_managed(&self, error: &io::Error) -> bool {
        matches!(self, Self::Interrupt { .. }) && matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::PERM))
    }

    /// Whether each network namespace has its own.
    pub fn is_per_network_namespace(&self) -> bool {
        self.nic().is_some() || matches!(self, Self::Sysctl { name } if name.starts_with("net."))
    }

    pub fn nic(&self) -> Option<&String> {
        match self {
            Self::Queues { nic } | Self::Rss { nic } | Self::Rps { nic, .. } | Self::Xps { nic, .. } => Some(nic),
            _ => None,
        }
    }

    /// Whether the value read back matches the value written.
    pub fn matches_value(&self, written: &str, found: &str) -> bool {
        match (self, written.parse::<u64>(), found.parse::<u64>()) {
            // Drivers round to a step that the hardware has: 1.8 GHz may be 1796 MHz.
            (Self::Frequency { .. }, Ok(written), Ok(found)) => written.abs_diff(found) <= written / 200,
            _ => written == found,
        }
    }
}

impl Display for Tunable {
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

/// Converts a kernel CPU mask to the canonical value.
pub fn from_mask(mask: &str) -> io::Result<String> {
    let cpus = CpuList::from_mask(mask).ok_or_else(|| io::Error::other(format!("'{mask}' is not a CPU mask")))?;
    Ok(if cpus.is_empty() { NONE.to_owned() } else { cpus.to_string() })
}

pub fn to_mask(value: &str) -> io::Result<String> {
    let cpus: CpuList = if value == NONE { CpuList::default() } else { value.parse().map_err(io::Error::other)? };
    let group = |group| cpus.iter().filter(|cpu| *cpu / 32 == group).map(|cpu| 1 << (cpu % 32)).sum::<u32>();
    let groups = (0..=cpus.last().map_or(0, |last| last / 32)).rev();
    Ok(groups.map(|index| format!("{:x}", group(index))).collect::<Vec<_>>().join(","))
}

/// The value of an RSS table that spreads flows round-robin over this many queues.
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
