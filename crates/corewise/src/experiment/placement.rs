//! Which CPUs of which hosts the server and the load generators get.

use std::net::IpAddr;

use corewise_host::{PlacementRequest, PlacementSettings, Topology};
use corewise_lab::{Cluster, ClusterPlacement};
use corewise_model::placement::PlacementPlan;
use corewise_model::results::CommandError;
use corewise_model::text::BadInput;
use corewise_model::units::Count;

use crate::study::target::PLACEMENT_PREFIX;
use crate::study::{DeploymentKeys, Study};

/// The topology of the server's first host.
pub fn server_topology(hosts: &Cluster) -> &Topology {
    &hosts.servers[0].info.topology
}

/// The core counts that `scale` tries without `--cores`.
pub fn default_core_counts(hosts: &Cluster, keys: &DeploymentKeys) -> Result<Vec<Count>, CommandError> {
    let unsized_request = request(keys, None)?;
    let host_count = hosts.front_end_count(&unsized_request)?;
    let per_host = corewise_host::core_counts(server_topology(hosts), &hosts.first_request(&unsized_request)?)?;
    let fits = |&cores: &Count| {
        let placement = request(keys, Some(cores)).and_then(|request| hosts.place(&request));
        placement.is_ok_and(|it| hosts.overlapping(it.plans.iter().map(Option::as_ref)).is_none())
    };
    let counts = per_host.into_iter().map(|count| Count((count * host_count) as u32));
    Ok(counts.filter(|cores| host_count == 1 || fits(cores)).collect())
}

/// The first host's plan for a server with so many `cores`, or else with as many as its quota or its CPUs imply.
pub fn plan(hosts: &Cluster, keys: &DeploymentKeys, cores: Option<Count>) -> Result<PlacementPlan, BadInput> {
    corewise_host::plan(server_topology(hosts), &hosts.first_request(&request(keys, cores)?)?)
}

/// The `placement.*` keys that matter on these cores, each with its distinct values, the default first.
pub fn choices(hosts: &Cluster, keys: &DeploymentKeys) -> Vec<(String, Vec<String>)> {
    let request = request(keys, keys.cores.last().copied()).and_then(|request| hosts.first_request(&request));
    request.map_or(Vec::new(), |request| corewise_host::choices(server_topology(hosts), &request))
}

/// Places the generators around a server that already runs at `addresses`, or else places a stack and the generators.
pub fn place(hosts: &Cluster, study: &Study, addresses: Option<&[IpAddr]>) -> Result<ClusterPlacement, CommandError> {
    let request = request(&study.deployment, study.deployment.cores.last().copied())?;
    let placement = match addresses {
        Some(addresses) => hosts.place_around(&request, addresses)?,
        None => hosts.place(&request)?,
    };
    let limit = placement.generators.iter().map(|generator| generator.descriptors).min().unwrap_or_default();
    let loops = placement.generators.iter().map(|generator| generator.cpus.len()).sum::<usize>().max(1);
    match study.run.connections.filter(|_| study.deployment.sysroot.is_none()) {
        Some(Count(connections)) if (connections as usize).div_ceil(loops) > corewise_load::max_connections(limit) => {
            let cause = format!("need more file descriptors than the hard limit of {limit}; raise it (ulimit -Hn)");
            Err(BadInput(format!("{connections} connections {cause}, or add threads with -t")).into())
        }
        _ => Ok(placement),
    }
}

fn request(keys: &DeploymentKeys, cores: Option<Count>) -> Result<PlacementRequest, BadInput> {
    let number = |Count(count)| count as usize;
    Ok(PlacementRequest {
        cores: cores.map(number),
        quota: keys.cpu_quota.last().copied(),
        server_cpus: keys.server_cpus.clone(),
        generator_cpus: keys.generator_cpus.clone(),
        threads: keys.threads.map(number),
        layout: PlacementSettings::new(&keys.settings_under(PLACEMENT_PREFIX))?,
        ..PlacementRequest::default()
    })
}
