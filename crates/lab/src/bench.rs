//! One trial on this host: start the stack if need be, apply the load, and watch both sides.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use corewise_host::{Sample, Steal, Watch};
use corewise_load::{Generator, Job, Options, Target, Tls, Trust};
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::cpus::CpuList;
use corewise_model::doubt::{Caveat, Doubt};
use corewise_model::measurement::{Measurement, Reading};
use corewise_model::trial::{Load, Mishap, Outcome, Purpose, Trial, TrialSpec};
use corewise_model::units::{Share, Span};
use corewise_stack::Running;
use corewise_workload::Workload;
use corewise_workload::site::Prepared;

use crate::protocol::{Server, Setup, Started};

/// How often a trial is looked in on. Each look takes a little from the CPUs that are being measured.
const GLANCE: Duration = Duration::from_millis(100);
/// Near a trial's end, so that little of the budget goes on noticing it.
const QUICK_GLANCE: Duration = Duration::from_millis(5);
/// A dying server's sockets close a moment before its end can be seen.
const DYING: Duration = Duration::from_millis(50);
/// The longest wait for a server to work off requests that timed out.
const DRAIN_PATIENCE: Duration = Duration::from_secs(60);
/// The kernel counts CPU time in ticks of 10 ms, so less than this in a shorter trial can be chance.
const MOST_FOR_OTHERS: Share = Share(0.15);
const LONG_ENOUGH: Duration = Duration::from_millis(900);
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Bench<'a> {
    setup: Setup,
    workload: Arc<Workload>,
    scratch: &'a Path,
    cancelled: &'a AtomicBool,
    stack: Option<Running>,
    site: Option<Prepared>,
    started: Option<Started>,
    /// Whether the server may still be working on requests of the last trial.
    backlogged: bool,
    /// What other programs took of the server's CPUs in the last trial.
    others: Option<Share>,
}

/// The counters of the server's side at one moment.
struct Counters {
    tiers: Vec<Sample>,
    steal: Steal,
    server_cpus: Steal,
}

impl<'a> Bench<'a> {
    pub fn new(setup: Setup, scratch: &'a Path, cancelled: &'a AtomicBool) -> Self {
        let workload = Arc::new(setup.workload.clone());
        Self {
            setup,
            workload,
            scratch,
            cancelled,
            stack: None,
            site: None,
            started: None,
            backlogged: false,
            others: None,
        }
    }

    pub fn take_started(&mut self) -> Option<Started> {
        self.started.take()
    }

    pub fn run(&mut self, spec: &TrialSpec) -> Result<Trial, Problem> {
        let began = Instant::now();
        let outcome = self.outcome(spec).map_err(|error| ProblemCode::Internal.because(error))?;
        let doubts = if let Outcome::Measured(measurement) = &outcome { self.doubts(measurement) } else { Vec::new() };
        Ok(Trial { spec: spec.clone(), outcome, took: Span(began.elapsed()), doubts })
    }

    fn outcome(&mut self, spec: &TrialSpec) -> io::Result<Outcome> {
        let target = match self.target()? {
            Ok(target) => target,
            Err(mishap) => return Ok(Outcome::FailedToStart(mishap)),
        };
        if std::mem::take(&mut self.backlogged) {
            self.drain(&target)?;
        }
        let outcome = self.measure(spec, &target)?;
        match &outcome {
            Outcome::Measured(measurement) => self.backlogged = measurement.observed(None).timed_out.count() > 0,
            _ => self.stack = None,
        }
        Ok(outcome)
    }

    /// Where the load goes, once there is a server.
    fn target(&mut self) -> io::Result<Result<Target, Mishap>> {
        let description = match &mut self.setup.server {
            Server::Url { replicas, authority, tls_name } => {
                let addresses = replicas.iter_mut().map(pick).collect::<Result<_, _>>()?;
                let tls = tls_name.as_ref().map(|name| tls(name, &self.setup.options)).transpose()?;
                return Ok(Ok(Target { addresses, authority: authority.clone(), tls }));
            }
            Server::Stack(description) => description,
        };
        let stack = match &mut self.stack {
            Some(stack) => stack,
            vacant => {
                let site = &self.site.insert(self.workload.site.prepare(self.scratch, self.cancelled)?).folder;
                let stack = match corewise_stack::start(description, self.scratch, site, self.cancelled) {
                    Ok(stack) => vacant.insert(stack),
                    Err(mishap) => return Ok(Err(mishap)),
                };
                self.started = Some(Started { configs: stack.configs.clone(), programs: stack.programs.clone() });
                stack
            }
        };
        let trusting = |pem: &String| Options { trust: Trust::Only(pem.clone()), ..self.setup.options.clone() };
        let tls = stack.certificate.as_ref().map(|pem| tls("localhost", &trusting(pem))).transpose()?;
        Ok(Ok(Target { addresses: vec![stack.address], authority: stack.address.to_string(), tls }))
    }

