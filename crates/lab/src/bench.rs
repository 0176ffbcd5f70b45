//! One trial on this host: start the stack if need be, apply the load, and watch both sides.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use corewise_host::{Steal, Watch};
use corewise_load::{Generator, Job, Target};
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::cpus::CpuList;
use corewise_model::doubt::{Caveat, Doubt};
use corewise_model::measurement::{Measurement, Reading};
use corewise_model::trial::{Load, Mishap, Outcome, Purpose, Trial, TrialSpec};
use corewise_model::units::{Share, Span};
use corewise_profiler::Attached;
use corewise_telemetry::{Pace, Recorder};
use corewise_workload::Workload;

use crate::deployed::Deployed;
use crate::protocol::{Setup, Started};

/// How often a trial is looked in on. Each look takes a little from the CPUs that are being measured.
const GLANCE: Duration = Duration::from_millis(100);
/// Near a trial's end, so that little of the budget goes on noticing it.
const QUICK_GLANCE: Duration = Duration::from_millis(5);
/// Of one CPU, for seeing that the server lives. With hundreds of workers to count, that is done less often.
const FOR_VIGIL: Share = Share(0.001);
/// A dying server's sockets close a moment before its end can be seen.
const DYING: Duration = Duration::from_millis(50);
/// The longest wait for a server to work off requests that timed out.
const DRAIN_PATIENCE: Duration = Duration::from_secs(60);
/// The kernel counts CPU time in ticks of 10 ms, so less than this in a shorter trial can be chance.
const MOST_FOR_OTHERS: Share = Share(0.15);
const LONG_ENOUGH: Duration = Duration::from_millis(900);

pub struct Bench<'a> {
    deployed: Deployed<'a>,
    workload: Arc<Workload>,
    cancelled: &'a AtomicBool,
    /// Whether the server may still be working on requests of the last trial.
    backlogged: bool,
    /// What other programs took of the server's CPUs in the last trial.
    others: Option<Share>,
    /// What its instrument had to say.
    noticed: Vec<Caveat>,
}

/// The counters of the CPUs in use at one moment.
struct Counters {
    steal: Steal,
    server_cpus: Steal,
}

impl<'a> Bench<'a> {
    pub fn new(setup: Setup, scratch: &'a Path, cancelled: &'a AtomicBool) -> Self {
        let workload = Arc::new(setup.workload.clone());
        Self {
            deployed: Deployed::new(setup, scratch, cancelled),
            workload,
            cancelled,
            noticed: Vec::new(),
            backlogged: false,
            others: None,
        }
    }

    pub fn take_started(&mut self) -> Option<Started> {
        self.deployed.started.take()
    }

    /// `on_start` hears of the tiers of a stack that was started for this trial, before any load.
    pub fn run(&mut self, spec: &TrialSpec, on_start: impl FnOnce(&[Watch])) -> Result<Trial, Problem> {
        let began = Instant::now();
        let outcome = self.outcome(spec, on_start).map_err(|error| ProblemCode::Internal.because(error))?;
        let doubts = if let Outcome::Measured(measurement) = &outcome { self.doubts(measurement) } else { Vec::new() };
        Ok(Trial { doubts, ..Trial::new(spec.clone(), outcome, Span(began.elapsed())) })
    }

    fn outcome(&mut self, spec: &TrialSpec, on_start: impl FnOnce(&[Watch])) -> io::Result<Outcome> {
        let target = match self.deployed.target()? {
            Ok(target) => target,
            Err(mishap) => return Ok(Outcome::FailedToStart(mishap)),
        };
        if self.deployed.started.is_some() {
            on_start(&self.deployed.watches());
        }
        if std::mem::take(&mut self.backlogged) {
            self.drain(&target)?;
        }
        let outcome = self.measure(spec, &target)?;
        match &outcome {
            Outcome::Measured(measurement) => self.backlogged = measurement.observed(None).timed_out.count() > 0,
            _ => self.deployed.stop(),
        }
        Ok(outcome)
    }

    /// Waits until a new request gets through, behind those that the last trial gave up on.
    fn drain(&mut self, target: &Target) -> io::Result<()> {
        let duration = Span(DRAIN_PATIENCE);
        let probe = TrialSpec::new(Purpose::Probe, Load::OneOfEach, Span::default(), duration, 0);
        let began = Instant::now();
        while let Outcome::Measured(probed) = self.measure(&probe, target)? {
            if probed.observed(None).timed_out.count() == 0 || began.elapsed() > DRAIN_PATIENCE {
                break;
            }
        }
        Ok(())
    }

