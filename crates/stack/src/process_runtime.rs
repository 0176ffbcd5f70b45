//! A stack's tiers as processes of this host, which are started in order, pinned and monitored.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_host::{TierProcesses, process};
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;

use crate::launch::Launch;
use crate::pinning::WorkerPinning;
use crate::program::Program;
use crate::runtime::TierRuntime;
use crate::scratch::Folders;
use crate::server_process::ServerProcess;
use crate::statements::{ClientCommand, TierClient};
use crate::{DocumentRoots, StatementRecorder, readback};

const VERSION_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ProcessRuntime {
    /// The version of each program, by name.
    pub programs: BTreeMap<String, String>,
    /// Whether one of the started processes listens on each address. It is not so for `docker run`.
    pub owns_listener: bool,
    processes: Vec<ServerProcess>,
    pinning: WorkerPinning,
    /// Declared after the processes, so that the data folders and site copies are removed after those have stopped.
    _folders: (Vec<Folders>, DocumentRoots),
}

fn version(launch: &Launch, cancelled: &AtomicBool) -> Option<(String, String)> {
    let output = Program::run(launch.version.as_ref()?, &launch.place, VERSION_TIMEOUT, cancelled).ok()?;
    Some((launch.run.name(), output.lines().next()?.to_owned()))
}

impl ProcessRuntime {
    /// Returns when all are ready. `addresses` are those on which they should listen for clients.
    pub fn start(
        launches: Vec<Launch>,
        folders: (Vec<Folders>, DocumentRoots),
        addresses: &[SocketAddr],
        cancelled: &AtomicBool,
    ) -> Result<Self, ServerFailure> {
        let (programs, owns_listener, processes, pinning) = Default::default();
        let mut runtime = Self { programs, owns_listener, processes, pinning, _folders: folders };
        runtime.launch(launches, cancelled)?;
        let pids: Vec<i32> = runtime.pids().into_values().flatten().collect();
        runtime.owns_listener = addresses.iter().all(|address| readback::listens(&pids, address.port()));
        runtime.pinning = WorkerPinning::new(&runtime.processes);
        Ok(runtime)
    }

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

    fn by_tier(&self, ids: impl Fn(&Program) -> Vec<i32>) -> BTreeMap<&str, Vec<i32>> {
        let mut tiers = BTreeMap::<_, Vec<_>>::new();
        for process in &self.processes {
            tiers.entry(process.launch.tier.as_str()).or_default().extend(ids(&process.program));
        }
        tiers
    }
}

impl TierRuntime for ProcessRuntime {
    fn pids(&self) -> BTreeMap<&str, Vec<i32>> {
        self.by_tier(Program::pids)
    }

    /// If the listener is not among the started processes, their CPU time is not the server's, and the tiers are marked
    /// unavailable.
    fn tier_processes(&self) -> Vec<TierProcesses> {
        let of_tier = |(tier, supervisors): (&str, Vec<i32>)| match self.owns_listener {
            true => TierProcesses::supervised_by(tier, &supervisors),
            false => {
                TierProcesses::unavailable(tier, "the process that listens is not among those that corewise started")
            }
        };
        self.by_tier(|program| vec![program.supervisor()]).into_iter().map(of_tier).collect()
    }

    fn suspend(&mut self) {
        for ServerProcess { program, suspension, .. } in self.processes.iter_mut().rev() {
            let supervisor = program.supervisor();
            suspension.suspend(|| process::children_of_thread(supervisor, supervisor));
        }
    }

    fn resume(&mut self) {
        self.processes.iter_mut().for_each(|process| process.suspension.resume());
    }

    fn suspension_cost(&self, tier: &str) -> Duration {
        self.processes.iter().filter(|process| process.launch.tier == tier).map(|process| process.suspension.cost).sum()
    }

    fn read_back(&self) -> Vec<Doubt> {
        self.processes.iter().flat_map(ServerProcess::read_back).chain(self.pinning.read_back()).collect()
    }

    fn no_effect_doubt(&self) -> Option<Doubt> {
        self.pinning.no_effect_doubt()
    }

    fn record_statements(&self) -> StatementRecorder {
        StatementRecorder::attach(self.processes.iter().map(|ServerProcess { launch, program, .. }| TierClient {
            tier: &launch.tier,
            pids: program.pids(),
            client: ClientCommand::new(&launch.sql_client, &launch.run.env, &launch.place.cpus),
        }))
    }

    /// This also pins new workers.
    fn crashed(&mut self) -> Option<ServerFailure> {
        self.pinning.pin_new_workers();
        self.processes.iter_mut().find_map(|process| process.crashed(self.owns_listener))
    }
}

impl Drop for ProcessRuntime {
    fn drop(&mut self) {
        self.resume();
        // Last started, first stopped, so that no tier outlives one that it calls.
        while self.processes.pop().is_some() {}
    }
}
