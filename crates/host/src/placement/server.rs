//! Which CPUs the server gets.

use corewise_model::cpus::CpuList;
use corewise_model::placement::Core;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::counted;

use super::layout::{CoreOrder, SMT};
use super::network::Network;
use super::request::{PlacementRequest, describe_machine};
use crate::Topology;
use crate::grouping::{grouped, interleave};

/// A core that the server could have.
pub struct CandidateCore<'a> {
    pub core: &'a Core,
    /// The hardware threads that the server would use.
    cpus: Vec<usize>,
    /// None of the core's hardware threads is in `--generator-cpus`.
    pub is_free: bool,
}

/// The available cores, in the order in which the server takes them.
pub fn candidates<'a>(topology: &'a Topology, request: &PlacementRequest, network: &Network) -> Vec<CandidateCore<'a>> {
    let pool = request.server_cpus.as_ref().unwrap_or(&topology.allowed);
    let generator = request.generator_cpus.clone().unwrap_or_default();
    let candidate = |core: &'a Core| {
        let offered = core.cpus.common(pool);
        let threads = [offered.without(&generator), offered].into_iter().find(|cpus| !cpus.is_empty())?;
        let cpus = threads.iter().copied().take(if request.layout.smt { usize::MAX } else { 1 }).collect();
        Some(CandidateCore { core, cpus, is_free: !core.holds_any(&generator) })
    };
    let mut all: Vec<_> = topology.cores.iter().filter_map(candidate).collect();
    all.sort_by_cached_key(|it| network.preference(it.core));
    if request.layout.order == CoreOrder::Spread {
        all = interleave(grouped(all, |it| (topology.kind(it.core), it.core.package)));
    }
    all.sort_by_key(|it| {
        (!it.is_free, topology.kind(it.core), !it.is_free && it.cpus.iter().any(|cpu| generator.contains(cpu)))
    });
    all
}

/// How many of the first `candidates` fit in `cpus` logical CPUs. None means no limit.
pub fn within(candidates: &[CandidateCore], cpus: Option<usize>) -> usize {
    let totals = candidates.iter().scan(0, |total, it| {
        *total += it.cpus.len();
        Some(*total)
    });
    totals.take_while(|&total| cpus.is_none_or(|cpus| total <= cpus)).count()
}

pub fn place(topology: &Topology, request: &PlacementRequest, network: &Network) -> Result<CpuList, BadInput> {
    if request.layout.smt && topology.one_per_core(&topology.allowed).len() == topology.allowed.len() {
        return refuse!("{SMT} is true, but there are no SMT siblings to use: {}", describe_machine(topology));
    }
    if let (Some(cpus), None) = (&request.server_cpus, request.cores) {
        return Ok(cpus.clone());
    }
    let all = candidates(topology, request, network);
    let alike = all.iter().take_while(|it| it.is_free && topology.kind(it.core) == topology.kind(all[0].core)).count();
    let (count, asked) = match (request.cores, request.quota) {
        (Some(count), _) => (count, format!("--cores is {count}")),
        (None, Some(quota)) => (quota.cpus().ceil() as usize, format!("--cpu-quota is {quota}")),
        (None, None) => {
            let fair = if request.is_dedicated { all.len() } else { all.len().div_ceil(2) };
            let quota = request.inherited_quota(topology);
            let cpus = quota.map(|quota| if request.shares_quota() { quota.div_ceil(2) } else { quota });
            (fair.min(alike).min(within(&all, cpus)).max(1), "the server needs a core".to_owned())
        }
    };
    if !(1..=all.len()).contains(&count) {
        return match &request.server_cpus {
            Some(cpus) => refuse!("{asked}, but --server-cpus {cpus} spans {}", counted(all.len() as f64, "core")),
            None => refuse!("{asked}, but {}", describe_machine(topology)),
        };
    }
    Ok(all.into_iter().take(count).flat_map(|it| it.cpus).collect())
}
