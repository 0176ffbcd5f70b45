//! Starts a stack's processes in order, monitors them, and stops them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_host::TierProcesses;
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;

use crate::launch::Launch;
use crate::part::StackPart;
use crate::pinning::WorkerPinning;
use crate::ports::Ports;
use crate::program::Program;
use crate::ready::Endpoint;
use crate::render::Pinner;
use crate::scratch::Folders;
use crate::server_process::ServerProcess;
use crate::{DocumentRoots, HeldListeners, ResolvedStack, StatementRecorder, certificate, profiling_options, readback};

const VERSION_TIMEOUT: Duration = Duration::from_secs(5);

/// A started stack that is ready. Dropping it stops all its processes, and waits until they have exited.
pub struct RunningStack {
    /// Where the first replica listens.
    pub address: SocketAddr,
    /// What a client must trust, as PEM, if the stack serves TLS.
    pub certificate: Option<String>,
    /// The text of each config, by file name.
    pub configs: BTreeMap<String, String>,
    /// The version of each program, by name.
    pub programs: BTreeMap<String, String>,
    /// Whether one of the started processes listens on each address. It is not so for `docker run`.
    pub owns_listener: bool,
    /// The settings that did not read back correctly at the start.
    pub doubts: Vec<Doubt>,
    addresses: Vec<SocketAddr>,
    processes: Vec<ServerProcess>,
    pinning: WorkerPinning,
    /// Declared after the processes, so that the data folders and site copies are removed after those have stopped.
    _folders: (Vec<Folders>, DocumentRoots),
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
        profiling_options::add(&mut rendered.launches, top).map_err(unusable)?;
    }
    let unmoved = Vec::from_iter(sites.doubt.clone());
    let mut running = RunningStack {
        address,
        certificate: resolved.serves_tls().then(|| certificate::generate(scratch)).transpose().map_err(unusable)?,
        configs: rendered.configs,
        programs: BTreeMap::new(),
        owns_listener: false,
        doubts: Vec::new(),
        addresses: rendered.addresses,
        processes: Vec::new(),
        pinning: WorkerPinning::default(),
        _folders: (folders, sites),
    };
    running.launch(rendered.launches, cancelled)?;
    let pids: Vec<i32> = running.pids().into_values().flatten().collect();
    let listens = |address: &SocketAddr| readback::listens(&pids, address.port());
    running.owns_listener = resolved.assignment.is_back_end || running.addresses.iter().all(listens);
    running.pinning = WorkerPinning::new(&running.processes);
    running.crashed().map_or(Ok(()), Err)?;
    running.doubts = running.read_back(unmoved);
    Ok(running)
}

fn version(launch: &Launch, cancelled: &AtomicBool) -> Option<(String, String)> {
    let output = Program::run(launch.version.as_ref()?, &launch.place, VERSION_TIMEOUT, cancelled).ok()?;
    Some((launch.run.name(), output.lines().next()?.to_owned()))
}

impl RunningStack {
    /// The replicas start each process of the profile in parallel, so that many take little longer than one.
    fn launch(&mut self, launches: Vec<Launch>, cancelled: &AtomicBool) -> Result<(), ServerFailure> {
        let (mut launches, mut ready) = (launches.into_iter().peekable(), 0);
        while let Some(launch) = launches.next() {
            let is_last_of_step = launches.peek().is_none_or(|next| next.place.start_order != launch.place.start_order);
            if !self.programs.contains_key(&launch.run.name()) {
                self.programs.extend(version(&launch, cancelled));
            }
            if launch.once {
                Program::run(&launch.run, &launch.place, launch.ready.timeout, cancelled)?;
            } else {
                self.processes.push(ServerProcess::start(launch)?);
            }
            if is_last_of_step {
                self.processes[ready..].iter_mut().try_for_each(|process| process.await_start(cancelled))?;
                ready = self.processes.len();
            }
        }
        Ok(())
    }

    /// Where each replica listens.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses.clone()
    }

    /// Whether a process of each listens at the same address or socket, so that one may be answering for the other.
    pub fn collides_with(&self, other: &Self) -> bool {
        let is_taken =
            |endpoint: &Endpoint| other.processes.iter().any(|process| process.launch.ready.endpoint == *endpoint);
        self.processes.iter().map(|process| &process.launch.ready.endpoint).any(is_taken)
    }

    /// Stops its processes from running until [`resume`](Self::resume). A server that they only launched keeps running.
    pub fn suspend(&mut self) {
        if self.owns_listener {
            self.processes
                .iter_mut()
                .rev()
                .for_each(|process| process.suspension.suspend(process.program.supervisor()));
        }
    }

    pub fn resume(&mut self) {
        self.processes.iter_mut().for_each(|process| process.suspension.resume());
    }

    /// The CPU time that being suspended and resumed has cost a tier so far. It grows with the number of workers.
    pub fn suspension_cost(&self, tier: &str) -> Duration {
        self.processes.iter().filter(|process| process.launch.tier == tier).map(|process| process.suspension.cost).sum()
    }

    /// The settings that did not read back correctly, at the start or now.
    pub fn doubts_so_far(&self) -> Vec<Doubt> {
        self.read_back(self.doubts.iter().cloned().chain(self.pinning.no_effect_doubt()).collect())
    }

    /// Adds the doubts that are not yet in the list.
    fn read_back(&self, mut doubts: Vec<Doubt>) -> Vec<Doubt> {
        for doubt in self.processes.iter().flat_map(ServerProcess::read_back).chain(self.pinning.read_back()) {
            if !doubts.contains(&doubt) {
                doubts.push(doubt);
            }
        }
        doubts
    }

    /// The processes of each tier, as they are now.
    pub fn pids(&self) -> BTreeMap<&str, Vec<i32>> {
        self.by_tier(Program::pids)
    }

    /// The processes of each tier, for CPU accounting. If the listener is not among the started processes, their CPU
    /// time is not the server's, and the tiers are marked unavailable.
    pub fn tier_processes(&self) -> Vec<TierProcesses> {
        let of_tier = |(tier, supervisors): (&str, Vec<i32>)| match self.owns_listener {
            true => TierProcesses::supervised_by(tier, &supervisors),
            false => {
                TierProcesses::unavailable(tier, "the process that listens is not among those that corewise started")
            }
        };
        self.by_tier(|program| vec![program.supervisor()]).into_iter().map(of_tier).collect()
    }

    /// Has its databases collect statement statistics. This may be slow, so call it before the load begins.
    pub fn record_statements(&self) -> StatementRecorder {
        StatementRecorder::attach(&self.processes)
    }

    fn by_tier(&self, ids: impl Fn(&Program) -> Vec<i32>) -> BTreeMap<&str, Vec<i32>> {
        let mut tiers = BTreeMap::<_, Vec<_>>::new();
        for process in &self.processes {
            tiers.entry(process.launch.tier.as_str()).or_default().extend(ids(&process.program));
        }
        tiers
    }

    /// A process that has exited unexpectedly, with its last output. The stack should then be restarted. This also pins
    /// new workers, so call it several times a second.
    pub fn crashed(&mut self) -> Option<ServerFailure> {
        self.pinning.pin_new_workers();
        self.processes.iter_mut().find_map(|process| process.crashed(self.owns_listener))
    }
}

impl Drop for RunningStack {
    fn drop(&mut self) {
        self.resume();
        // Last started, first stopped, so that no tier outlives one that it calls.
        while self.processes.pop().is_some() {}
    }
}
