//! Follows a project's containers from their creation until they are healthy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corewise_model::failure::ServerFailure;
use serde_json::Value;

use super::call::Call;
use super::cleanup::Cleanup;
use super::container::{Container, ContainerEnd};
use super::engine::EngineKind;
use super::inspect::{self, Inspected};
use super::project::{Keys, Project};
use super::target::DATA_STORE_PORTS;

/// How long a container may take to become healthy, beyond its check's start period and first interval.
pub const READY_TIMEOUT: Duration = Duration::from_secs(120);
/// The pause between two looks, each of which runs the engine's client several times.
const PAUSE: Duration = Duration::from_millis(200);
/// How often a service with a restart policy is started again, as one may need to be until its database is up.
const MAX_RESTARTS: u32 = 5;

pub struct Readiness<'a> {
    cleanup: &'a Cleanup,
    cancelled: &'a AtomicBool,
    target: &'a str,
    /// The services that have a restart policy.
    restarting: BTreeSet<&'a str>,
    /// The services that another depends on.
    dependencies: BTreeSet<&'a str>,
    /// What is known of each container, by its id.
    seen: BTreeMap<String, Progress>,
    last_look: Instant,
}

struct Progress {
    since: Instant,
    restarts: u32,
}

impl<'a> Readiness<'a> {
    pub fn new(cleanup: &'a Cleanup, project: &'a Project, target: &'a str, cancelled: &'a AtomicBool) -> Self {
        let (restarting, dependencies) = (restarting(project), project.dependencies());
        Self { cleanup, cancelled, target, restarting, dependencies, seen: BTreeMap::new(), last_look: Instant::now() }
    }

    pub fn check_cancelled(&self) -> Result<(), ServerFailure> {
        match self.cancelled.load(Ordering::Relaxed) {
            true => Err(ServerFailure::new("the containers were stopped before they were ready")),
            false => Ok(()),
        }
    }

    /// To be called often while the compose program runs, which may be waiting for a health check.
    pub fn poll(&mut self) -> Result<(), ServerFailure> {
        self.check_cancelled()?;
        if self.last_look.elapsed() < PAUSE {
            return Ok(());
        }
        // The engine may list a container that it is still creating.
        let containers = inspect::project(self.cleanup).unwrap_or_default();
        self.advance(&containers).map(drop)
    }

    /// The containers, if each is healthy or has completed. Otherwise it pauses.
    pub fn all_ready(&mut self) -> Result<Option<Vec<Inspected>>, ServerFailure> {
        self.check_cancelled()?;
        let containers = inspect::project(self.cleanup)?;
        let are_ready = self.advance(&containers)?;
        if !are_ready {
            std::thread::sleep(PAUSE);
        }
        Ok(are_ready.then_some(containers))
    }

    fn advance(&mut self, containers: &[Inspected]) -> Result<bool, ServerFailure> {
        let ready = containers.iter().map(|container| self.is_ready(container)).collect::<Result<Vec<_>, _>>();
        self.last_look = Instant::now();
        Ok(!ready?.contains(&false))
    }

    fn is_ready(&mut self, inspected: &Inspected) -> Result<bool, ServerFailure> {
        let (mut container, cleanup) = (Container::of(inspected), self.cleanup);
        if !inspected.state.running && !inspected.has_exited() {
            return Ok(false);
        }
        let progress = self.seen.entry(container.id.clone()).or_insert(Progress { since: Instant::now(), restarts: 0 });
        let end =
            if inspected.has_exited() { Some(container.end_of(inspected, cleanup)) } else { container.end(cleanup) };
        let may_restart = self.restarting.contains(inspected.service()) && progress.restarts < MAX_RESTARTS;
        match end {
            Some(ContainerEnd::Completed) if inspected.service() != self.target => return Ok(true),
            Some(ContainerEnd::Completed) => return Err(container.failure("exited before it was ready", cleanup)),
            Some(ContainerEnd::Failed(failure)) if !may_restart => return Err(failure),
            Some(ContainerEnd::Failed(_)) => {
                if progress.since.elapsed() > PAUSE * (2 << progress.restarts) {
                    *progress = Progress { since: Instant::now(), restarts: progress.restarts + 1 };
                    Call::output(cleanup.engine_command().args(["restart", &container.id]))?;
                }
                return Ok(false);
            }
            None => {}
        }
        let check = &inspected.config.healthcheck;
        let Some(test) = health_command(&check.test) else {
            // A database sets up its new volume before it listens, and the target may respond in the meantime.
            let is_store = inspected.ports().iter().any(|port| DATA_STORE_PORTS.contains(port));
            let is_ready =
                !is_store || !self.dependencies.contains(inspected.service()) || container.listens() != Some(false);
            if !is_ready && progress.since.elapsed() > READY_TIMEOUT {
                let what = format!("listened on no port after {} s; give it a healthcheck", READY_TIMEOUT.as_secs());
                return Err(container.failure(&what, cleanup));
            }
            return Ok(is_ready);
        };
        if inspected.state.health.status == "healthy" {
            return Ok(true);
        }
        let limit = READY_TIMEOUT + Duration::from_nanos(check.start_period_nanos.saturating_add(check.interval_nanos));
        if progress.since.elapsed() > limit {
            return Err(container.failure(&format!("was not healthy after {} s", limit.as_secs()), cleanup));
        }
        // Podman runs health checks only under systemd. A try through `exec` uses up none of the check's retries.
        let id = container.id.as_str();
        if cleanup.engine == EngineKind::Podman
            && Call::output(cleanup.engine_command().args(["exec", id]).args(test)).is_ok()
        {
            return Ok(Call::output(cleanup.engine_command().args(["healthcheck", "run", id])).is_ok());
        }
        Ok(false)
    }
}

/// The services that have a restart policy.
fn restarting(project: &Project) -> BTreeSet<&str> {
    let restarts = |service: &Keys| {
        service.get("restart").and_then(Value::as_str).is_some_and(|policy| policy != "no")
            || service.get("deploy").and_then(|it| it.get("restart_policy")).is_some_and(|it| it["condition"] != "none")
    };
    project.services.iter().filter(|(_, service)| restarts(service)).map(|(name, _)| name.as_str()).collect()
}

/// None if the container has no health check.
fn health_command(test: &[String]) -> Option<Vec<String>> {
    match test.split_first().filter(|(_, command)| !command.is_empty())? {
        (kind, command) if kind == "CMD" => Some(command.to_vec()),
        (kind, line) if kind == "CMD-SHELL" => Some(vec!["/bin/sh".to_owned(), "-c".to_owned(), line.join(" ")]),
        _ => Some(test.to_vec()),
    }
}