    /// Waits until a new request gets through, behind those that the last trial gave up on.
    fn drain(&mut self, target: &Target) -> io::Result<()> {
        let duration = Span(DRAIN_PATIENCE);
        let probe =
            TrialSpec { purpose: Purpose::Probe, load: Load::OneOfEach, warmup: Span::default(), duration, seed: 0 };
        let began = Instant::now();
        while let Outcome::Measured(probed) = self.measure(&probe, target)? {
            if probed.observed(None).timed_out.count() == 0 || began.elapsed() > DRAIN_PATIENCE {
                break;
            }
        }
        Ok(())
    }

    fn measure(&mut self, spec: &TrialSpec, target: &Target) -> io::Result<Outcome> {
        let (watches, plan) = (self.watches(), self.setup.plan.clone());
        let cpus: CpuList = plan.server.iter().chain(&plan.loops).copied().collect();
        let count = || Counters {
            tiers: watches.iter().map(Watch::sample).collect(),
            steal: Steal::sample(&cpus),
            server_cpus: Steal::sample(&plan.server),
        };
        let alone = plan.shared.is_empty() && plan.generator_cpus().len() == plan.loops.len();
        let generator = Generator::start(&Job {
            target: target.clone(),
            workload: self.workload.clone(),
            spec: spec.clone(),
            options: self.setup.options.clone(),
            cpus: plan.loops.clone(),
            may_spin: alone && corewise_host::cpu_quota().is_none(),
            host: corewise_host::name(),
        })?;

        let start = generator.began() + *spec.warmup;
        let mut attend = || {
            self.attend(&generator, Some(start), GLANCE)?;
            let before = count();
            let glance = if spec.load == Load::OneOfEach { QUICK_GLANCE } else { GLANCE };
            self.attend(&generator, Some(start + *spec.duration), glance)?;
            let after = count();
            self.attend(&generator, None, QUICK_GLANCE).map(|()| (before, after))
        };
        let (before, after) = match attend() {
            Ok(counters) => counters,
            Err(outcome) => return Ok(outcome),
        };
        let mut measurement = generator.finish()?;
        if self.stack.is_some() && measurement.observed(None).failed > 0 {
            thread::sleep(DYING);
        }
        if let Some(crash) = self.stack.as_mut().and_then(Running::crashed) {
            return Ok(Outcome::Crashed(crash));
        }
        measurement.tiers = after.tiers.iter().zip(&before.tiers).map(|(after, before)| after.since(before)).collect();
        let all = after.server_cpus.worked_since(&before.server_cpus).filter(|_| *measurement.duration >= LONG_ENOUGH);
        self.others = all.zip(measurement.server_cpu()).map(|(all, own)| Share(all.0 - own.0));
        measurement.hosts = vec![after.steal.since(&before.steal)];
        Ok(Outcome::Measured(Box::new(measurement)))
    }

    /// Waits until a moment or the generator's end, unless the trial is over for another reason.
    fn attend(&mut self, generator: &Generator, until: Option<Instant>, glance: Duration) -> Result<(), Outcome> {
        let left = || until.map_or(glance, |until| until.saturating_duration_since(Instant::now()));
        while !generator.is_finished() && !left().is_zero() {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Outcome::Lost(Mishap { message: "it was cancelled".to_owned(), output: String::new() }));
            }
            if let Some(crash) = self.stack.as_mut().and_then(Running::crashed) {
                return Err(Outcome::Crashed(crash));
            }
            thread::sleep(glance.min(left()));
        }
        Ok(())
    }

    fn watches(&self) -> Vec<Watch> {
        match (&self.setup.watched, &self.stack) {
            (Some(watched), _) => vec![watched.watch().unwrap_or_else(|cause| Watch::unavailable("server", &cause.0))],
            (None, Some(stack)) => stack.watches(),
            (None, None) => vec![Watch::unavailable("server", "corewise did not start the server")],
        }
    }

    fn doubts(&self, measurement: &Measurement) -> Vec<Caveat> {
        let plan = &self.setup.plan;
        let shared = (!plan.shared.is_empty()).then(|| Doubt::SharedCores { cpus: plan.shared.clone() });
        let others = self.others.filter(|&share| share > MOST_FOR_OTHERS);
        let shared = shared.or(others.map(|share| Doubt::ServerDisplaced { cpus: plan.server.clone(), share }));
        let unwatched = measurement.tiers.iter().find_map(|tier| match &tier.cpu {
            Reading::Unavailable(reason) => Some(Doubt::ServerCpuUnavailable { reason: reason.clone() }),
            Reading::Value(_) => None,
        });
        let unset = self.stack.iter().flat_map(|stack| stack.caveats.clone());
        shared.into_iter().chain(unwatched).map(Caveat::from).chain(unset).collect()
    }
}

fn tls(name: &str, options: &Options) -> io::Result<Arc<Tls>> {
    Tls::new(name, options).map(Arc::new).map_err(io::Error::other)
}

/// Narrows a name's addresses to the first that accepts: `localhost` has two, and many servers listen on one.
fn pick(addresses: &mut Vec<SocketAddr>) -> io::Result<SocketAddr> {
    let accepts = |address: &SocketAddr| TcpStream::connect_timeout(address, CONNECT_PATIENCE).is_ok();
    if let Some(address) = (addresses.len() > 1).then(|| addresses.iter().copied().find(accepts)).flatten() {
        *addresses = vec![address];
    }
    addresses.first().copied().ok_or_else(|| io::Error::other("the target has no address"))
}
