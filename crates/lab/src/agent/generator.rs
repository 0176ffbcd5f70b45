//! The agent's role as a load generator.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_host::CpuTimes;
use corewise_load::{Dispatch, Generator, GeneratorJob, LoopAssignment, TargetEndpoint, Tls, Turn, run_shared_setup};
use corewise_model::cpus::CpuList;
use corewise_model::deployment::Deployment;
use corewise_model::measurement::Measurement;
use corewise_model::results::CommandError;
use corewise_model::timeline::LiveReading;
use corewise_model::trial::TrialSpec;
use corewise_workload::sequences::{SequencePositions, Sequences};
use corewise_workload::setup::store::SetupStore;

use super::channel::{ControlChannel, Stopped};
use super::scratch::Scratch;
use super::setup::SetupSchedule;
use crate::protocol::{LoadTarget, Slot, Update, internal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How often it reports to the controller during a turn. Each time takes a little from the event loops' CPUs.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct GeneratorRole<'a> {
    scratch: &'a Scratch,
    /// Local copies of recordings, by their paths on the controller.
    copies: BTreeMap<PathBuf, Result<(PathBuf, File), CommandError>>,
    targets: BTreeMap<Slot, Target>,
    /// The set-ups of external servers that are not targets at present, but may be again.
    kept_setups: Vec<(Deployment, Arc<SetupStore>, SetupSchedule)>,
    /// The sequence positions after its last trial. After an aborted trial, the controller's may be behind these.
    reached: SequencePositions,
}

/// One deployment, as its generator sees it.
struct Target {
    job: Arc<GeneratorJob>,
    replicas: Vec<Vec<SocketAddr>>,
    /// The lowest mean latency of any trial so far.
    min_latency: Option<Duration>,
    /// The users and connections that the next trial with a flow continues.
    kept: Option<Clients>,
    trial: Option<RunningTrial>,
    setup: SetupSchedule,
    /// See [`LoadTarget::external`].
    external: Option<Deployment>,
}

/// Event loops, and the sequences that they take values from.
struct Clients {
    generator: Generator,
    sequences: Arc<Sequences>,
}

struct RunningTrial {
    clients: Clients,
    /// Whether its clients are kept for the next trial.
    is_continued: bool,
    cpus: CpuList,
    before: CpuTimes,
    /// Present if this is the generator that runs the shared set-up: the trial, and the CPU for that.
    runs_setup: Option<(TrialSpec, usize)>,
}

impl Target {
    /// Sends the controller what the trial has to report, and keeps the shared set-up fresh.
    fn review(&mut self, slot: Slot, trial: &RunningTrial, channel: &ControlChannel) -> Result<(), CommandError> {
        let Clients { generator, sequences } = &trial.clients;
        report_ticks(generator, channel);
        let run = trial
            .runs_setup
            .as_ref()
            .map(|(spec, cpu)| || run_shared_setup(self.job.clone(), sequences.clone(), spec, *cpu));
        self.setup.review(&self.job, slot, run, channel).map_err(internal)
    }
}

impl<'a> GeneratorRole<'a> {
    pub fn new(scratch: &'a Scratch) -> Self {
        let (copies, targets, kept_setups, reached) = Default::default();
        Self { scratch, copies, targets, kept_setups, reached }
    }

    /// Appends a Base64 chunk to the copy of a file. A failure is reported when the file is needed.
    pub fn receive(&mut self, path: String, bytes: &str) {
        let failed = |error: &dyn std::fmt::Display| internal(format!("cannot keep a copy of the recording: {error}"));
        let name = format!("copy-{}", self.copies.len());
        let copy = self.copies.entry(path.into()).or_insert_with(|| {
            let path = self.scratch.path()?.join(name);
            File::create(&path).map(|file| (path, file)).map_err(|error| failed(&error))
        });
        if let Ok((_, file)) = copy {
            let bytes = BASE64_STANDARD.decode(bytes).map_err(|error| failed(&error));
            if let Err(error) = bytes.and_then(|bytes| file.write_all(&bytes).map_err(|error| failed(&error))) {
                *copy = Err(error);
            }
        }
    }

    pub fn set_target(&mut self, slot: Slot, mut load_target: LoadTarget) -> Result<(), CommandError> {
        for path in load_target.workload.files() {
            if let Some(copy) = self.copies.get(path) {
                path.clone_from(&copy.as_ref().map_err(Clone::clone)?.0);
            }
        }
        let addresses: Vec<_> = load_target.replicas.iter().flat_map(|addresses| reachable(addresses)).collect();
        if addresses.is_empty() {
            return Err(internal("the target has no address"));
        }
        // With one name that has several addresses, a client stays with the address that it first connected to.
        let usual = if load_target.replicas.len() == 1 { Dispatch::Fixed } else { Dispatch::default() };
        let dispatch = load_target.options.dispatch.unwrap_or(usual);
        let tls = load_target.tls_name.as_ref().map(|name| Tls::new(name, &load_target.options)).transpose()?;
        let LoadTarget { replicas, sources, authority, options, workload, external, .. } = load_target;
        let target = TargetEndpoint { addresses, sources, authority, tls, dispatch };
        let earlier =
            self.kept_setups.extract_if(.., |(deployment, ..)| Some(&*deployment) == external.as_ref()).next();
        let (setups, setup) = earlier.map(|(_, setups, schedule)| (setups, schedule.resumed())).unwrap_or_default();
        let (min_latency, kept, trial) = Default::default();
        let job =
            Arc::new(GeneratorJob { target, workload, options, setups, host: corewise_host::name() }.with_schema()?);
        self.targets.insert(slot, Target { job, replicas, min_latency, kept, trial, setup, external });
        Ok(())
    }

    pub fn retain(&mut self, slots: &BTreeSet<Slot>) {
        for (_, Target { job, setup, external, .. }) in self.targets.extract_if(.., |slot, _| !slots.contains(slot)) {
            self.kept_setups.extend(external.map(|deployment| (deployment, job.setups.clone(), setup)));
        }
    }

    /// Gets the event loops ready for a trial's first turn.
    pub fn prepare(
        &mut self,
        slot: Slot,
        spec: &TrialSpec,
        loops: &[LoopAssignment],
        from: &SequencePositions,
        channel: &ControlChannel,
    ) -> Result<(), CommandError> {
        let target = self.targets.get_mut(&slot).ok_or_else(|| internal("it has no target"))?;
        self.reached.advance_to(from);
        target.trial = None;
        let is_continued = spec.flow.is_some() && !spec.ends_when_sent() && spec.segment.is_none();
        let clients = match target.kept.take_if(|_| is_continued).filter(|kept| kept.generator.has_loops(loops)) {
            Some(kept) => kept,
            None => {
                // Idle connections may hold all of a server's workers, and so keep other clients out.
                target.kept.iter().try_for_each(|kept| kept.generator.disconnect()).map_err(internal)?;
                let sequences = Arc::new(Sequences::new(self.reached.clone(), loops.iter().map(|it| it.share)));
                let generator = Generator::new(target.job.clone(), sequences.clone(), spec, loops, channel.waker());
                Clients { generator: generator.map_err(internal)?, sequences }
            }
        };
        let cpus: CpuList = loops.iter().map(|event_loop| event_loop.cpu).collect();
        let runs_setup = loops.iter().find(|it| it.share.index == 0).map(|it| (spec.clone(), it.cpu));
        let trial = RunningTrial { clients, is_continued, before: CpuTimes::sample(&cpus), cpus, runs_setup };
        // The load's idle connections could keep the set-up from a server's workers, so it goes first.
        target.setup.measured = Measurement::default();
        target.review(slot, &trial, channel)?;
        trial.clients.generator.begin(spec, loops, target.min_latency.unwrap_or_default()).map_err(internal)?;
        target.trial = Some(trial);
        Ok(())
    }

    /// Runs one turn, and returns whether a request timed out. If it is stopped, the trial and its clients are dropped.
    pub fn send(
        &mut self,
        slot: Slot,
        turn: Turn,
        start: Option<Instant>,
        from: &SequencePositions,
        channel: &ControlChannel,
    ) -> Result<bool, CommandError> {
        let target = self.targets.get_mut(&slot).ok_or_else(|| internal("it has no target"))?;
        let mut trial = target.trial.take().ok_or_else(|| internal("it has no trial"))?;
        target.setup.receive(&target.job, slot, channel);
        // Without what the shared set-up gives, there is nothing to send.
        if !target.job.workload.setup.is_empty() && target.job.setups.version().runs == 0 {
            target.trial = Some(trial);
            return Ok(false);
        }
        let sequences = trial.clients.sequences.clone();
        self.reached.advance_to(from);
        sequences.skip_to(&self.reached);
        trial.clients.generator.start_turn(turn, start);
        let ending = loop {
            match channel.pause(POLL_INTERVAL) {
                Ok(()) => {}
                Err(Stopped { wants_result: true, .. }) => trial.clients.generator.end_early(),
                Err(_) => break Ok(None),
            }
            target.review(slot, &trial, channel)?;
            match trial.clients.generator.poll_turn() {
                Ok(None) => report(&mut self.reached, &sequences, channel),
                ending => break ending,
            }
        };
        target.trial = Some(trial).filter(|_| matches!(ending, Ok(Some(_))));
        report(&mut self.reached, &sequences, channel);
        Ok(ending.map_err(internal)?.unwrap_or_default())
    }

    pub fn finish(&mut self, slot: Slot, channel: &ControlChannel) -> Result<Measurement, CommandError> {
        let target = self.targets.get_mut(&slot).ok_or_else(|| internal("it has no target"))?;
        let RunningTrial { clients, is_continued, cpus, before, .. } =
            target.trial.take().ok_or_else(|| internal("it has no trial"))?;
        let mut measurement = std::mem::take(&mut target.setup.measured);
        measurement.merge(clients.generator.finish().map_err(internal)?);
        report_ticks(&clients.generator, channel);
        if is_continued {
            target.kept = Some(clients);
        }
        target.min_latency = target.min_latency.into_iter().chain(measurement.observed(None).ok.mean()).min();
        measurement.addresses = by_address(measurement.addresses, &target.replicas);
        Ok(Measurement { hosts: vec![CpuTimes::sample(&cpus).since(&before)], ..measurement })
    }
}

fn report_ticks(generator: &Generator, channel: &ControlChannel) {
    generator.ticks().for_each(|tick| channel.update(Update::Reading(LiveReading::Tick(tick))));
}

/// Moves `reached` on to what has been taken from the `sequences`, and tells the controller.
fn report(reached: &mut SequencePositions, sequences: &Sequences, channel: &ControlChannel) {
    if reached.advance_to(&sequences.reached()) {
        channel.reached(reached.clone());
    }
}

/// The addresses of a name that accept connections: `localhost` has two, and many servers listen on only one. If none
/// accepts, it returns the first, so that the requests report the error.
fn reachable(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let accepts =
        |address: &&SocketAddr| addresses.len() > 1 && TcpStream::connect_timeout(address, CONNECT_TIMEOUT).is_ok();
    let accepting: Vec<_> = addresses.iter().filter(accepts).copied().collect();
    if accepting.is_empty() { addresses.iter().take(1).copied().collect() } else { accepting }
}

/// The request count of every address, including unused ones. Empty if no name has more than one address.
fn by_address(sent: BTreeMap<String, u64>, replicas: &[Vec<SocketAddr>]) -> BTreeMap<String, u64> {
    let all = replicas.iter().flatten().map(|address| (address.to_string(), 0)).chain(sent);
    if replicas.iter().any(|addresses| addresses.len() > 1) { all.collect() } else { BTreeMap::new() }
}