    fn measure(&mut self, spec: &TrialSpec, target: &Target) -> io::Result<Outcome> {
        let (watches, plan) = (self.deployed.watches(), self.deployed.setup.plan.clone());
        let cpus: CpuList = plan.server.iter().chain(&plan.loops).copied().collect();
        let count = || Counters { steal: Steal::sample(&cpus), server_cpus: Steal::sample(&plan.server) };
        let alone = plan.shared.is_empty() && plan.generator_cpus().len() == plan.loops.len();
        let mut attached = spec.instrument.as_ref().map(|instrument| Attached::new(instrument, &watches));
        let generator = Generator::start(&Job {
            target: target.clone(),
            workload: self.workload.clone(),
            spec: spec.clone(),
            options: self.deployed.setup.options.clone(),
            cpus: plan.loops.clone(),
            may_spin: alone && corewise_host::cpu_quota().is_none(),
            host: corewise_host::name(),
        })?;

        let start = generator.began() + *spec.warmup;
        let mut attend = || {
            self.attend(&generator, Some(start), GLANCE, || ())?;
            attached.iter_mut().for_each(Attached::start);
            let mut recorder = Recorder::start(&watches, *spec.duration);
            let before = count();
            let glance = if spec.ends_when_sent() { QUICK_GLANCE } else { GLANCE };
            self.attend(&generator, Some(start + *spec.duration), glance, || recorder.glance())?;
            recorder.stop();
            let after = count();
            attached.iter_mut().for_each(Attached::stop);
            self.attend(&generator, None, QUICK_GLANCE, || ()).map(|()| (recorder, before, after))
        };
        let (recorder, before, after) = match attend() {
            Ok(counters) => counters,
            Err(outcome) => return Ok(outcome),
        };
        let mut measurement = generator.finish()?;
        if spec.ends_when_sent() {
            measurement.duration = measurement.duration.min(Span(start.elapsed()));
        }
        if self.deployed.is_started() && measurement.observed(None).failed > 0 {
            thread::sleep(DYING);
        }
        if let Some(crash) = self.deployed.crashed() {
            return Ok(Outcome::Crashed(crash));
        }
        measurement.tiers = recorder.tier_use();
        // A probe is over before the kernel's counters have moved.
        if spec.load != Load::OneOfEach {
            let replicas = plan.replicas.iter().map(|replica| replica.cpus.clone()).collect();
            measurement.telemetry = vec![recorder.finish(replicas, spec.purpose == Purpose::Inspect)];
        }
        let all = after.server_cpus.worked_since(&before.server_cpus).filter(|_| *measurement.duration >= LONG_ENOUGH);
        self.others = all.zip(measurement.server_cpu()).map(|(all, own)| Share(all.0.min(1.0) - own.0));
        measurement.hosts = vec![after.steal.since(&before.steal)];
        self.noticed = attached.map(|attached| attached.finish(&mut measurement)).unwrap_or_default();
        Ok(Outcome::Measured(Box::new(measurement)))
    }

    /// Waits until a moment or the generator's end, unless the trial is over for another reason.
    fn attend(
        &mut self,
        generator: &Generator,
        until: Option<Instant>,
        glance: Duration,
        mut look: impl FnMut(),
    ) -> Result<(), Outcome> {
        let left = || until.map_or(glance, |until| until.saturating_duration_since(Instant::now()));
        let mut vigil = Pace::new(FOR_VIGIL, Duration::ZERO);
        while !generator.is_finished() && !left().is_zero() {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Outcome::Lost(Mishap { message: "it was cancelled".to_owned(), output: String::new() }));
            }
            if vigil.is_due()
                && let Some(crash) = vigil.spend(|| self.deployed.crashed())
            {
                return Err(Outcome::Crashed(crash));
            }
            look();
            thread::sleep(glance.min(left()));
        }
        Ok(())
    }

    fn doubts(&self, measurement: &Measurement) -> Vec<Caveat> {
        let plan = &self.deployed.setup.plan;
        let shared = (!plan.shared.is_empty()).then(|| Doubt::SharedCores {
            cpus: plan.shared.clone(),
            generator: Share::of(measurement.generator_cpu_on(&plan.shared), plan.shared.len() as f64),
        });
        let others = self.others.filter(|&share| share > MOST_FOR_OTHERS);
        let shared = shared.or(others.map(|share| Doubt::ServerDisplaced { cpus: plan.server.clone(), share }));
        let unwatched = measurement.tiers.iter().find_map(|tier| match &tier.cpu {
            Reading::Unavailable(reason) => Some(Doubt::ServerCpuUnavailable { reason: reason.clone() }),
            Reading::Value(_) => None,
        });
        let unset = self.deployed.caveats().into_iter().chain(self.noticed.clone());
        shared.into_iter().chain(unwatched).map(Caveat::from).chain(unset).collect()
    }
}
