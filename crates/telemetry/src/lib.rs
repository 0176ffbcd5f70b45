//! What the host and the server do during a trial, as time series. docs/explain.md lists what is read.

pub mod course;
pub mod host;
mod pace;
pub mod pages;
pub mod profiler;
mod series;
pub mod state;
mod threads;
pub mod throttling;
mod tier;

use std::path::Path;
use std::time::{Duration, Instant};

use corewise_host::Watch;
use corewise_model::cpus::CpuList;
use corewise_model::measurement::{Reading, TierUse};
use corewise_model::telemetry::Telemetry;
use corewise_model::units::Share;
use corewise_sys::cpu_clock;

use host::HostLog;
pub use pace::Pace;
use tier::TierLog;

/// The most periods of a series, and of all CPUs' together: a trial is stored as one line.
const MOST_PERIODS: usize = 30;
const MOST_CPU_PERIODS: usize = 1500;
/// The kernel counts CPU time in ticks of 10 ms, so shorter periods would be mostly rounding.
const SHORTEST_PERIOD: Duration = Duration::from_millis(190);

/// What each kind of reading may take of a CPU. With the waking of the thread they stay under 1%.
const FOR_HOST: Share = Share(0.0015);
const FOR_TIERS: Share = Share(0.002);
const FOR_BUSIEST: Share = Share(0.001);
const FOR_STATES: Share = Share(0.0015);
/// A tier's first and last readings cannot be left out. Where they take more than this, the others make room.
const FOR_BOTH_ENDS: Share = Share(0.003);
const LONG: Duration = Duration::from_secs(5);
/// The threads whose state is looked at in one glance, over all tiers.
const LOOKS: usize = 16;
/// Counting pages waits until the load has ended, but the trial's time is the user's too.
const FOR_PAGES: Share = Share(0.003);

/// Records one measured interval. All its methods belong on one thread, whose CPU time is its cost.
pub struct Recorder {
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

impl Recorder {
    /// Takes the first readings of an interval that is to last so long.
    pub fn start(watches: &[Watch], duration: Duration) -> Self {
        let (began, cpu_before) = (Instant::now(), cpu_clock::of_this_thread());
        let period = |most: usize| (duration / most.clamp(4, MOST_PERIODS) as u32).max(SHORTEST_PERIOD);
        let mut tier_pace = Pace::new(FOR_TIERS, period(MOST_PERIODS));
        let tiers: Vec<_> = tier_pace.spend(|| watches.iter().map(|watch| TierLog::new(watch, began)).collect());
        let both_ends = Share::of(
            2.0 * cpu_clock::of_this_thread().saturating_sub(cpu_before).as_secs_f64(),
            duration.as_secs_f64(),
        );
        // A short trial needs the few readings that it gets.
        let thrift = if duration < LONG { 1.0 } else { (FOR_BOTH_ENDS.0 / both_ends.0).powi(2).clamp(0.25, 1.0) };
        let host = HostLog::new(Path::new("/"), began, tiers.iter().find_map(TierLog::pid));
        let mut host_pace = Pace::new(Share(thrift * FOR_HOST.0), period(MOST_CPU_PERIODS / host.cpus().max(1)));
        host_pace.spend(|| ());
        let mut busiest_pace = Pace::new(Share(thrift * FOR_BUSIEST.0), period(MOST_PERIODS));
        busiest_pace.spend(|| ());
        let (state_pace, cost) = (Pace::new(Share(thrift * FOR_STATES.0), Duration::ZERO), Share::default());
        let end = began + duration;
        Self { began, end, cpu_before, cost, host, tiers, host_pace, tier_pace, busiest_pace, state_pace }
    }

    /// Takes the readings that are due. Call it about ten times a second.
    pub fn glance(&mut self) {
        if self.host_pace.is_due_before(self.end) {
            self.host_pace.spend(|| self.host.read());
        }
        if self.tier_pace.is_due_before(self.end) {
            self.tier_pace.spend(|| self.tiers.iter_mut().for_each(TierLog::read));
            self.busiest_pace.spend(|| ());
        } else if self.busiest_pace.is_due_before(self.end) {
            self.busiest_pace.spend(|| self.tiers.iter_mut().for_each(TierLog::follow));
        }
        if self.state_pace.is_due_before(self.end) {
            let looks = LOOKS.div_ceil(self.tiers.len().max(1));
            self.state_pace.spend(|| self.tiers.iter_mut().for_each(|tier| tier.look(looks)));
        }
    }

    /// Takes the last readings.
    pub fn stop(&mut self) {
        self.tiers.iter_mut().for_each(TierLog::read);
        self.host.read();
        let spent = cpu_clock::of_this_thread().saturating_sub(self.cpu_before);
        self.cost = Share::of(spent.as_secs_f64(), self.began.elapsed().as_secs_f64());
    }

    pub fn tier_use(&self) -> Vec<TierUse> {
        self.tiers.iter().map(TierLog::used).collect()
    }

    /// Call it after the load, while the server still runs. With `all_pages`, counting them takes as long as it needs.
    pub fn finish(self, replicas: Vec<CpuList>, all_pages: bool) -> Telemetry {
        let patience = (self.end - self.began).mul_f64(FOR_PAGES.0 / self.tiers.len().max(1) as f64);
        let tiers = self.tiers.iter().map(|tier| tier.finish(Some(patience).filter(|_| !all_pages))).collect();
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

fn reading<T>(result: Result<T, String>) -> Reading<T> {
    result.map_or_else(Reading::Unavailable, Reading::Value)
}

/// A file of the kernel's, in which the names of programs and files can be any bytes.
fn read(path: impl AsRef<Path>) -> Result<String, String> {
    let bytes = std::fs::read(&path).map_err(|error| format!("{}: {error}", path.as_ref().display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The kernel counts in whole numbers, so no figure that is made of them is infinite or no number.
fn counter(word: &str) -> Option<f64> {
    Some(word.parse::<u64>().ok()? as f64)
}

/// The number that follows the word `key`.
fn number_after(text: &str, key: &str) -> Option<f64> {
    counter(text.split_whitespace().skip_while(|word| *word != key).nth(1)?)
}
