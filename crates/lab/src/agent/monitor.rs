//! Measures one host's part of the server during a trial: fully, or only its CPU time if the trial is interleaved.

use std::thread;
use std::time::{Duration, Instant};

use corewise_host::{CpuTimes, TierProcesses, TierSample};
use corewise_model::doubts::Doubt;
use corewise_model::failure::ServerFailure;
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::placement::PlacementPlan;
use corewise_model::reading::Reading;
use corewise_model::timeline::LiveReading;
use corewise_model::trial::{Instrument, TrialPurpose, TrialSpec};
use corewise_model::units::Share;
use corewise_stack::{RunningStack, StatementRecorder};
use corewise_telemetry::profiler::{AttachedInstrument, needs_profiling_options};
use corewise_telemetry::{Pace, TelemetryRecorder};

use super::channel::{ControlChannel, Stopped};
use crate::protocol::{LoadSummary, ServerMetrics, ServerResult, Update};

/// How often the trial is polled. Each poll takes a little time from the CPUs being measured.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The share of one CPU that crash checks may use. With hundreds of workers, they run less often.
pub const CRASH_CHECK_BUDGET: Share = Share(0.001);
/// How long to wait for a crash to show: a dying server's sockets close just before its exit is visible.
const CRASH_GRACE: Duration = Duration::from_millis(50);
/// Other programs may take this share of the server's CPUs without raising a doubt.
const MAX_OTHER_CPU: Share = Share(0.15);
/// The kernel counts CPU time in ticks of 10 ms, so a shorter trial cannot show that share reliably.
const MIN_DURATION_FOR_OTHER_CPU: Duration = Duration::from_millis(900);

pub struct TrialMonitor<'a> {
    pub plan: &'a PlacementPlan,
    pub tiers: &'a [TierProcesses],
    /// None unless corewise started the server.
    pub stack: Option<&'a mut RunningStack>,
    pub channel: &'a ControlChannel,
}

impl TrialMonitor<'_> {
    /// None if the trial is cancelled before it starts. The error is a crash of the server.
    pub fn run(self, spec: &TrialSpec) -> Option<ServerResult<ServerMetrics>> {
        let profiled = self.stack.as_deref().filter(|_| spec.instrument == Some(Instrument::Profiler));
        let statements = profiled.map(RunningStack::record_statements).unwrap_or_default();
        let attached = spec.instrument.as_ref().map(|instrument| AttachedInstrument::new(instrument, self.tiers));
        let began = self.channel.ready()?;
        Some(self.measure(began + *spec.warmup, spec, attached, statements))
    }

    fn measure(
        mut self,
        start: Instant,
        spec: &TrialSpec,
        mut attached: Option<AttachedInstrument>,
        mut statements: StatementRecorder,
    ) -> ServerResult<ServerMetrics> {
        let mut stopped = None;
        self.wait_until(&mut stopped, Some(start), || ())?;
        statements.mark();
        attached.iter_mut().for_each(AttachedInstrument::start);
        let (mut recorder, before) =
            (TelemetryRecorder::start(self.tiers, *spec.duration), CpuTimes::sample(&self.plan.server));
        // If the last responses count, so does the CPU time that they take.
        let end = (!corewise_load::includes_wait(spec)).then(|| start + *spec.duration);
        let mut seconds = spec.has_timeline.then(|| CpuBySecond::start(self.tiers, self.channel, start));
        self.wait_until(&mut stopped, end, || {
            recorder.poll();
            seconds.iter_mut().for_each(CpuBySecond::poll);
        })?;
        statements.mark();
        seconds.iter_mut().for_each(CpuBySecond::report);
        recorder.stop();
        let (after, is_long) = (CpuTimes::sample(&self.plan.server), start.elapsed() >= MIN_DURATION_FOR_OTHER_CPU);
        attached.iter_mut().for_each(AttachedInstrument::stop);
        self.wait_until(&mut stopped, None, || ())?;
        let load = stopped.map(|stopped| stopped.load).unwrap_or_default();
        let is_stack = self.stack.is_some();
        check_after_load(self.stack, load)?;

        let hosts = Vec::from_iter((!self.plan.server.is_empty()).then(|| after.since(&before)));
        let own = Measurement { tiers: recorder.tier_use(None), ..Measurement::default() }.server_cpu();
        let tiers = recorder.tier_use(end.is_none().then_some(load.duration));
        let mut measurement = Measurement { tiers, hosts, ..Measurement::default() };
        measurement.needs_profiling_options = is_stack
            && spec.purpose == TrialPurpose::Probe
            && self.tiers.iter().flat_map(TierProcesses::pids).any(needs_profiling_options);
        // A probe is over before the kernel's counters have moved.
        if spec.load != Load::OneOfEach {
            let replicas = self.plan.replicas.iter().map(|replica| replica.cpus.clone()).collect();
            measurement.telemetry = vec![recorder.finish(replicas, spec.purpose == TrialPurpose::Inspect)];
        }
        // A generator that shares the server's cores raises its own doubt.
        let all = after.busy_since(&before).filter(|_| is_long && self.plan.shared.is_empty());
        let others = all.zip(own).map(|(all, own)| Share(all.0.min(1.0) - own.0));
        let busy =
            others.filter(|&share| share > MAX_OTHER_CPU).map(|share| Doubt::busy_cores(&self.plan.server, share));
        let mut doubts = Vec::from_iter(busy.into_iter().chain(cpu_unavailable(&measurement)));
        doubts.extend(statements.finish(&mut measurement.statements));
        doubts.extend(attached.into_iter().flat_map(|attached| attached.finish(&mut measurement)));
        Ok(ServerMetrics { measurement, doubts, host_settings: Vec::new() })
    }

    /// Polls for crashes and calls `on_poll`, until the given time or until the trial is `stopped`.
    fn wait_until(
        &mut self,
        stopped: &mut Option<Stopped>,
        until: Option<Instant>,
        mut on_poll: impl FnMut(),
    ) -> ServerResult<()> {
        let left = || until.map_or(POLL_INTERVAL, |until| until.saturating_duration_since(Instant::now()));
        let mut crash_checks = Pace::new(CRASH_CHECK_BUDGET, Duration::ZERO);
        while stopped.is_none() && !left().is_zero() {
            if crash_checks.is_due() {
                crash_checks.spend(|| self.crashed()).map_or(Ok(()), Err)?;
            }
            on_poll();
            *stopped = self.channel.pause(POLL_INTERVAL.min(left())).err();
        }
        Ok(())
    }

    /// Checks for a crash, and pins new workers.
    fn crashed(&mut self) -> Option<ServerFailure> {
        self.stack.as_mut()?.crashed()
    }
}

