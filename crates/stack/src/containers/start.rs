//! Starts a deployment's containers as a project of their own, and waits until they serve.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use corewise_model::cpus::CpuList;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;
use serde_json::json;

use super::cleanup::{self, Cleanup};
use super::container::Container;
use super::deployment::ContainerDeployment;
use super::inspect::{self, Inspected};
use super::limits::{replicas, spell_out_mode};
use super::project::{Keys, Project, list, mapping};
use super::readiness::{READY_TIMEOUT, Readiness};
use super::runtime::ContainerRuntime;
use super::{images, isolation, launch, route, target};
use crate::profiling_options;
use crate::program::POLL_INTERVAL;
use crate::ready::{Endpoint, ReadinessCheck, ReadyStatus};

pub struct Placement {
    pub cpus: CpuList,
    /// Where the target's port is published.
    pub ip: IpAddr,
    pub has_profiling_options: bool,
}

pub struct StartedContainers {
    pub runtime: ContainerRuntime,
    /// Where each replica of the target takes requests.
    pub addresses: Vec<SocketAddr>,
    /// The Host header. Applications often refuse a container's address there.
    pub authority: String,
    /// The versions of the engine and the compose program.
    pub programs: BTreeMap<String, String>,
    /// The id of each image that the deployment names.
    pub images: BTreeMap<String, String>,
    pub doubts: Vec<Doubt>,
}

pub fn start(
    deployment: &ContainerDeployment,
    place: &Placement,
    scratch: &Path,
    cancelled: &AtomicBool,
) -> Result<StartedContainers, ServerFailure> {
    let ContainerDeployment { engine, compose, mounts, target, .. } = deployment;
    let mut cleanup = Cleanup::of_new_project(engine.kind, scratch)
        .map_err(|error| ServerFailure::new(format!("cannot prepare the containers' removal: {error}")))?;
    let mut readiness = Readiness::new(&cleanup, &deployment.project, target, cancelled);
    let port = target_port(deployment, &cleanup, &readiness)?;
    let mut project = project_to_start(deployment, place, port, &cleanup);
    if place.has_profiling_options {
        launch::fetch_images(&mut project, deployment, &cleanup, &mut readiness)?;
        let mut services = project.services.values_mut();
        services.try_for_each(|service| add_profiling_options(service, &cleanup)).map_err(ServerFailure::new)?;
    }
    launch::copy_mounts(mounts, &cleanup, &readiness)?;
    match compose {
        Some(_) => launch::compose(&["up", "--detach"], &project, deployment, &cleanup, &mut readiness)?,
        None => project.services.iter().try_for_each(|(name, it)| launch::run_image(name, it, &cleanup, &readiness))?,
    }
    check_counts(&project, &inspect::project(&cleanup)?)?;
    let authority = format!("localhost:{port}");
    let check = |address| ReadinessCheck {
        endpoint: Endpoint::Address(address),
        host: Some(authority.clone()),
        path: Some(deployment.ready_path.clone().unwrap_or("/".to_owned())),
        status: if deployment.ready_path.is_some() { ReadyStatus::Success } else { ReadyStatus::NoGatewayError },
        timeout: READY_TIMEOUT,
    };
    let (containers, published) = await_responses(target, (place.ip, port), check, &cleanup, &mut readiness)?;

    let replicas = containers.iter().filter(|container| container.service() == target);
    let direct: Option<Vec<_>> = replicas.map(|container| route::direct(container, port)).collect();
    let doubts = Vec::from_iter(direct.is_none().then(|| Doubt::userland_proxy(&engine.kind.to_string())));
    // Load from another host needs the published port, which the kernel forwards if the container is directly reachable.
    let addresses = direct.filter(|_| place.ip.is_loopback()).unwrap_or(published);
    let mut programs = BTreeMap::from([(engine.kind.to_string(), engine.version.clone())]);
    programs.extend(compose.iter().map(|(_, program)| (program.name.clone(), program.version.clone())));
    let image = |it: &Inspected| {
        let name = images::name_of(deployment.project.services.get(it.service())?)?;
        Some((name.to_owned(), String::from_iter(it.image.trim_start_matches("sha256:").chars().take(12))))
    };
    let images = containers.iter().filter_map(image).collect();
    cleanup.has_started = true;
    let running = containers.iter().filter(|container| container.state.running).map(Container::of).collect();
    let runtime = ContainerRuntime::new(running, project, target.clone(), place.cpus.clone(), cleanup);
    Ok(StartedContainers { runtime, addresses, authority, programs, images, doubts })
}

