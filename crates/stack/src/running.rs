//! A started stack, whichever runtime its tiers have.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_host::TierProcesses;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;

use crate::containers::{self, ContainerDeployment, StartedContainers};
use crate::part::{LOOPBACK, StackPart};
use crate::ports::Ports;
use crate::process_runtime::ProcessRuntime;
use crate::ready::Endpoint;
use crate::render::Pinner;
use crate::runtime::TierRuntime;
use crate::scratch::Folders;
use crate::{DocumentRoots, HeldListeners, ResolvedStack, StatementRecorder, certificate, profiling_options};

/// A started stack that is ready. Dropping it stops all its tiers, and waits until they are gone.
pub struct RunningStack {
    /// Where the first replica listens.
    pub address: SocketAddr,
    /// The Host header of requests, if it is not that address.
    pub authority: Option<String>,
    /// What a client must trust, as PEM, if the stack serves TLS.
    pub certificate: Option<String>,
    /// The text of each config, by file name.
    pub configs: BTreeMap<String, String>,
    /// The version of each program, by name.
    pub programs: BTreeMap<String, String>,
    /// The id of each container image, by name.
    pub images: BTreeMap<String, String>,
    /// Whether the started tiers are what listens on each address. It is not so for a command such as `docker run`.
    pub owns_listener: bool,
    /// The settings that did not read back correctly at the start.
    pub doubts: Vec<Doubt>,
    addresses: Vec<SocketAddr>,
    /// Where any of its tiers listens.
    endpoints: Vec<Endpoint>,
    runtime: Box<dyn TierRuntime>,
}

/// Starts each replica on a free port. `site` is the document root, and is only read. `scratch` is created if needed;
/// the caller removes it afterwards.
pub fn start(
    resolved: &ResolvedStack,
    scratch: &Path,
    site: &Path,
    cancelled: &AtomicBool,
) -> Result<RunningStack, ServerFailure> {
    start_with(resolved, scratch, DocumentRoots::shared(site), HeldListeners::default(), cancelled)
}

/// Like [`start`], with a site that was laid out for the plan, and with ports that were reserved for other hosts.
pub fn start_with(
    resolved: &ResolvedStack,
    scratch: &Path,
    sites: DocumentRoots,
    HeldListeners(held): HeldListeners,
    cancelled: &AtomicBool,
) -> Result<RunningStack, ServerFailure> {
    if let Some(deployment) = &resolved.containers {
        return RunningStack::of_containers(resolved, deployment, scratch, cancelled);
    }
    let unusable = |error| ServerFailure::new(format!("cannot write to {}: {error}", scratch.display()));
    let prepare = |StackPart { role, .. }: &StackPart| {
        Folders::prepare(&role.folder(scratch), sites.of(role.index()), resolved.folders())
    };
    let folders = resolved.parts.iter().map(prepare).collect::<Result<Vec<_>, _>>()?;
    let mut rendered =
        resolved.render(&folders, &mut Ports::Free(held), Pinner::Corewise).map_err(ServerFailure::new)?;
    let (Some(top), Some(&address)) = (folders.first(), rendered.addresses.first()) else {
        return Err(ServerFailure::new("the stack has no replica"));
    };
    let mut files = rendered.configs.iter().chain(&rendered.files);
    files.try_for_each(|(name, text)| top.write(name, text)).map_err(unusable)?;
    if resolved.has_profiling_options {
        profiling_options::add(&mut rendered.launches, &top.scratch).map_err(unusable)?;
    }
    let doubts = Vec::from_iter(sites.doubt.clone());
    let certificate = resolved.serves_tls().then(|| certificate::generate(scratch)).transpose().map_err(unusable)?;
    let serving = rendered.launches.iter().filter(|launch| !launch.once);
    let endpoints = serving.map(|launch| launch.ready.endpoint.clone()).collect();
    let for_clients = if resolved.assignment.is_back_end { &[][..] } else { &rendered.addresses };
    let runtime = ProcessRuntime::start(rendered.launches, (folders, sites), for_clients, cancelled)?;
    let running = RunningStack {
        address,
        authority: None,
        certificate,
        configs: rendered.configs,
        programs: runtime.programs.clone(),
        images: BTreeMap::new(),
        owns_listener: runtime.owns_listener,
        doubts,
        addresses: rendered.addresses,
        endpoints,
        runtime: Box::new(runtime),
    };
    running.checked()
}

