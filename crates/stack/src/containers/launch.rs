//! Has the compose program, or the engine itself, create and start a project's containers.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use corewise_model::failure::ServerFailure;
use serde_json::Value;

use super::call::Call;
use super::cleanup::{self, Cleanup, PROJECT_LABEL, SERVICE_LABEL};
use super::deployment::ContainerDeployment;
use super::engine::EngineKind;
use super::images;
use super::inspect::{self, Inspected};
use super::limits::replicas;
use super::mounts::MountPlan;
use super::project::{Keys, Project, list, scalar};
use super::readiness::Readiness;
use crate::program::POLL_INTERVAL;

/// For a call that may pull or build images, or copy files.
const LONG_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const SERVICE_TIMEOUT: Duration = Duration::from_secs(30);

fn run_long(command: &mut Command, readiness: &Readiness) -> Result<(), ServerFailure> {
    Call::start(command)?.finish(LONG_TIMEOUT, || readiness.check_cancelled()).map(drop)
}

fn write(path: &Path, text: &str) -> Result<(), ServerFailure> {
    fs::write(path, text).map_err(|error| ServerFailure::new(format!("cannot write {}: {error}", path.display())))
}

pub fn copy_mounts(plan: &MountPlan, cleanup: &Cleanup, readiness: &Readiness) -> Result<(), ServerFailure> {
    let copies = cleanup::copies(&cleanup.scratch);
    for (source, copy) in plan.copied.iter().filter_map(|source| Some((source, plan.copy_of(source, &copies)?))) {
        let exists = source.exists();
        fs::create_dir_all(if exists { &copies } else { &copy }).map_err(ServerFailure::new)?;
        if exists {
            let copied = run_long(cleanup.adopt(Command::new("cp")).arg("-a").args([source, &copy]), readiness);
            copied.map_err(|it| ServerFailure { message: format!("cannot copy {}", source.display()), ..it })?;
        }
    }
    Ok(())
}

/// Pulls an image only if the engine does not have it.
pub fn pull_if_missing(image: &str, cleanup: &Cleanup, readiness: &Readiness) -> Result<Inspected, ServerFailure> {
    if let Some(found) = inspect::one(cleanup, "image", image) {
        return Ok(found);
    }
    let message = format!("{} does not have the image {image}, and cannot pull it", cleanup.engine);
    let pulled = run_long(cleanup.engine_command().args(["pull", image]), readiness);
    pulled.map_err(|failure| ServerFailure { message: message.clone(), ..failure })?;
    inspect::one(cleanup, "image", image).ok_or(ServerFailure::new(message))
}

/// Builds and pulls the images that are missing, as a start would. One without a name is named after the project.
pub fn fetch_images(
    project: &mut Project,
    deployment: &ContainerDeployment,
    cleanup: &Cleanup,
    readiness: &mut Readiness,
) -> Result<(), ServerFailure> {
    let mut unbuilt = Vec::new();
    for (index, (name, service)) in project.services.iter_mut().enumerate() {
        service.entry("image").or_insert_with(|| format!("{}-{index}", cleanup.project).into());
        let image = images::name_of(service).unwrap_or_default();
        if service.contains_key("build") && inspect::one(cleanup, "image", image).is_none() {
            unbuilt.push(name.clone());
        }
    }
    if !unbuilt.is_empty() {
        let arguments = Vec::from_iter(["build"].into_iter().chain(unbuilt.iter().map(String::as_str)));
        compose(&arguments, project, deployment, cleanup, readiness)?;
    }
    let mut names = project.services.values().filter_map(images::name_of);
    names.try_for_each(|image| pull_if_missing(image, cleanup, readiness).map(drop))
}

/// Starts a service that was made from `--image`, and so has only the keys that are read here.
pub fn run_image(name: &str, service: &Keys, cleanup: &Cleanup, readiness: &Readiness) -> Result<(), ServerFailure> {
    let (file, variables) =
        (cleanup::resolved_file(&cleanup.scratch), service.get("environment").and_then(Value::as_object));
    let line = |(name, value): (&String, &Value)| Some(format!("{name}={}\n", value.as_str()?));
    write(&file, &variables.into_iter().flatten().filter_map(line).collect::<String>())?;
    let mut command = cleanup.engine_command();
    command.args(["run", "--detach", "--env-file"]).arg(file);
    command.args([format!("--label={PROJECT_LABEL}={}", cleanup.project), format!("--label={SERVICE_LABEL}={name}")]);
    for (key, flag) in [("cpuset", "--cpuset-cpus"), ("cpus", "--cpus"), ("mem_limit", "--memory")] {
        command.args(service.get(key).and_then(scalar).map(|value| format!("{flag}={value}")));
    }
    for (key, flag) in [("ports", "--publish"), ("volumes", "--volume")] {
        command.args(list(service, key).iter().filter_map(scalar).map(|value| format!("{flag}={value}")));
    }
    command.args(service.get("image").and_then(scalar));
    (0..replicas(service)).try_for_each(|_| run_long(&mut command, readiness))
}

/// Runs the deployment's compose program, if it has one, on `project`.
pub fn compose(
    arguments: &[&str],
    project: &Project,
    deployment: &ContainerDeployment,
    cleanup: &Cleanup,
    readiness: &mut Readiness,
) -> Result<(), ServerFailure> {
    let Some((original, program)) = &deployment.compose else { return Ok(()) };
    let file = cleanup::resolved_file(&cleanup.scratch);
    write(&file, &project.to_yaml())?;
    let mut command = cleanup.adopt(program.on(&file, original.folder()));
    command.envs(&deployment.variables).args(["--project-name", &cleanup.project]).args(arguments);
    let needs_api = cleanup.engine == EngineKind::Podman && !program.is_podman_compose();
    let _api = needs_api.then(|| serve_podman_api(&mut command, cleanup)).transpose()?;
    let ended = Call::start(&mut command)?.finish(LONG_TIMEOUT, || readiness.poll());
    // A container's own failure says more than the compose program's.
    ended.map(drop).or_else(|failure| readiness.all_ready().and(Err(failure)))
}

/// Gives a Docker client a socket of its own, so that the user need not run Podman as a service.
fn serve_podman_api(client: &mut Command, cleanup: &Cleanup) -> Result<Call, ServerFailure> {
    let socket = cleanup.scratch.join("podman.sock");
    let address = format!("unix://{}", socket.display());
    let mut service = Call::start(cleanup.engine_command().args(["system", "service", "--time=0", &address]))?;
    let began = Instant::now();
    while !socket.exists() {
        if service.has_ended() || began.elapsed() > SERVICE_TIMEOUT {
            return Err(service.failure("system service did not start"));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    // Podman has no BuildKit.
    client.env("DOCKER_HOST", address).env("DOCKER_BUILDKIT", "0").env("COMPOSE_DOCKER_CLI_BUILD", "0");
    client.env_remove("DOCKER_CONTEXT").env_remove("DOCKER_TLS_VERIFY").env_remove("DOCKER_CERT_PATH");
    Ok(service)
}
