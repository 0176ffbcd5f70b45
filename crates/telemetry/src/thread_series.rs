//! One thread's scheduler statistics, and the time series derived from them.

use corewise_model::telemetry::ThreadSeries;
use corewise_model::units::Share;

use crate::kernel_file::{counter, read};

/// A thread's counters at one time.
#[derive(Clone, Copy, Default)]
pub struct ThreadSample {
    /// Seconds since the recording began. `cpu` and `run_queue` are in seconds too.
    pub time: f64,
    pub cpu: f64,
    pub run_queue: f64,
    /// How many times the thread was scheduled onto a CPU.
    pub switches: f64,
    /// The resident set size of the thread's process, in bytes.
    pub memory: u64,
}

impl ThreadSample {
    /// None if the thread has ended.
    pub fn read(process: i32, thread: i32, time: f64, memory: u64) -> Option<Self> {
        Self::parse(&read(format!("/proc/{process}/task/{thread}/schedstat")).ok()?, time, memory)
    }

    pub fn parse(schedstat: &str, time: f64, memory: u64) -> Option<Self> {
        let mut numbers = schedstat.split_ascii_whitespace().map_while(counter);
        let (cpu, run_queue, switches) = (numbers.next()? / 1e9, numbers.next()? / 1e9, numbers.next()?);
        Some(Self { time, cpu, run_queue, switches, memory })
    }

    /// The increase since `earlier`, with the current memory. It is never negative, even if the thread id was reused.
    pub fn since(self, earlier: Self) -> Self {
        let grown = |figure: fn(Self) -> f64| (figure(self) - figure(earlier)).max(0.0);
        Self {
            time: grown(|sample| sample.time),
            cpu: grown(|sample| sample.cpu),
            run_queue: grown(|sample| sample.run_queue),
            switches: grown(|sample| sample.switches),
            memory: self.memory,
        }
    }
}

/// The thread's series, with adjacent periods merged to at most `max_periods`. None for a single period, which the
/// totals already describe.
pub fn thread_series(samples: &[ThreadSample], max_periods: usize) -> Option<ThreadSeries> {
    let all = samples.len().checked_sub(1)?;
    let periods = Some(all.min(max_periods)).filter(|&periods| periods > 1)?;
    let kept: Vec<_> = (0..=periods).map(|index| samples[index * all / periods]).collect();
    let each = |figure: fn(ThreadSample) -> u64| kept.windows(2).map(|pair| figure(pair[1].since(pair[0]))).collect();
    Some(ThreadSeries {
        times: kept.iter().map(|sample| (sample.time * 1e3).round() as u64).collect(),
        cpu: each(|period| thousandths(period.cpu, period.time)),
        run_queue: each(|period| thousandths(period.run_queue, period.time)),
        switches: each(|period| Share::of(period.switches, period.time).0.round() as u64),
        memory: each(|period| period.memory / 1024),
    })
}

/// Capped at 1000: the kernel accounts a time slice or a wait only when it ends, so a period can exceed its length.
fn thousandths(part: f64, whole: f64) -> u64 {
    (Share::of(part, whole).0.min(1.0) * 1e3).round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_periods_keep_their_totals() {
        let sample =
            |(time, cpu)| ThreadSample { time, cpu, run_queue: cpu / 2.0, switches: 100.0 * cpu, memory: 2048 };
        let samples = [(0.5, 7.0), (1.0, 7.0), (2.0, 8.0), (2.5, 8.25), (4.0, 8.5)].map(sample);
        assert_eq!(thread_series(&samples, 30).unwrap().cpu, [0, 1000, 500, 167]);
        let ThreadSeries { times, cpu, run_queue, switches, memory } = thread_series(&samples, 2).unwrap();
        assert_eq!(times, [500, 2000, 4000]);
        assert_eq!([cpu, run_queue, switches, memory], [[667, 250], [333, 125], [67, 25], [2, 2]]);
        assert_eq!([thread_series(&samples[..2], 30), thread_series(&[], 30)], [None, None]);
    }
}
