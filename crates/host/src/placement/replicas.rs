//! Divides the server's CPUs among its replicas, and each replica's among its workers.

use corewise_model::cpus::CpuList;
use corewise_model::placement::{Core, PlacementPlan, ReplicaPlacement, SiteLayout};
use corewise_model::refuse;
use corewise_model::text::BadInput;

use super::layout::{Domain, Pinning, PlacementSettings, REPLICAS, SITE};
use super::request::describe_machine;
use crate::Topology;
use crate::grouping::{grouped, interleave};

pub fn divide(
    topology: &Topology,
    layout: &PlacementSettings,
    server: &CpuList,
) -> Result<Vec<ReplicaPlacement>, BadInput> {
    let (domain, cores) = (layout.replicas, Vec::from_iter(topology.cores_of(server)));
    if matches!(domain, Domain::Node | Domain::Cache) && cores.iter().all(|core| domain.of(core).1.is_none()) {
        let machine = describe_machine(topology);
        return refuse!("{REPLICAS} is {domain}, but the kernel names no {domain} for CPU {server}: {machine}");
    }
    let cpus = |cores: &[&Core]| cores.iter().flat_map(|core| core.cpus.common(server).to_vec()).collect::<CpuList>();
    let replica = |cores: Vec<&Core>| ReplicaPlacement {
        cpus: cpus(&cores),
        address: None,
        worker_cpus: match layout.pin {
            Pinning::Off => Vec::new(),
            Pinning::Core => cores.iter().map(|core| cpus(&[core])).collect(),
            // One CPU set for each core, so that a domain with more cores gets more workers.
            Pinning::Domain => {
                let domains = grouped(cores.iter().copied(), |core| (core.package, core.node, core.cache));
                interleave(domains.iter().map(|cores| vec![cpus(cores); cores.len()]).collect())
            }
        },
        nodes: if domain == Domain::Machine { Vec::new() } else { local_memory(topology, &cores) },
        nics: Vec::new(),
    };
    Ok(grouped(cores, |core| domain.of(core)).into_iter().map(replica).collect())
}

/// Each core's own NUMA node or, if that has no usable memory, the nearest node that has.
fn local_memory(topology: &Topology, cores: &[&Core]) -> Vec<usize> {
    if topology.nodes.len() < 2 {
        return Vec::new();
    }
    let nearest = |core: &&Core| {
        let usable = topology.nodes.iter().filter(|node| node.has_usable_memory()).map(|node| node.id);
        usable.min_by_key(|&id| (core.node != Some(id), topology.distance(core.node, Some(id))))
    };
    cores.iter().filter_map(nearest).collect::<CpuList>().to_vec()
}

pub fn notes(topology: &Topology, layout: &PlacementSettings, plan: &PlacementPlan) -> Vec<String> {
    let mut notes = Vec::new();
    let cores: Vec<_> = topology.cores_of(&plan.server).collect();
    let fastest = cores.iter().map(|core| topology.kind(core)).min();
    let slower =
        cores.iter().filter(|core| Some(topology.kind(core)) != fastest).flat_map(|core| core.cpus.iter().copied());
    let slower = plan.server.common(&slower.collect());
    if !slower.is_empty() {
        notes.push(format!("The server has cores of more than one kind: CPU {slower} is slower than the rest."));
    }
    if !matches!(layout.replicas, Domain::Machine | Domain::Core) && plan.replicas.len() == 1 {
        notes.push(format!("There is one replica only, as the server's cores lie in one {}.", layout.replicas));
    }
    if layout.site == SiteLayout::Copied && grouped(&plan.replicas, |replica| replica.nodes.clone()).len() == 1 {
        notes.push(format!("{SITE}=copied changes nothing without replicas on several NUMA nodes."));
    }
    let is_remote = |core: &&Core| topology.nodes.iter().any(|it| core.node == Some(it.id) && !it.has_usable_memory());
    let remote = plan.server.common(&cores.into_iter().filter(is_remote).flat_map(|it| it.cpus.to_vec()).collect());
    if !remote.is_empty() {
        notes.push(format!("CPU {remote} uses remote memory, as its own node has none that corewise may use."));
    }
    notes
}