impl RunningStack {
    fn of_containers(
        resolved: &ResolvedStack,
        deployment: &ContainerDeployment,
        scratch: &Path,
        cancelled: &AtomicBool,
    ) -> Result<Self, ServerFailure> {
        let place = containers::Placement {
            cpus: resolved.plan.server.clone(),
            ip: resolved.parts.first().map_or(LOOPBACK, StackPart::ip),
            has_profiling_options: resolved.has_profiling_options,
        };
        let StartedContainers { runtime, addresses, authority, programs, images, doubts } =
            containers::start(deployment, &place, scratch, cancelled)?;
        let running = Self {
            address: *addresses.first().ok_or_else(|| ServerFailure::new("the stack has no replica"))?,
            authority: Some(authority),
            certificate: None,
            // A resolved compose file holds the values of its variables, which are often secret.
            configs: BTreeMap::new(),
            programs,
            images,
            owns_listener: true,
            doubts,
            endpoints: addresses.iter().copied().map(Endpoint::Address).collect(),
            addresses,
            runtime: Box::new(runtime),
        };
        running.checked()
    }

    fn checked(mut self) -> Result<Self, ServerFailure> {
        self.crashed().map_or(Ok(()), Err)?;
        self.doubts = self.read_back(self.doubts.clone());
        Ok(self)
    }

    /// Where each replica listens.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses.clone()
    }

    /// Whether a tier of each listens at the same address or socket, so that one may be answering for the other.
    pub fn collides_with(&self, other: &Self) -> bool {
        self.endpoints.iter().any(|endpoint| other.endpoints.contains(endpoint))
    }

    /// Stops its tiers from running until [`resume`](Self::resume). A server that they only launched keeps running.
    pub fn suspend(&mut self) {
        if self.owns_listener {
            self.runtime.suspend();
        }
    }

    pub fn resume(&mut self) {
        self.runtime.resume();
    }

    /// The CPU time that being suspended and resumed has cost a tier so far. It grows with the number of workers.
    pub fn suspension_cost(&self, tier: &str) -> Duration {
        self.runtime.suspension_cost(tier)
    }

    /// The settings that did not read back correctly, at the start or now.
    pub fn doubts_so_far(&self) -> Vec<Doubt> {
        self.read_back(self.doubts.iter().cloned().chain(self.runtime.no_effect_doubt()).collect())
    }

    /// Adds the doubts that are not yet in the list.
    fn read_back(&self, mut doubts: Vec<Doubt>) -> Vec<Doubt> {
        for doubt in self.runtime.read_back() {
            if !doubts.contains(&doubt) {
                doubts.push(doubt);
            }
        }
        doubts
    }

    /// The processes of each tier, as they are now.
    pub fn pids(&self) -> BTreeMap<&str, Vec<i32>> {
        self.runtime.pids()
    }

    /// The processes of each tier, for CPU accounting.
    pub fn tier_processes(&self) -> Vec<TierProcesses> {
        self.runtime.tier_processes()
    }

    /// Has its databases collect statement statistics. This may be slow, so call it before the load begins.
    pub fn record_statements(&self) -> StatementRecorder {
        self.runtime.record_statements()
    }

    /// A tier that has ended unexpectedly, with its last output. The stack should then be restarted. This also pins
    /// new workers, so call it several times a second.
    pub fn crashed(&mut self) -> Option<ServerFailure> {
        self.runtime.crashed()
    }
}
