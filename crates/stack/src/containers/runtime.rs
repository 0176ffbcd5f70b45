//! A stack's tiers as running containers: one tier for each service.

use std::collections::BTreeMap;
use std::time::Duration;

use corewise_host::TierProcesses;
use corewise_model::cpus::CpuList;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;
use rustix::process::{Pid, test_kill_process};

use super::call::Call;
use super::cleanup::Cleanup;
use super::container::{Container, ContainerEnd};
use super::project::Project;
use crate::StatementRecorder;
use crate::runtime::TierRuntime;
use crate::statements::{ClientCommand, Database, TierClient};

pub struct ContainerRuntime {
    containers: Vec<Container>,
    /// The services whose containers have run to completion since the stack was ready.
    completed: Vec<String>,
    project: Project,
    target: String,
    cpus: CpuList,
    pausing: Pausing,
    cleanup: Cleanup,
}

#[derive(Clone, Copy, PartialEq)]
enum Pausing {
    BySignals,
    /// The engine is slower, but can pause processes that this user may not signal.
    ByEngine {
        is_paused: bool,
    },
}

impl ContainerRuntime {
    pub fn new(containers: Vec<Container>, project: Project, target: String, cpus: CpuList, cleanup: Cleanup) -> Self {
        containers.iter().for_each(|container| container.pin(&cpus));
        let is_allowed = |pid| test_kill_process(pid) != Err(rustix::io::Errno::PERM);
        let may_signal =
            |it: &Container| it.pid().is_some() && it.pids().into_iter().filter_map(Pid::from_raw).all(is_allowed);
        let pausing =
            if containers.iter().all(may_signal) { Pausing::BySignals } else { Pausing::ByEngine { is_paused: false } };
        Self { containers, completed: Vec::new(), project, target, cpus, pausing, cleanup }
    }

    fn by_service(&self) -> BTreeMap<&str, Vec<&Container>> {
        let mut services = BTreeMap::<_, Vec<_>>::new();
        self.containers.iter().for_each(|container| services.entry(&*container.service).or_default().push(container));
        services
    }

    fn pause_by_engine(&mut self, is_paused: bool) {
        if self.pausing == (Pausing::ByEngine { is_paused: !is_paused }) {
            let (mut command, ids) = (self.cleanup.engine_command(), self.containers.iter().map(|it| &it.id));
            // It fails for a container that has ended, which the next check for crashes reports.
            let _ = Call::output(command.arg(if is_paused { "pause" } else { "unpause" }).args(ids));
            self.pausing = Pausing::ByEngine { is_paused };
        }
    }
}

impl TierRuntime for ContainerRuntime {
    fn pids(&self) -> BTreeMap<&str, Vec<i32>> {
        let pids = |containers: Vec<&Container>| containers.into_iter().flat_map(Container::pids).collect();
        self.by_service().into_iter().map(|(service, containers)| (service, pids(containers))).collect()
    }

    fn tier_processes(&self) -> Vec<TierProcesses> {
        let of_tier = |(tier, containers): (&str, Vec<&Container>)| match containers
            .into_iter()
            .map(Container::pid_and_cgroup)
            .collect::<Option<Vec<_>>>()
        {
            Some(containers) => TierProcesses::containers(tier, containers),
            None => TierProcesses::unavailable(tier, "its container's processes are not visible from here"),
        };
        self.by_service().into_iter().map(of_tier).collect()
    }

    fn suspend(&mut self) {
        self.pause_by_engine(true);
        for container in self.containers.iter_mut().filter(|_| self.pausing == Pausing::BySignals) {
            let init = container.pid();
            container.suspension.suspend(|| Vec::from_iter(init));
        }
    }

    fn resume(&mut self) {
        self.pause_by_engine(false);
        self.containers.iter_mut().for_each(|container| container.suspension.resume());
    }

    fn suspension_cost(&self, tier: &str) -> Duration {
        self.containers.iter().filter(|container| container.service == tier).map(|it| it.suspension.cost).sum()
    }

    fn read_back(&self) -> Vec<Doubt> {
        let doubts = |it: &Container| Some(it.read_back(self.project.services.get(&it.service)?, &self.cpus));
        let completed = self.completed.iter().map(|service| Doubt::container_completed(service));
        self.containers.iter().filter_map(doubts).flatten().chain(completed).collect()
    }

    fn record_statements(&self) -> StatementRecorder {
        StatementRecorder::attach(self.containers.iter().map(|container| {
            let pids = container.pids();
            let client = Database::running_in(&pids).map(|database| {
                ClientCommand::in_container(database, self.cleanup.engine.to_string(), &container.id, &self.cpus)
            });
            TierClient { tier: &container.service, pids, client }
        }))
    }

    /// A service other than the target may run to completion, as a migration does.
    fn crashed(&mut self) -> Option<ServerFailure> {
        let mut crash = None;
        self.containers.retain_mut(|container| match crash.is_none().then(|| container.end(&self.cleanup)).flatten() {
            None => true,
            Some(ContainerEnd::Completed) if container.service != self.target => {
                self.completed.push(container.service.clone());
                false
            }
            Some(end) => {
                crash = Some(match end {
                    ContainerEnd::Completed => container.failure("exited", &self.cleanup),
                    ContainerEnd::Failed(failure) => failure,
                });
                true
            }
        });
        crash
    }
}

impl Drop for ContainerRuntime {
    fn drop(&mut self) {
        self.resume();
    }
}
