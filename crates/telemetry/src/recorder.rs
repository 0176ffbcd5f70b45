//! Schedules the readings of one trial within a CPU budget, and assembles their series.

use std::path::Path;
use std::time::{Duration, Instant};

use corewise_host::TierProcesses;
use corewise_model::cpus::CpuList;
use corewise_model::measurement::TierCpuUsage;
use corewise_model::telemetry::Telemetry;
use corewise_model::units::Share;
use corewise_sys::cpu_clock;

use crate::host::HostLog;
use crate::pace::Pace;
use crate::series::{self, MAX_PERIODS, reading};
use crate::tier::TierLog;

/// The most periods in the series of all CPUs together. It bounds the size of a stored trial.
const MAX_CPU_PERIODS: usize = 1500;
/// The kernel counts CPU time in ticks of 10 ms, so shorter periods would be mostly rounding.
const MIN_PERIOD: Duration = Duration::from_millis(190);

/// The share of one CPU that each kind of reading may use. Together with the thread's wake-ups they stay under 1%.
const HOST_BUDGET: Share = Share(0.0015);
const TIERS_BUDGET: Share = Share(0.002);
const BUSIEST_BUDGET: Share = Share(0.001);
const STATES_BUDGET: Share = Share(0.0015);
/// A tier's first and last readings are mandatory. If they cost more than this, the other budgets shrink.
const ENDS_BUDGET: Share = Share(0.003);
/// Shorter trials keep their full budgets, since they get few readings anyway.
const LONG_TRIAL: Duration = Duration::from_secs(5);
/// How many threads have their state sampled in one poll, over all tiers.
const STATES_PER_POLL: usize = 16;
/// The share of the trial's duration that counting NUMA pages may add after the load has ended.
const PAGES_BUDGET: Share = Share(0.003);

/// Records one measured interval. Use it from a single thread, whose CPU time is reported as the cost.
pub struct TelemetryRecorder {
    began: Instant,
    end: Instant,
    cpu_before: Duration,
    cost: Share,
    host: HostLog,
    tiers: Vec<TierLog>,
    host_pace: Pace,
    tier_pace: Pace,
    busiest_pace: Pace,
    state_pace: Pace,
}

impl TelemetryRecorder {
    /// Takes the first readings of an interval of this `duration`.
    pub fn start(tier_processes: &[TierProcesses], duration: Duration) -> Self {
        let (began, cpu_before) = (Instant::now(), cpu_clock::of_this_thread());
        let period = |max: usize| (duration / max.clamp(4, MAX_PERIODS) as u32).max(MIN_PERIOD);
        let mut tier_pace = Pace::new(TIERS_BUDGET, period(MAX_PERIODS));
        let tiers: Vec<_> =
            tier_pace.spend(|| tier_processes.iter().map(|processes| TierLog::new(processes, began)).collect());
        let first_reading = cpu_clock::of_this_thread().saturating_sub(cpu_before);
        let both_ends = Share::of(2.0 * first_reading.as_secs_f64(), duration.as_secs_f64());
        let budget_factor =
            if duration < LONG_TRIAL { 1.0 } else { (ENDS_BUDGET.0 / both_ends.0).powi(2).clamp(0.25, 1.0) };
        let host = HostLog::new(Path::new("/"), began, tiers.iter().find_map(TierLog::pid));
        let mut host_pace =
            Pace::new(Share(budget_factor * HOST_BUDGET.0), period(MAX_CPU_PERIODS / host.cpus().max(1)));
        host_pace.spend(|| ());
        let mut busiest_pace = Pace::new(Share(budget_factor * BUSIEST_BUDGET.0), period(MAX_PERIODS));
        busiest_pace.spend(|| ());
        let (state_pace, cost) = (Pace::new(Share(budget_factor * STATES_BUDGET.0), Duration::ZERO), Share::default());
        let end = began + duration;
        Self { began, end, cpu_before, cost, host, tiers, host_pace, tier_pace, busiest_pace, state_pace }
    }

    /// Takes the readings that are due. Call it about ten times a second.
    pub fn poll(&mut self) {
        if self.host_pace.is_due_before(self.end) {
            self.host_pace.spend(|| self.host.read());
        }
        if self.tier_pace.is_due_before(self.end) {
            self.tier_pace.spend(|| self.tiers.iter_mut().for_each(TierLog::read));
            self.busiest_pace.spend(|| ());
        } else if self.busiest_pace.is_due_before(self.end) {
            self.busiest_pace.spend(|| self.tiers.iter_mut().for_each(TierLog::read_busiest));
        }
        if self.state_pace.is_due_before(self.end) {
            let state_samples = STATES_PER_POLL.div_ceil(self.tiers.len().max(1));
            self.state_pace.spend(|| self.tiers.iter_mut().for_each(|tier| tier.sample_states(state_samples)));
        }
    }

    /// Takes the last readings.
    pub fn stop(&mut self) {
        self.tiers.iter_mut().for_each(TierLog::read);
        self.host.read();
        let spent = cpu_clock::of_this_thread().saturating_sub(self.cpu_before);
        self.cost = Share::of(spent.as_secs_f64(), self.began.elapsed().as_secs_f64());
    }

    /// Each tier's CPU time, as a share of the time `over` if that is given, and else of the time recorded.
    pub fn tier_use(&self, over: Option<Duration>) -> Vec<TierCpuUsage> {
        self.tiers.iter().map(|tier| tier.used(over)).collect()
    }

    /// Call it after the load, while the server still runs. With `all_pages`, counting them takes as long as it needs.
    pub fn finish(self, replicas: Vec<CpuList>, all_pages: bool) -> Telemetry {
        let time_limit = (self.end - self.began).mul_f64(PAGES_BUDGET.0 / self.tiers.len().max(1) as f64);
        let tiers = self.tiers.iter().map(|tier| tier.finish(Some(time_limit).filter(|_| !all_pages))).collect();
        let nics = corewise_host::nics(Path::new("/"));
        Telemetry {
            host: corewise_host::name(),
            times: series::ends(&self.host.times),
            cpus: reading(self.host.cpu_series()),
            queues: reading(self.host.queue_series(&nics)),
            nics: reading(self.host.nic_series(&nics)),
            disks: reading(self.host.disk_series()),
            tcp: reading(self.host.tcp_series()),
            tiers,
            replicas,
            cost: self.cost,
        }
    }
}
