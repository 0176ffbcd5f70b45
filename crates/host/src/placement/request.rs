//! The placement that the user asks for, and its validation.

use corewise_model::cpus::CpuList;
use corewise_model::deployment::CpuQuota;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::counted;

use super::layout::PlacementSettings;
use crate::Topology;

/// Each event loop costs a thread and its buffers, so a larger number is surely a typo.
const MAX_EVENT_LOOPS: usize = 1024;

/// Where the server runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServerLocation {
    /// corewise starts it on this host.
    #[default]
    Started,
    /// It already runs on this host.
    Local,
    Remote,
}

/// The placement that the user asked for. A field that is None is chosen by the planner.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlacementRequest {
    pub server: ServerLocation,
    /// Physical cores for the server.
    pub cores: Option<usize>,
    /// Determines the number of cores if neither `cores` nor `server_cpus` does.
    pub quota: Option<CpuQuota>,
    /// The server's CPUs. For a server that already runs here, the generator avoids them.
    pub server_cpus: Option<CpuList>,
    pub generator_cpus: Option<CpuList>,
    pub threads: Option<usize>,
    pub layout: PlacementSettings,
    /// The generator runs on other machines, so the server can have all of this one.
    pub is_dedicated: bool,
    /// The generator is on this machine but in another container, so it does not use the server's CPU quota.
    pub has_own_quota: bool,
}

impl PlacementRequest {
    /// The cgroup quota that the server inherits, in whole CPUs. `--cpu-quota` replaces it.
    pub(super) fn inherited_quota(&self, topology: &Topology) -> Option<usize> {
        topology.cpu_quota().filter(|_| self.quota.is_none()).map(|quota| quota as usize)
    }

    pub(super) fn shares_quota(&self) -> bool {
        !self.is_dedicated && !self.has_own_quota
    }
}

/// Rejects a request that contradicts itself or names CPUs that corewise may not use.
pub fn validate(topology: &Topology, request: &PlacementRequest) -> Result<(), BadInput> {
    if request.server != ServerLocation::Started && request.cores.is_some() {
        return refuse!("--cores needs a server that corewise starts; use --stack or --command in place of the URL");
    }
    if request.server == ServerLocation::Remote && request.server_cpus.is_some() {
        return refuse!("--server-cpus names CPUs of this host, but the server is on another");
    }
    if request.threads.is_some_and(|threads| !(1..=MAX_EVENT_LOOPS).contains(&threads)) {
        return refuse!("-t must be from 1 to {MAX_EVENT_LOOPS}");
    }
    if topology.allowed.is_empty() {
        return refuse!("the cpuset leaves corewise none of the CPUs that are online ({})", topology.online());
    }
    // A server that is already running may be on CPUs outside corewise's cpuset.
    let for_server =
        if request.server == ServerLocation::Started { topology.allowed.clone() } else { topology.online() };
    for (flag, cpus, valid) in [
        ("--server-cpus", &request.server_cpus, &for_server),
        ("--generator-cpus", &request.generator_cpus, &topology.allowed),
    ] {
        match cpus.as_ref().map(|cpus| (cpus.is_empty(), cpus.without(valid))) {
            Some((true, _)) => return refuse!("{flag} names no CPU; {}", describe_machine(topology)),
            Some((_, outside)) if !outside.is_empty() => {
                return refuse!("{flag} names CPU {outside}, but {}", describe_machine(topology));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Describes the machine's cores for an error message.
pub fn describe_machine(topology: &Topology) -> String {
    let has = format!("this machine has {} (CPU {})", counted(topology.cores.len() as f64, "core"), topology.online());
    if topology.allowed == topology.online() {
        return has;
    }
    format!("{has}, of which corewise may use {} (CPU {})", topology.usable_cores().count(), topology.allowed)
}
