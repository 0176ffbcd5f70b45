//! Plans the CPUs, NUMA nodes and NICs of the server and the generator. It does no I/O.

mod choices;
mod generator;
mod layout;
mod network;
mod replicas;
mod request;
mod server;

use corewise_model::cpus::CpuList;
use corewise_model::placement::PlacementPlan;
use corewise_model::text::BadInput;
use corewise_model::units::readable_number;

pub use self::choices::{choices, core_counts};
pub use self::layout::PlacementSettings;
use self::network::Network;
use self::request::validate;
pub use self::request::{PlacementRequest, ServerLocation};
use crate::Topology;

pub fn plan(topology: &Topology, request: &PlacementRequest) -> Result<PlacementPlan, BadInput> {
    validate(topology, request)?;
    let PlacementSettings { workers_per_core, site, .. } = request.layout;
    let mut plan = PlacementPlan { workers_per_core, site, cores: topology.cores.clone(), ..PlacementPlan::default() };
    let occupied = match (request.server, &request.server_cpus) {
        (ServerLocation::Started, _) => {
            let network = Network::new(topology, &request.layout)?;
            plan.server = server::place(topology, request, &network)?;
            plan.replicas = replicas::divide(topology, &request.layout, &plan.server)?;
            plan.notes = replicas::notes(topology, &request.layout, &plan);
            if let Some(quota) = topology.cpu_quota().filter(|_| request.quota.is_none()) {
                let holders =
                    if request.shares_quota() { "The server and the generator share" } else { "The server has" };
                plan.notes.push(format!("{holders} a cgroup's CPU quota of {}.", readable_number(quota)));
            }
            network.assign_nics(&mut plan, &request.generator_cpus.clone().unwrap_or_default())?;
            plan.server.clone()
        }
        (ServerLocation::Local, Some(cpus)) => cpus.clone(),
        (ServerLocation::Local, None) if topology.cores.len() == 1 => topology.online(),
        (ServerLocation::Local | ServerLocation::Remote, _) => CpuList::default(),
    };
    if !request.is_dedicated {
        plan.loops = generator::place(topology, request, &occupied, &interrupts(&[&plan]));
        plan.shared = topology.whole_cores(&occupied).common(&plan.generator_cpus());
    }
    Ok(plan)
}

/// The CPU of each generator event loop, on a machine that also runs these `servers`.
pub fn loops_beside(
    topology: &Topology,
    request: &PlacementRequest,
    servers: &[&PlacementPlan],
) -> Result<Vec<usize>, BadInput> {
    let occupied: CpuList = servers.iter().flat_map(|plan| plan.server.to_vec()).collect();
    let server =
        if occupied.common(&topology.allowed).is_empty() { ServerLocation::Remote } else { ServerLocation::Started };
    let request = PlacementRequest { server, cores: None, server_cpus: None, ..request.clone() };
    validate(topology, &request)?;
    Ok(generator::place(topology, &request, &occupied, &interrupts(servers)))
}

/// The CPUs that handle the NIC interrupts of these servers.
fn interrupts(servers: &[&PlacementPlan]) -> CpuList {
    let assignments = servers.iter().flat_map(|plan| &plan.replicas).flat_map(|replica| &replica.nics);
    assignments.flat_map(|assignment| assignment.queue_cpus.clone()).collect()
}
