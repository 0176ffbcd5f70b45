//! Turns a study into the [`DeploymentSetup`] for the lab. The hosts are asked whether it can run, but nothing starts.

use std::net::{IpAddr, SocketAddr};

use corewise_host::settings::HostSettings;
use corewise_lab::{
    Cluster, ClusterHost, ClusterPlacement, DeploymentSetup, GeneratorHost, ServerHost, ServerProcesses,
    ServerUnderTest,
};
use corewise_model::deployment::CpuQuota;
use corewise_model::placement::{NicAssignment, PlacementPlan};
use corewise_model::refuse;
use corewise_model::results::{CommandError, ErrorCode};
use corewise_model::text::{BadInput, unknown};
use corewise_stack::Stack;
use corewise_workload::Workload;
use url::Position;

use super::hosts::assign_tiers;
use super::{connections, placement};
use crate::study::target::{HOST_PREFIX, Target};
use crate::study::{DeploymentKeys, Study, TargetKeys};

/// A stack listens on `listen` if that is given, and else where the placement puts it.
pub fn build(
    hosts: &Cluster,
    study: &Study,
    target: &Target,
    workload: Workload,
    listen: Option<IpAddr>,
) -> Result<DeploymentSetup, CommandError> {
    let (options, mut watched) = (connections::options(study)?, watched(hosts, &study.target, target)?);
    let (servers, resources) = match target {
        Target::Url(url) => {
            let tls_name = connections::tls_name(url, &options)?;
            let replicas = connections::replicas(hosts, &study.target, url)?;
            let addresses: Vec<_> = replicas.iter().flatten().map(|address| address.ip()).collect();
            watched = watched.or_else(|| listener(hosts, &study.target, replicas.concat()));
            let ClusterPlacement { plans, generators: resources } = placement::place(hosts, study, Some(&addresses))?;
            let authority = url[Position::BeforeHost..Position::AfterPort].to_owned();
            let server = ServerUnderTest::Url { replicas, authority, tls_name };
            let on_host = |plan| ServerHost { server: server.clone(), watched: None, plan, host_settings: None };
            (plans.into_iter().map(|plan| plan.map(on_host)).collect(), resources)
        }
        Target::Command(stack) | Target::Stack(stack) | Target::Containers(stack) => {
            let ClusterPlacement { plans, generators: resources } = placement::place(hosts, study, None)?;
            (server_parts(hosts, study, stack, plans, listen)?, resources)
        }
    };
    let sources = hosts.sources(&study.deployment.source)?;
    let generators =
        resources.into_iter().zip(sources).map(|(resources, sources)| GeneratorHost { resources, sources }).collect();
    let mut servers = servers.into_iter();
    let first = servers.next().flatten().ok_or_else(|| ErrorCode::Internal.with_message("the server has no host"))?;
    let ServerHost { server, plan, host_settings, .. } = first;
    let other_servers = servers.collect();
    Ok(DeploymentSetup { server, watched, plan, host_settings, other_servers, generators, workload, options })
}

/// What each of the server's hosts runs of the stack; none for a host that stays idle.
fn server_parts(
    hosts: &Cluster,
    study: &Study,
    stack: &Stack,
    mut plans: Vec<Option<PlacementPlan>>,
    listen: Option<IpAddr>,
) -> Result<Vec<Option<ServerHost>>, CommandError> {
    let Study { target, deployment, run, .. } = study;
    for key in deployment.settings_under(HOST_PREFIX).keys() {
        let tier = key[HOST_PREFIX.len()..].strip_suffix("_frequency");
        if let Some(tier) = tier.filter(|tier| !stack.tiers().contains(tier)) {
            return Err(unknown("tier", tier, stack.tiers()).within(key).into());
        }
    }
    let mut settings = deployment.stack_settings();
    if study.uses_http2() && !target.names_containers() && stack.settings().any(|(name, _)| name == "http2") {
        settings.entry("http2".to_owned()).or_insert("true".to_owned());
    }
    if hosts.servers.len() > 1 && (run.export.is_some() || target.pid.is_some() || target.cgroup.is_some()) {
        return Err(BadInput("--export, --pid and --cgroup go with a server on one host".to_owned()).into());
    }
    let assignments = assign_tiers(hosts, stack, &mut plans)?;
    let part = |host: &ClusterHost, mut plan: PlacementPlan, assignment| {
        if let Some(address) = listen {
            let nic =
                NicAssignment { nic: address.to_string(), address: Some(address), node: None, queue_cpus: Vec::new() };
            plan.replicas.iter_mut().for_each(|replica| replica.nics = vec![nic.clone()]);
        }
        let named = |cause| BadInput(host.named(cause));
        let mut resolved = stack
            .resolve_for_host(&settings, deployment.preset.unwrap_or_default(), &plan, assignment)
            .map_err(named)?;
        host.check_stack(&mut resolved)?;
        let mut quota = deployment.cpu_quota.last().copied();
        quota.take_if(|_| target.names_containers()).map_or(Ok(()), |quota| resolved.limit_containers(quota))?;
        let host_settings = host_settings(deployment, quota, host, &plan).map_err(named)?;
        Ok(ServerHost { server: ServerUnderTest::Stack(resolved.into()), watched: None, plan, host_settings })
    };
    let each = hosts.servers.iter().zip(plans).zip(assignments);
    each.map(|((host, plan), assignment)| plan.map(|plan| part(host, plan, assignment)).transpose()).collect()
}

/// The kernel settings that `--tune-host` is to make on a host.
fn host_settings(
    keys: &DeploymentKeys,
    mut quota: Option<CpuQuota>,
    host: &ClusterHost,
    plan: &PlacementPlan,
) -> Result<Option<HostSettings>, BadInput> {
    let mut given = keys.settings_under(HOST_PREFIX);
    if !host.tiers.is_empty() {
        // The other settings apply only to the hosts that clients connect to.
        given.retain(|key, _| key.ends_with("sysctls") || key.ends_with("_frequency"));
        quota = None;
    }
    match given.keys().map(String::as_str).chain(quota.map(|_| "--cpu-quota")).next() {
        _ if keys.tune_host => HostSettings::new(&given, quota, &host.info.topology, plan).map(Some),
        Some(name) => refuse!("{name} changes this host for the length of the run; allow that with --tune-host"),
        None => Ok(None),
    }
}

/// Whatever listens at a URL's `addresses`, if they are all on the server's host.
fn listener(hosts: &Cluster, keys: &TargetKeys, addresses: Vec<SocketAddr>) -> Option<ServerProcesses> {
    let is_here = addresses.iter().all(|address| hosts.servers[0].is_reached_at(address.ip(), &hosts.generators));
    is_here.then(|| {
        keys.unix_socket.clone().map_or(ServerProcesses::TcpListener(addresses), ServerProcesses::UnixListener)
    })
}

/// The processes that `--pid` or `--cgroup` names, which must exist on the server's host.
fn watched(hosts: &Cluster, keys: &TargetKeys, target: &Target) -> Result<Option<ServerProcesses>, CommandError> {
    let process = keys.pid.map(|pid| ServerProcesses::Process(pid.cast_signed()));
    let Some(watched) = process.or(keys.cgroup.clone().map(ServerProcesses::Cgroup)) else { return Ok(None) };
    // A command may make its cgroup only once it runs.
    if !matches!((target, &watched), (Target::Command(_), ServerProcesses::Cgroup(_))) {
        hosts.servers[0].check_processes(&watched)?;
    }
    Ok(Some(watched))
}
