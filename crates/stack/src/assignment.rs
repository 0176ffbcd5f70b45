//! Which tiers of a stack run on which host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;

use corewise_host::Topology;
use serde::{Deserialize, Serialize};

use crate::installed::Found;
use crate::part::LOOPBACK;
use crate::profile::ProcessSpec;

/// One host's share of a stack. The default is the whole stack on this host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
// RENAME: HostAssignment
pub struct Post {
    /// The host's environment. None for the host that this process runs on.
    // RENAME: environment
    pub machine: Option<Machine>,
    /// Whether the host runs only its own tiers, and takes no client requests.
    pub is_back_end: bool,
    /// The tiers that have one host for the whole stack, and are called over the network.
    // RENAME: tier_hosts
    pub homes: BTreeMap<String, Home>,
    /// Which of those tiers run on this host.
    // RENAME: own_tiers
    pub own: BTreeSet<String>,
}

/// What templates need to know about the host that they are rendered for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
// RENAME: HostEnvironment
pub struct Machine {
    pub descriptors: u64,
    pub online_cpus: Option<usize>,
    pub corewise: PathBuf,
    /// The paths of the programs that it has been asked for.
    pub found: Found,
}

/// The host of a tier that other hosts call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
// RENAME: TierHost
pub struct Home {
    pub ip: IpAddr,
    /// The addresses from which the stack's hosts call the tier.
    pub callers: BTreeSet<IpAddr>,
    /// None until the tier's host has reserved its ports.
    // RENAME: ports
    pub berth: Option<Berth>,
}

/// The ports and folders that a tier's own host has chosen for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
// RENAME: ReservedPorts
pub struct Berth {
    pub ports: Vec<u16>,
    pub(crate) site: PathBuf,
    pub(crate) scratch: PathBuf,
}

/// Listening sockets that hold a host's reserved ports until the stack starts.
#[derive(Default)]
// RENAME: HeldListeners
pub struct Reserved(pub(crate) Vec<TcpListener>);

impl Post {
    pub(crate) fn runs(&self, process: &ProcessSpec) -> bool {
        match self.homes.contains_key(&process.tier) {
            true => self.own.contains(&process.tier),
            // A simulated tier runs on every host that may call it.
            false => !self.is_back_end || process.simulated,
        }
    }

    /// The address on which a tier's own ports listen.
    pub(crate) fn ip_of(&self, tier: &str) -> IpAddr {
        self.homes.get(tier).map_or(LOOPBACK, |tier_host| tier_host.ip)
    }
}

impl Machine {
    pub fn this() -> Self {
        Self {
            descriptors: corewise_sys::descriptors::hard_limit(),
            online_cpus: Topology::of_this_host().ok().map(|host| host.online().len()),
            corewise: std::env::current_exe().unwrap_or_else(|_| "corewise".into()),
            found: Default::default(),
        }
    }
}
