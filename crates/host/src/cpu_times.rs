//! Steal time and busy time of a set of CPUs, from /proc/stat.

use std::collections::BTreeMap;
use std::time::Instant;

use corewise_model::cpus::CpuList;
use corewise_model::measurement::HostSteal;
use corewise_model::reading::Reading;
use corewise_model::units::Share;

use crate::files::{self, STEAL};

/// Columns of /proc/stat: user, nice and system.
const BUSY_COLUMNS: [usize; 3] = [0, 1, 2];

/// The counters of some CPUs at one moment.
#[derive(Clone, Debug)]
pub struct CpuTimes {
    at: Instant,
    /// Steal time as a mean over the CPUs, in clock ticks.
    steal: Option<f64>,
    /// User and system time, in the same unit.
    busy: Option<f64>,
}

impl CpuTimes {
    pub fn sample(cpus: &CpuList) -> Self {
        let stat = files::cpu_ticks(&files::text("/proc/stat").unwrap_or_default());
        let ticks = |column| mean_ticks(&stat, cpus, column);
        Self { at: Instant::now(), steal: ticks(STEAL), busy: BUSY_COLUMNS.into_iter().map(ticks).sum() }
    }

    /// The share of the time since `start` during which any program ran.
    pub fn busy_since(&self, start: &Self) -> Option<Share> {
        Some(Share::of(self.busy? - start.busy?, self.ticks_since(start)))
    }

    fn ticks_since(&self, start: &Self) -> f64 {
        self.at.duration_since(start.at).as_secs_f64() * procfs::ticks_per_second() as f64
    }

    /// The steal time since `start`, which is a sample of the same CPUs.
    pub fn since(&self, start: &Self) -> HostSteal {
        let whole = self.ticks_since(start);
        let steal = match (start.steal, self.steal) {
            (Some(start), Some(end)) if end >= start => Reading::Value(Share::of((end - start).min(whole), whole)),
            _ => Reading::Unavailable("/proc/stat does not give steal time for these CPUs".to_owned()),
        };
        HostSteal { name: crate::name(), steal }
    }
}

fn mean_ticks(stat: &BTreeMap<usize, Vec<u64>>, cpus: &CpuList, column: usize) -> Option<f64> {
    let sum = cpus.iter().map(|cpu| stat.get(cpu)?.get(column)).sum::<Option<u64>>()?;
    (!cpus.is_empty()).then(|| sum as f64 / cpus.len() as f64)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn sample(at: Instant, steal: [u32; 3], cpus: &str) -> CpuTimes {
        let line = |(cpu, steal)| format!("cpu{cpu} 1 2 3 4 5 6 7 {steal} 9 10\n");
        let lines: String = [0, 2, 3].into_iter().zip(steal).map(line).collect();
        let stat = files::cpu_ticks(&format!("cpu  1 2 3 4 5 6 7 999 9 10\n{lines}"));
        CpuTimes { at, steal: mean_ticks(&stat, &cpus.parse().unwrap(), STEAL), busy: None }
    }

    #[test]
    fn steal_is_a_share_of_the_named_cpus_and_unknown_for_an_offline_one() {
        let (start, end) = (Instant::now(), Duration::from_secs(2));
        let steal = |cpus| sample(start + end, [200, 40, 20], cpus).since(&sample(start, [0, 10, 10], cpus)).steal;
        assert_eq!(steal("2-3"), Reading::Value(Share(0.1)));
        assert_eq!(steal("1-2").value(), None);
    }
}
