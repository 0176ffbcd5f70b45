//! The core counts and `placement.*` values that are worth trying on a machine.

use std::collections::BTreeSet;

use corewise_model::cpus::CpuList;
use corewise_model::placement::{Core, PlacementPlan, ReplicaPlacement};
use corewise_model::text::BadInput;

use super::layout::{Domain, MAPPING, ORDER, PIN, REPLICAS, SITE, SMT, WORKERS};
use super::network::Network;
use super::request::{PlacementRequest, validate};
use super::{plan, server};
use crate::Topology;
use crate::grouping::grouped;

/// The default core counts: powers of two, and each count that fills a cache, node, socket or kind of core. Counts that
/// leave the generator no core or no CPU quota are dropped, unless fewer than two would remain.
pub fn core_counts(topology: &Topology, request: &PlacementRequest) -> Result<Vec<usize>, BadInput> {
    validate(topology, request)?;
    let candidates = server::candidates(topology, request, &Network::new(topology, &request.layout)?);
    let cores: Vec<_> = candidates.iter().map(|it| it.core).collect();
    let mut counts: BTreeSet<_> = (0..=cores.len().ilog2()).map(|power| 1 << power).collect();
    counts.extend(boundaries(&cores, |core| topology.kind(core)));
    for domain in [Domain::Cache, Domain::Node, Domain::Socket] {
        counts.extend(boundaries(&cores, |core| domain.of(core)));
    }
    let free = candidates.iter().filter(|it| it.is_free).count();
    let most = free.min(topology.usable_cores().count() - usize::from(!request.is_dedicated));
    let quota = request.inherited_quota(topology).map(|quota| quota.saturating_sub(request.shares_quota().into()));
    let most = most.min(server::within(&candidates, quota));
    counts.extend((request.is_dedicated && most > 0).then_some(most));
    let apart: Vec<_> = counts.iter().copied().filter(|&count| count <= most).collect();
    Ok(if apart.len() < 2 { counts.into_iter().take(2).collect() } else { apart })
}

/// The core counts at which every group is either wholly used or unused.
fn boundaries<K: Ord>(cores: &[&Core], group: impl Fn(&Core) -> K) -> Vec<usize> {
    let groups = |cores: &[&Core]| cores.iter().map(|core| group(core)).collect::<BTreeSet<_>>();
    // Hypervisors often show each core as a socket of its own.
    if groups(cores).len() == cores.len() {
        return Vec::new();
    }
    (1..=cores.len()).filter(|&count| groups(&cores[..count]).is_disjoint(&groups(&cores[count..]))).collect()
}

/// Each key that affects this request's plan, with the values that give distinct plans, the default first.
pub fn choices(topology: &Topology, request: &PlacementRequest) -> Vec<(String, Vec<String>)> {
    let with = |key, value| {
        let layout = request.layout.clone().with(key, value).ok()?;
        plan(topology, &PlacementRequest { layout, ..request.clone() }).ok()
    };
    let differing = |(key, values): (&'static str, &[&'static str])| {
        let effects = values.iter().filter_map(|&value| Some((value, normalized(with(key, value)?))));
        let distinct = grouped(effects, |(_, normalized)| normalized.clone());
        (distinct.len() > 1).then(|| (key.to_owned(), distinct.iter().map(|same| same[0].0.to_owned()).collect()))
    };
    let mut keys: Vec<(_, &[_])> = vec![
        (ORDER, &["fill", "spread"]),
        (SMT, &["false", "true"]),
        (WORKERS, &["1", "2"]),
        (PIN, &["off", "domain", "core"]),
        (REPLICAS, &["1", "socket", "node", "cache", "core"]),
    ];
    if with(REPLICAS, "node").is_some_and(|plan| plan.replicas.len() > 1) {
        keys.push((SITE, &["spread", "copied"]));
    }
    // A stack listens beyond loopback only if the study asks for it.
    if !request.layout.nics.is_empty() || request.layout.mapping.is_some() {
        keys.push((MAPPING, &["direct", "indirect"]));
    }
    keys.into_iter().filter_map(differing).collect()
}

/// The plan without details that have no effect: worker CPU sets equal to their replica's, and NUMA bindings.
fn normalized(plan: PlacementPlan) -> PlacementPlan {
    let plain = |replica: ReplicaPlacement| {
        let slots: BTreeSet<CpuList> = replica.worker_cpus.into_iter().filter(|slot| *slot != replica.cpus).collect();
        ReplicaPlacement { worker_cpus: slots.into_iter().collect(), nodes: Vec::new(), ..replica }
    };
    PlacementPlan { replicas: plan.replicas.into_iter().map(plain).collect(), notes: Vec::new(), ..plan }
}
