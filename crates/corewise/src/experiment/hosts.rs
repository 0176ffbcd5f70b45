//! Connects to the hosts that a study names, and divides a stack among them.

use std::collections::BTreeMap;
use std::path::Path;

use corewise_host::Topology;
use corewise_lab::{Cluster, HostInfo};
use corewise_model::placement::PlacementPlan;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::text::BadInput;
use corewise_stack::{HostAssignment, Stack, TierHost};

use crate::study::Study;

pub fn connect(Study { deployment, run, .. }: &Study) -> Result<Cluster, CommandError> {
    let program = std::env::current_exe().map_err(|error| ErrorCode::Internal.with_message(error))?;
    let here = HostInfo::of_this_host(topology(deployment.sysroot.as_deref())?);
    Cluster::open(&program, &here, &deployment.on, &deployment.agent, !run.dry_run)
}

/// The topology of the machine that is copied under `sysroot`, or else of this host.
pub fn topology(sysroot: Option<&Path>) -> Result<Topology, CommandError> {
    match sysroot {
        None => Topology::of_this_host()
            .map_err(|error| ErrorCode::Internal.with_message(format!("cannot read this host's CPUs: {error}"))),
        Some(root) => Topology::read(root).map_err(|error| {
            BadInput(format!("--sysroot: {error}; name the folder that holds a machine's sys and proc")).into()
        }),
    }
}

/// The part of `stack` for each host that has a plan. It also sets the listen addresses in the plans.
pub fn assign_tiers(
    cluster: &Cluster,
    stack: &Stack,
    plans: &mut [Option<PlacementPlan>],
) -> Result<Vec<HostAssignment>, CommandError> {
    let used: Vec<_> = cluster.servers.iter().zip(&*plans).filter(|it| it.1.is_some()).map(|it| it.0).collect();
    let moved = used.iter().flat_map(|&host| host.tiers.iter().map(move |tier| (tier.as_str(), host)));
    // A tier that all replicas share runs on the first host, unless it has a host of its own.
    let shared = stack.shared_tiers().filter(|_| used.len() > 1).map(|tier| (tier, used[0]));
    let owners: BTreeMap<_, _> = shared.chain(moved).collect();
    let mut tier_hosts = BTreeMap::new();
    for (&tier, host) in &owners {
        let within = |cause| BadInput(format!("--on: all hosts would have to call one {tier} tier, but {cause}"));
        stack.check_movable(tier).map_err(within)?;
        let (ip, callers) = host.address_for(&used)?;
        tier_hosts.insert(tier.to_owned(), TierHost { ip, callers, ports: None });
    }
    let mut assignments = Vec::new();
    for (host, plan) in cluster.servers.iter().zip(plans) {
        let without_nic = plan.iter_mut().flat_map(|plan| &mut plan.replicas).filter(|replica| replica.nics.is_empty());
        let mut without_nic = without_nic.filter(|_| host.tiers.is_empty()).peekable();
        if without_nic.peek().is_some() {
            let (ip, _) = host.address_for(&Vec::from_iter(&cluster.generators))?;
            without_nic.for_each(|replica| replica.address = Some(ip).filter(|ip| !ip.is_loopback()));
        }
        assignments.push(HostAssignment {
            environment: host.is_remote().then(|| host.info.environment.clone()),
            is_back_end: !host.tiers.is_empty(),
            own_tiers: owners.iter().filter(|it| std::ptr::eq(*it.1, host)).map(|it| it.0.to_string()).collect(),
            tier_hosts: tier_hosts.clone(),
        });
    }
    Ok(assignments)
}
