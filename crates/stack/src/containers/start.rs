//! Starts a deployment's containers as a project of their own, and waits until they serve.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use corewise_model::cpus::CpuList;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;
use serde_json::{Value, json};

use super::cleanup::{self, Cleanup};
use super::container::Container;
use super::deployment::ContainerDeployment;
use super::inspect::{self, Inspected};
use super::limits::{replicas, spell_out_mode};
use super::project::{Keys, Project, list, mapping, scalar};
use super::readiness::{READY_TIMEOUT, Readiness};
use super::runtime::ContainerRuntime;
use super::{isolation, launch, route, target};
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
    /// The versions of the engine and the compose program, and the id of each service's image.
    pub programs: BTreeMap<String, String>,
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
    let mut readiness = Readiness::new(&cleanup, target, restarting(&deployment.project), cancelled);
    let port = target_port(deployment, &cleanup, &readiness)?;
    let project = project_to_start(deployment, place, port, &cleanup)?;
    launch::copy_mounts(mounts, &cleanup, &readiness)?;
    match compose {
        Some((file, program)) => {
            launch::compose_up(&project, (program, file.folder()), &deployment.variables, &cleanup, &mut readiness)?;
        }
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
    let image = |it: &Inspected| it.image.trim_start_matches("sha256:").chars().take(12).collect();
    programs.extend(containers.iter().map(|it| (format!("image of {}", it.service()), image(it))));
    cleanup.has_started = true;
    let running = containers.iter().filter(|container| container.state.running).map(Container::of).collect();
    let runtime = ContainerRuntime::new(running, project, target.clone(), place.cpus.clone(), cleanup);
    Ok(StartedContainers { runtime, addresses, authority, programs, doubts })
}

/// The services that have a restart policy.
fn restarting(project: &Project) -> BTreeSet<&str> {
    let restarts = |service: &Keys| {
        service.get("restart").and_then(Value::as_str).is_some_and(|policy| policy != "no")
            || service.get("deploy").and_then(|it| it.get("restart_policy")).is_some_and(|it| it["condition"] != "none")
    };
    project.services.iter().filter(|(_, service)| restarts(service)).map(|(name, _)| name.as_str()).collect()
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
    let image = deployment.target_keys().and_then(|service| scalar(service.get("image")?)).unwrap_or_default();
    let exposed = launch::pull_if_missing(&image, cleanup, readiness)?.config.exposed_ports;
    let ports: Vec<_> = exposed.keys().filter_map(|port| target::tcp_port(port)).collect();
    target::http_port(&image, &ports).map_err(ServerFailure::new)
}

fn project_to_start(
    deployment: &ContainerDeployment,
    place: &Placement,
    port: u16,
    cleanup: &Cleanup,
) -> Result<Project, ServerFailure> {
    let mut project = deployment.project.clone();
    isolation::isolate(&mut project);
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
        if place.has_profiling_options {
            add_profiling_options(service, cleanup).map_err(ServerFailure::new)?;
        }
    }
    Ok(project)
}

fn add_profiling_options(service: &mut Keys, cleanup: &Cleanup) -> std::io::Result<()> {
    let (outside, inside) = (profiling_options::write_preload(&cleanup.scratch)?, Path::new("/corewise-profiling.cjs"));
    let mount = format!("{}:{}:ro", outside.display(), inside.display()).into();
    service.insert("volumes".to_owned(), list(service, "volumes").iter().cloned().chain([mount]).collect());
    let image = service.get("image").and_then(scalar).and_then(|image| inspect::one(cleanup, "image", &image));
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
