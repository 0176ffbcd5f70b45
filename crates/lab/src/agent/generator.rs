//! The agent's role as a load generator.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_host::CpuTimes;
use corewise_load::{Dispatch, Generator, GeneratorJob, LoopAssignment, TargetEndpoint, Tls};
use corewise_model::cpus::CpuList;
use corewise_model::measurement::Measurement;
use corewise_model::results::CommandError;
use corewise_model::trial::TrialSpec;
use corewise_model::units::Span;
use corewise_workload::sequences::{SequencePositions, Sequences};

use super::channel::{ControlChannel, Stopped};
use super::scratch::Scratch;
use crate::protocol::{LoadTarget, internal};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How often the event loops are polled. Each poll takes a little time from their CPUs.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The poll interval near a trial's end, so that the end is noticed promptly.
const FINAL_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct GeneratorRole<'a> {
    scratch: &'a Scratch,
    /// Local copies of recordings, by their paths on the controller.
    copies: BTreeMap<PathBuf, Result<(PathBuf, File), CommandError>>,
    load_target: Option<(LoadTarget, TargetEndpoint)>,
    /// The sequence positions after its last trial. After an aborted trial, the controller's may be behind these.
    reached: SequencePositions,
}

impl<'a> GeneratorRole<'a> {
    pub fn new(scratch: &'a Scratch) -> Self {
        Self { scratch, copies: BTreeMap::new(), load_target: None, reached: SequencePositions::default() }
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

    pub fn set_target(&mut self, mut load_target: LoadTarget) -> Result<(), CommandError> {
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
        let target = TargetEndpoint {
            addresses,
            sources: load_target.sources.clone(),
            authority: load_target.authority.clone(),
            tls,
            dispatch,
            min_latency: None,
        };
        self.load_target = Some((load_target, target));
        Ok(())
    }

    /// Runs one trial. None if it is cancelled before it starts.
    pub fn run(
        &mut self,
        spec: TrialSpec,
        loops: Vec<LoopAssignment>,
        start: SequencePositions,
        channel: &ControlChannel,
    ) -> Result<Option<Measurement>, CommandError> {
        let (LoadTarget { workload, options, replicas, .. }, target) =
            self.load_target.as_ref().ok_or_else(|| internal("it has no target"))?;
        self.reached.advance_to(&start);
        let sequences = &Sequences::new(self.reached.clone(), loops.iter().map(|event_loop| event_loop.share));
        let mut report_progress = || {
            if self.reached.advance_to(&sequences.reached()) {
                channel.reached(self.reached.clone());
            }
        };
        let job = GeneratorJob { target, workload, sequences, options, spec, loops, host: corewise_host::name() };
        let cpus: CpuList = job.loops.iter().map(|event_loop| event_loop.cpu).collect();
        let drive = |generator: Generator| {
            let Some(began) = channel.ready() else { return Ok(None) };
            generator.start(began);
            let (spec, before, start) = (&job.spec, CpuTimes::sample(&cpus), began + *job.spec.warmup);
            let end = if spec.ends_when_sent() { start } else { start + *spec.duration };
            while !generator.is_finished() {
                report_progress();
                match channel
                    .pause(end.saturating_duration_since(Instant::now()).clamp(FINAL_POLL_INTERVAL, POLL_INTERVAL))
                {
                    Ok(()) => {}
                    Err(Stopped { wants_result: true, .. }) => generator.end_early(),
                    // The controller discards this result.
                    Err(_) => return Ok(Some(Measurement::default())),
                }
            }
            let mut measurement = generator.finish()?;
            if spec.ends_when_sent() {
                measurement.duration = measurement.duration.min(Span(start.elapsed()));
            }
            measurement.addresses = by_address(measurement.addresses, replicas);
            Ok(Some(Measurement { hosts: vec![CpuTimes::sample(&cpus).since(&before)], ..measurement }))
        };
        let measured = job.run(drive);
        report_progress();
        let measured = measured.flatten().map_err(internal)?;
        if let (Some((_, target)), Some(measured)) = (&mut self.load_target, &measured) {
            target.min_latency = target.min_latency.into_iter().chain(measured.observed(None).ok.mean()).min();
        }
        Ok(measured)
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
