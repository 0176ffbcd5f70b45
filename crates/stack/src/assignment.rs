//! Which tiers of a stack run on which host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;

use corewise_host::Topology;
use serde::{Deserialize, Serialize};

use crate::installed::ProgramPaths;
use crate::part::LOOPBACK;
use crate::profile::ProcessSpec;

/// One host's share of a stack. The default is the whole stack on this host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostAssignment {
    /// The host's environment. None for the host that this process runs on.
    pub environment: Option<HostEnvironment>,
    /// Whether the host runs only its own tiers, and takes no client requests.
    pub is_back_end: bool,
    /// The tiers that have one host for the whole stack, and are called over the network.
    pub tier_hosts: BTreeMap<String, TierHost>,
    /// Which of those tiers run on this host.
    pub own_tiers: BTreeSet<String>,
}

/// What templates need to know about the host that they are rendered for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostEnvironment {
    pub descriptors: u64,
    pub online_cpus: Option<usize>,
    pub corewise: PathBuf,
    /// The paths of the programs that it has been asked for.
    pub found: ProgramPaths,
}

/// The host of a tier that other hosts call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TierHost {
    pub ip: IpAddr,
    /// The addresses from which the stack's hosts call the tier.
    pub callers: BTreeSet<IpAddr>,
    /// None until the tier's host has reserved its ports.
    pub ports: Option<ReservedPorts>,
}

/// The ports and folders that a tier's own host has chosen for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReservedPorts {
    pub ports: Vec<u16>,
    pub(crate) site: PathBuf,
    pub(crate) scratch: PathBuf,
}

/// Listening sockets that hold a host's reserved ports until the stack starts.
#[derive(Default)]
pub struct HeldListeners(pub(crate) Vec<TcpListener>);

impl HostAssignment {
    pub(crate) fn runs(&self, process: &ProcessSpec) -> bool {
        match self.tier_hosts.contains_key(&process.tier) {
            true => self.own_tiers.contains(&process.tier),
            // A simulated tier runs on every host that may call it.
            false => !self.is_back_end || process.simulated,
        }
    }

    /// The address on which a tier's own ports listen.
    pub(crate) fn ip_of(&self, tier: &str) -> IpAddr {
        self.tier_hosts.get(tier).map_or(LOOPBACK, |tier_host| tier_host.ip)
    }
}

impl HostEnvironment {
    pub fn this() -> Self {
        Self {
            descriptors: corewise_sys::descriptors::hard_limit(),
            online_cpus: Topology::of_this_host().ok().map(|host| host.online().len()),
            corewise: std::env::current_exe().unwrap_or_else(|_| "corewise".into()),
            found: Default::default(),
        }
    }
}