/// The port that the user or the compose file gave, or else the one that the image exposes.
fn target_port(
    deployment: &ContainerDeployment,
    cleanup: &Cleanup,
    readiness: &Readiness,
) -> Result<u16, ServerFailure> {
    if let Some(port) = deployment.port {
        return Ok(port);
    }
    let image = deployment.target_keys().and_then(images::name_of).unwrap_or_default();
    let ports = Vec::from_iter(launch::pull_if_missing(image, cleanup, readiness)?.ports());
    target::http_port(image, &ports).map_err(ServerFailure::new)
}

fn project_to_start(deployment: &ContainerDeployment, place: &Placement, port: u16, cleanup: &Cleanup) -> Project {
    let mut project = deployment.project.clone();
    isolation::isolate(&mut project, deployment.mounts.shares_socket);
    if let Some((file, _)) = &deployment.compose {
        deployment.mounts.apply(&mut project, file.folder(), &cleanup::copies(&cleanup.scratch));
    }
    for (name, service) in &mut project.services {
        spell_out_mode(service);
        service.remove("cpuset");
        if deployment.engine.has_cpusets {
            service.insert("cpuset".to_owned(), place.cpus.to_string().into());
        }
        if *name == deployment.target {
            // The engine chooses a free port.
            let ip = if place.ip.is_ipv6() { format!("[{}]", place.ip) } else { place.ip.to_string() };
            service.insert("ports".to_owned(), json!([format!("{ip}::{port}")]));
        }
    }
    project
}

/// The options follow those that the service or its image has, so the image must be there.
fn add_profiling_options(service: &mut Keys, cleanup: &Cleanup) -> std::io::Result<()> {
    let (outside, inside) = (profiling_options::write_preload(&cleanup.scratch)?, Path::new("/corewise-profiling.cjs"));
    let mount = format!("{}:{}:ro", outside.display(), inside.display()).into();
    service.insert("volumes".to_owned(), list(service, "volumes").iter().cloned().chain([mount]).collect());
    let image = images::name_of(service).and_then(|image| inspect::one(cleanup, "image", image));
    let (of_image, environment) = (image.unwrap_or_default().config.env, mapping(service, "environment"));
    for (name, options) in profiling_options::variables(inside) {
        let inherited = of_image.iter().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        environment[name] = profiling_options::appended(environment[name].as_str().or(inherited), &options).into();
    }
    Ok(())
}

/// podman-compose succeeds even if it could not create a container.
fn check_counts(project: &Project, containers: &[Inspected]) -> Result<(), ServerFailure> {
    for (name, service) in &project.services {
        let has_started = |it: &&Inspected| it.service() == name && (it.state.running || it.has_exited());
        let (found, wanted) = (containers.iter().filter(has_started).count(), replicas(service));
        if found != wanted {
            return Err(ServerFailure::new(format!("{found} containers of {name} have started, and not {wanted}")));
        }
    }
    Ok(())
}

/// Waits until all containers are healthy, and each replica of the target responds at its published address.
fn await_responses(
    target: &str,
    (ip, port): (IpAddr, u16),
    check: impl Fn(SocketAddr) -> ReadinessCheck,
    cleanup: &Cleanup,
    readiness: &mut Readiness,
) -> Result<(Vec<Inspected>, Vec<SocketAddr>), ServerFailure> {
    let mut healthy_since = None;
    loop {
        let Some(containers) = readiness.all_ready()? else { continue };
        let began = *healthy_since.get_or_insert_with(Instant::now);
        let in_time = || began.elapsed() < READY_TIMEOUT && readiness.check_cancelled().is_ok();
        let respond = |container| {
            let address = route::published(container, ip, port).ok_or((container, "it is not published".to_owned()))?;
            // The containers are looked at again in between, since a worker that is killed may never respond.
            let (asked, limit) = (Instant::now(), began.elapsed().max(POLL_INTERVAL * 200));
            check(address).attempt(|| in_time() && asked.elapsed() < limit).map_err(|fault| (container, fault))?;
            Ok(address)
        };
        match containers.iter().filter(|container| container.service() == target).map(respond).collect() {
            Ok(addresses) => return Ok((containers, addresses)),
            Err((container, fault)) if began.elapsed() >= READY_TIMEOUT => {
                let what = format!("was not ready on port {port} after {} s: {fault}", READY_TIMEOUT.as_secs());
                return Err(Container::of(container).failure(&what, cleanup));
            }
            Err(_) => std::thread::sleep(POLL_INTERVAL * 10),
        }
    }
}
