//! One running container, as this host's kernel sees it.

use std::fs;
use std::time::{Duration, Instant};

use corewise_host::{ContainerCgroup, process};
use corewise_model::cpus::CpuList;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;
use corewise_sys::affinity;
use procfs::net::TcpState;
use procfs::process::Process;

use super::call::Call;
use super::cleanup::Cleanup;
use super::inspect::{self, Inspected};
use super::limits::{Limit, bytes, memory_text};
use super::project::Keys;
use crate::readback;
use crate::suspension::Suspension;

/// How often the engine is asked about a container whose processes cannot be seen.
const INSPECT_INTERVAL: Duration = Duration::from_secs(5);
/// How long the engine may take to notice that a container has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Container {
    pub id: String,
    pub service: String,
    /// Its first process. None if it runs in another kernel or PID namespace, as under Docker Desktop.
    init: Option<(Process, ContainerCgroup)>,
    pub suspension: Suspension,
    last_inspected: Instant,
}

/// How a container has ended.
pub enum ContainerEnd {
    Completed,
    Failed(ServerFailure),
}

impl Container {
    pub fn of(inspected: &Inspected) -> Self {
        let (pid, id) = (inspected.state.pid, inspected.id.clone());
        // The same number may belong to another process here. A container's id is in its cgroup or its mounts.
        let names_it = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).is_ok_and(|text| text.contains(&id));
        let init =
            Process::new(pid).ok().filter(|_| !id.is_empty() && ["cgroup", "mountinfo"].into_iter().any(names_it));
        let (init, service) =
            (init.map(|init| (init, ContainerCgroup::find(pid, &id))), inspected.service().to_owned());
        Self { id, service, init, suspension: Suspension::default(), last_inspected: Instant::now() }
    }

    pub fn pid(&self) -> Option<i32> {
        self.init.as_ref().map(|(init, _)| init.pid)
    }

    pub fn pid_and_cgroup(&self) -> Option<(i32, ContainerCgroup)> {
        self.init.as_ref().map(|(init, cgroup)| (init.pid, cgroup.clone()))
    }

    /// Its processes, each after its parent. Those of `exec` and of health checks are not among them.
    pub fn pids(&self) -> Vec<i32> {
        process::tree(self.pid().as_slice())
    }

    /// Whether other containers can connect to any TCP port of it. None if that cannot be seen.
    pub fn listens(&self) -> Option<bool> {
        let (init, _) = self.init.as_ref()?;
        let mut sockets = init.tcp().ok()?.into_iter().chain(init.tcp6().unwrap_or_default());
        Some(sockets.any(|it| it.state == TcpState::Listen && !it.local_address.ip().to_canonical().is_loopback()))
    }

    /// Pins its threads, if the engine has not. Threads that start later inherit that.
    pub fn pin(&self, cpus: &CpuList) {
        if process::cpus(&self.pids()).without(cpus).is_empty() {
            return;
        }
        // A failure shows when the affinity is read back.
        self.pids().into_iter().flat_map(process::threads).for_each(|thread| _ = affinity::pin_thread(thread, cpus));
    }

    /// A doubt for each limit that the kernel does not have as the service gives it.
    pub fn read_back(&self, service: &Keys, cpus: &CpuList) -> Vec<Doubt> {
        let Some((_, cgroup)) = self.init.as_ref().filter(|(init, _)| init.is_alive()) else { return Vec::new() };
        let setting = |name: &str| format!("The {} tier's {name}", self.service);
        let (found, none) = (process::cpus(&self.pids()), || "none".to_owned());
        let affinity = readback::compare(&setting("CPU list"), cpus, &found).filter(|_| !found.is_empty());
        let quota = Limit::Cpus.of(service).and_then(|wanted| {
            let found = cgroup.cpus().map_or_else(none, |cpus| ((cpus * 1e3).round() / 1e3).to_string());
            readback::compare(&setting("CPU limit"), &wanted, &found)
        });
        let memory = Limit::Memory.of(service).as_deref().and_then(bytes).and_then(|wanted| {
            // The kernel rounds it down to whole pages.
            let found =
                cgroup.memory().map(|found| if found.abs_diff(wanted) < procfs::page_size() { wanted } else { found });
            readback::compare(&setting("memory limit"), &memory_text(wanted), &found.map_or_else(none, memory_text))
        });
        [affinity, quota, memory].into_iter().flatten().collect()
    }

    /// How it has ended, if it has. A worker that the kernel kills for memory counts, although its master replaces it.
    pub fn end(&mut self, cleanup: &Cleanup) -> Option<ContainerEnd> {
        match &self.init {
            Some((_, cgroup)) if cgroup.oom_kills() > Some(0) => {
                return Some(ContainerEnd::Failed(self.out_of_memory(cleanup)));
            }
            Some((init, _)) if init.is_alive() => return None,
            None if self.last_inspected.elapsed() < INSPECT_INTERVAL => return None,
            _ => self.last_inspected = Instant::now(),
        }
        loop {
            match inspect::one(cleanup, "container", &self.id) {
                Some(inspected) if inspected.has_exited() => return Some(self.end_of(&inspected, cleanup)),
                Some(_) if self.init.is_none() => return None,
                Some(_) if self.last_inspected.elapsed() < EXIT_TIMEOUT => {}
                _ => return Some(ContainerEnd::Failed(self.failure("has gone", cleanup))),
            }
        }
    }

    /// How it ended, given what the engine says of it since.
    pub fn end_of(&self, inspected: &Inspected, cleanup: &Cleanup) -> ContainerEnd {
        match inspected.state.exit_code {
            _ if inspected.state.oom_killed => ContainerEnd::Failed(self.out_of_memory(cleanup)),
            0 => ContainerEnd::Completed,
            code => ContainerEnd::Failed(self.failure(&format!("exited with status {code}"), cleanup)),
        }
    }

    fn out_of_memory(&self, cleanup: &Cleanup) -> ServerFailure {
        let key = Limit::Memory.key(&self.service);
        self.failure(&format!("ran out of memory, and the kernel killed a process in it (see --set {key})"), cleanup)
    }

    /// A failure that says `what` happened to it, with the end of its log.
    pub fn failure(&self, what: &str, cleanup: &Cleanup) -> ServerFailure {
        let output = Call::tail(cleanup.engine_command().args(["logs", "--tail", "30", &self.id]));
        ServerFailure { message: format!("the {} container {what}", self.service), output }
    }
}
