//! An agent as a generator.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_host::Steal;
use corewise_load::{Dispatch, Generator, Job, Loop, Target, Tls};
use corewise_model::answer::Problem;
use corewise_model::cpus::CpuList;
use corewise_model::measurement::Measurement;
use corewise_model::trial::TrialSpec;
use corewise_model::units::Span;
use corewise_workload::turns::{Positions, Turns};

use super::internal;
use super::scratch::Scratch;
use super::talk::{Stopped, Talk};
use crate::protocol::Aim;

const CONNECT_PATIENCE: Duration = Duration::from_secs(1);
/// How often the loops are looked in on. Each look takes a little from their CPUs.
const GLANCE: Duration = Duration::from_millis(100);
/// Near a trial's end, so that little of the budget goes on noticing it.
const QUICK_GLANCE: Duration = Duration::from_millis(5);

pub struct Generating<'a> {
    scratch: &'a Scratch,
    /// By their paths on the lab's host.
    copies: BTreeMap<PathBuf, Result<(PathBuf, File), Problem>>,
    aim: Option<(Aim, Target)>,
    /// Where its last trial ended. After one that was cut short, the lab may give the next order before it knows that.
    reached: Positions,
}

impl<'a> Generating<'a> {
    pub fn new(scratch: &'a Scratch) -> Self {
        Self { scratch, copies: BTreeMap::new(), aim: None, reached: Positions::default() }
    }

    /// A failure is told when the file is needed.
    pub fn receive(&mut self, path: String, bytes: &str) {
        let failed = |error: &dyn std::fmt::Display| internal(format!("cannot keep a copy of the recording: {error}"));
        let name = format!("copy-{}", self.copies.len());
        let copy = self.copies.entry(path.into()).or_insert_with(|| {
            let path = self.scratch.path()?.join(name);
            File::create(&path).map(|file| (path, file)).map_err(|error| failed(&error))
        });
        if let Ok((_, file)) = copy {
            let bytes = BASE64_STANDARD.decode(bytes).map_err(|error| failed(&error));
            if let Err(problem) = bytes.and_then(|bytes| file.write_all(&bytes).map_err(|error| failed(&error))) {
                *copy = Err(problem);
            }
        }
    }

    pub fn aim(&mut self, mut aim: Aim) -> Result<(), Problem> {
        for path in aim.workload.files() {
            if let Some(copy) = self.copies.get(path) {
                path.clone_from(&copy.as_ref().map_err(Clone::clone)?.0);
            }
        }
        let addresses: Vec<_> = aim.replicas.iter().flat_map(|addresses| reachable(addresses)).collect();
        if addresses.is_empty() {
            return Err(internal("the target has no address"));
        }
        // A client of a name with several addresses stays with the one that it has connected to.
        let usual = if aim.replicas.len() == 1 { Dispatch::Fixed } else { Dispatch::default() };
        let dispatch = aim.options.dispatch.unwrap_or(usual);
        let tls = aim.tls_name.as_ref().map(|name| Tls::new(name, &aim.options)).transpose()?;
        let target = Target {
            addresses,
            sources: aim.sources.clone(),
            authority: aim.authority.clone(),
            tls,
            dispatch,
            least_latency: None,
        };
        self.aim = Some((aim, target));
        Ok(())
    }

    /// None if the trial is called off.
    pub fn run(
        &mut self,
        spec: TrialSpec,
        loops: Vec<Loop>,
        start: Positions,
        talk: &Talk,
    ) -> Result<Option<Measurement>, Problem> {
        let (Aim { workload, options, replicas, .. }, target) =
            self.aim.as_ref().ok_or_else(|| internal("it has no target"))?;
        self.reached.advance_to(&start);
        let turns = &Turns::new(self.reached.clone(), loops.iter().map(|one| one.part));
        let mut report_progress = || {
            if self.reached.advance_to(&turns.reached()) {
                talk.reached(self.reached.clone());
            }
        };
        let job = Job { target, workload, turns, options, spec, loops, host: corewise_host::name() };
        let cpus: CpuList = job.loops.iter().map(|one| one.cpu).collect();
        let direct = |generator: Generator| {
            let Some(began) = talk.ready() else { return Ok(None) };
            generator.start(began);
            let (spec, before, start) = (&job.spec, Steal::sample(&cpus), began + *job.spec.warmup);
            let end = if spec.ends_when_sent() { start } else { start + *spec.duration };
            while !generator.is_finished() {
                report_progress();
                match talk.pause(end.saturating_duration_since(Instant::now()).clamp(QUICK_GLANCE, GLANCE)) {
                    Ok(()) => {}
                    Err(Stopped { wants_result: true, .. }) => generator.end_early(),
                    // Nobody reads it.
                    Err(_) => return Ok(Some(Measurement::default())),
                }
            }
            let mut measurement = generator.finish()?;
            if spec.ends_when_sent() {
                measurement.duration = measurement.duration.min(Span(start.elapsed()));
            }
            measurement.addresses = by_address(measurement.addresses, replicas);
            Ok(Some(Measurement { hosts: vec![Steal::sample(&cpus).since(&before)], ..measurement }))
        };
        let measured = job.run(direct);
        report_progress();
        let measured = measured.flatten().map_err(internal)?;
        if let (Some((_, target)), Some(measured)) = (&mut self.aim, &measured) {
            target.least_latency = target.least_latency.into_iter().chain(measured.observed(None).ok.mean()).min();
        }
        Ok(measured)
    }
}

/// Those of a name's addresses that accept: `localhost` has two, and many servers listen on one. If none does, the
/// requests will say why of the first.
fn reachable(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let accepts =
        |address: &&SocketAddr| addresses.len() > 1 && TcpStream::connect_timeout(address, CONNECT_PATIENCE).is_ok();
    let accepting: Vec<_> = addresses.iter().filter(accepts).copied().collect();
    if accepting.is_empty() { addresses.iter().take(1).copied().collect() } else { accepting }
}

/// The requests to every address, those that took no connection too. None where the user has named each address.
fn by_address(sent: BTreeMap<String, u64>, replicas: &[Vec<SocketAddr>]) -> BTreeMap<String, u64> {
    let all = replicas.iter().flatten().map(|address| (address.to_string(), 0)).chain(sent);
    if replicas.iter().any(|addresses| addresses.len() > 1) { all.collect() } else { BTreeMap::new() }
}