/// Reports the server's CPU use in each second, for the timeline.
struct CpuBySecond<'a> {
    tiers: &'a [TierProcesses],
    channel: &'a ControlChannel,
    start: Instant,
    /// The second that is being measured, and the samples at its start.
    second: u32,
    samples: Vec<TierSample>,
}

impl<'a> CpuBySecond<'a> {
    fn start(tiers: &'a [TierProcesses], channel: &'a ControlChannel, start: Instant) -> Self {
        Self { tiers, channel, start, second: 0, samples: tiers.iter().map(TierProcesses::sample).collect() }
    }

    fn poll(&mut self) {
        if self.start.elapsed().as_secs() > self.second.into() {
            self.report();
        }
    }

    fn report(&mut self) {
        let before = std::mem::replace(&mut self.samples, self.tiers.iter().map(TierProcesses::sample).collect());
        let tiers = self.samples.iter().zip(&before).map(|(now, before)| now.since(before)).collect();
        let measured = Measurement { tiers, ..Measurement::default() };
        let (second, cpus) = (self.second, measured.server_cpu_count());
        let reading = measured.server_cpu().map(|share| LiveReading::Cpu { second, used: share.0 * cpus as f64, cpus });
        reading.into_iter().for_each(|reading| self.channel.update(Update::Reading(reading)));
        self.second = self.start.elapsed().as_secs() as u32;
    }
}

/// The counters of a server at the start of an interleaved trial.
pub struct CpuCount {
    /// Each tier with its first sample, and what suspensions had cost it by then.
    tiers: Vec<(TierProcesses, TierSample, Duration)>,
    times: CpuTimes,
}

impl CpuCount {
    pub fn start(tiers: Vec<TierProcesses>, stack: Option<&RunningStack>, plan: &PlacementPlan) -> Self {
        let first = |tier: TierProcesses| {
            let (sample, cost) = (tier.sample(), suspension_cost(stack, &tier));
            (tier, sample, cost)
        };
        Self { tiers: tiers.into_iter().map(first).collect(), times: CpuTimes::sample(&plan.server) }
    }

    /// The CPU time since the start, less what suspensions cost, as a share of the `duration` of the server's own turns.
    pub fn finish(self, stack: Option<&RunningStack>, plan: &PlacementPlan, duration: Duration) -> ServerMetrics {
        let used = |(tier, first, earlier_cost): &(TierProcesses, TierSample, Duration)| {
            let mut usage = tier.sample().spread_over(first, duration);
            if let Reading::Value(Share(share)) = &mut usage.cpu {
                let cost = suspension_cost(stack, tier).saturating_sub(*earlier_cost);
                let Share(part) = Share::of(cost.as_secs_f64(), duration.as_secs_f64() * usage.cpus.len() as f64);
                *share = (*share - part).max(0.0);
            }
            usage
        };
        let tiers = self.tiers.iter().map(used).collect();
        let hosts =
            Vec::from_iter((!plan.server.is_empty()).then(|| CpuTimes::sample(&plan.server).since(&self.times)));
        let measurement = Measurement { tiers, hosts, ..Measurement::default() };
        ServerMetrics { doubts: Vec::from_iter(cpu_unavailable(&measurement)), measurement, host_settings: Vec::new() }
    }
}

fn suspension_cost(stack: Option<&RunningStack>, tier: &TierProcesses) -> Duration {
    stack.map_or(Duration::ZERO, |stack| stack.suspension_cost(tier.tier()))
}

/// Fails if the stack has crashed under this load.
pub fn check_after_load(stack: Option<&mut RunningStack>, load: LoadSummary) -> ServerResult<()> {
    let Some(stack) = stack else { return Ok(()) };
    if load.had_failures {
        thread::sleep(CRASH_GRACE);
    }
    stack.crashed().map_or(Ok(()), Err)
}

fn cpu_unavailable(measurement: &Measurement) -> Option<Doubt> {
    measurement.tiers.iter().find_map(|tier| match &tier.cpu {
        Reading::Unavailable(reason) => Some(Doubt::server_cpu_unavailable(reason)),
        Reading::Value(_) => None,
    })
}
