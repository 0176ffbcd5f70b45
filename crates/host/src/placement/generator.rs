//! Which CPUs the generator gets.

use std::cmp::Reverse;

use corewise_model::cpus::CpuList;
use corewise_model::placement::Core;

use super::request::{PlacementRequest, ServerLocation};
use crate::Topology;

/// The CPU of each event loop. `interrupts` are the CPUs that handle the server's packets.
pub fn place(topology: &Topology, request: &PlacementRequest, server: &CpuList, interrupts: &CpuList) -> Vec<usize> {
    let cpus = match &request.generator_cpus {
        Some(cpus) => cores_before_siblings(topology, cpus),
        None => farthest(topology, request, server, interrupts),
    };
    let mut loops: Vec<_> = cpus.iter().copied().cycle().take(request.threads.unwrap_or(cpus.len())).collect();
    loops.sort_unstable();
    loops
}

/// One CPU of each core that the generator may have, farthest from the server first.
fn farthest(topology: &Topology, request: &PlacementRequest, server: &CpuList, interrupts: &CpuList) -> Vec<usize> {
    let allowed = &topology.allowed;
    let apart = allowed.without(&topology.whole_cores(server));
    let choices =
        [apart.without(&topology.whole_cores(interrupts)), apart.without(interrupts), apart, allowed.without(server)];
    let pool = choices.iter().find(|cpus| !cpus.is_empty()).unwrap_or(allowed);
    let server_cores: Vec<_> = topology.cores_of(server).collect();
    let remoteness = |core: &Core| {
        let distance = server_cores.iter().map(|server| topology.distance(server.node, core.node)).min();
        let other_package = server_cores.iter().all(|server| server.package != core.package);
        (distance, other_package, server_cores.iter().all(|server| server.cache != core.cache))
    };
    // Ties go to the slowest kind and the highest number, which a growing server reaches last.
    let mut ranked: Vec<_> = topology.cores_of(pool).zip(topology.one_per_core(pool)).collect();
    ranked.reverse();
    ranked.sort_by_cached_key(|(core, _)| Reverse((remoteness(core), topology.kind(core))));
    let cores = topology.usable_cores().count();
    let most = match (request.server, request.threads) {
        (ServerLocation::Remote, _) => cores,
        (_, None) => cores / 2,
        // A server whose CPUs are unknown still needs a core.
        (_, Some(_)) if server.is_empty() => cores.saturating_sub(1),
        (_, Some(_)) => cores,
    };
    // More event loops than the remaining quota would be throttled, and the server with them.
    let is_shared = request.server == ServerLocation::Started && request.shares_quota();
    let most = match request.inherited_quota(topology).filter(|_| is_shared && request.threads.is_none()) {
        Some(quota) => most.min(quota.saturating_sub(server.len())),
        None => most,
    };
    ranked.into_iter().take(most.max(1)).map(|(_, cpu)| cpu).collect()
}

fn cores_before_siblings(topology: &Topology, cpus: &CpuList) -> Vec<usize> {
    let first = topology.one_per_core(cpus);
    first.iter().chain(cpus.iter().filter(|cpu| !first.contains(cpu))).copied().collect()
}
