//! The readings of one thread, and the series that they come to.

use corewise_model::telemetry::Course;
use corewise_model::units::Share;

use crate::{counter, read};

/// A thread's counters at one time.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// Seconds, as are the next two.
    pub time: f64,
    pub cpu: f64,
    pub run_queue: f64,
    /// Each time that it got a CPU.
    pub switches: f64,
    /// The bytes of its process.
    pub memory: u64,
}

impl Moment {
    /// None if the thread has ended.
    pub fn read(process: i32, thread: i32, time: f64, memory: u64) -> Option<Self> {
        Self::parse(&read(format!("/proc/{process}/task/{thread}/schedstat")).ok()?, time, memory)
    }

    pub fn parse(schedstat: &str, time: f64, memory: u64) -> Option<Self> {
        let mut numbers = schedstat.split_ascii_whitespace().map_while(counter);
        let (cpu, run_queue, switches) = (numbers.next()? / 1e9, numbers.next()? / 1e9, numbers.next()?);
        Some(Self { time, cpu, run_queue, switches, memory })
    }

    /// What was added since then, with the memory as it is now. An id that was used again starts from less.
    pub fn since(self, earlier: Self) -> Self {
        let grown = |figure: fn(Self) -> f64| (figure(self) - figure(earlier)).max(0.0);
        Self {
            time: grown(|moment| moment.time),
            cpu: grown(|moment| moment.cpu),
            run_queue: grown(|moment| moment.run_queue),
            switches: grown(|moment| moment.switches),
            memory: self.memory,
        }
    }
}

/// Neighbouring periods are joined until there are at `most` so many. None for a single one, which the totals tell.
pub fn course(moments: &[Moment], most: usize) -> Option<Course> {
    let all = moments.len().checked_sub(1)?;
    let periods = Some(all.min(most)).filter(|&periods| periods > 1)?;
    let kept: Vec<_> = (0..=periods).map(|index| moments[index * all / periods]).collect();
    let each = |figure: fn(Moment) -> u64| kept.windows(2).map(|pair| figure(pair[1].since(pair[0]))).collect();
    Some(Course {
        times: kept.iter().map(|moment| (moment.time * 1e3).round() as u64).collect(),
        cpu: each(|period| thousandths(period.cpu, period.time)),
        run_queue: each(|period| thousandths(period.run_queue, period.time)),
        switches: each(|period| Share::of(period.switches, period.time).0.round() as u64),
        memory: each(|period| period.memory / 1024),
    })
}

/// The kernel adds a turn or a wait only as it ends, so a period can be given more than its length.
fn thousandths(part: f64, whole: f64) -> u64 {
    (Share::of(part, whole).0.min(1.0) * 1e3).round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_periods_keep_all_that_was_done_in_them() {
        let moment = |(time, cpu)| Moment { time, cpu, run_queue: cpu / 2.0, switches: 100.0 * cpu, memory: 2048 };
        let moments = [(0.5, 7.0), (1.0, 7.0), (2.0, 8.0), (2.5, 8.25), (4.0, 8.5)].map(moment);
        assert_eq!(course(&moments, 30).unwrap().cpu, [0, 1000, 500, 167]);
        let Course { times, cpu, run_queue, switches, memory } = course(&moments, 2).unwrap();
        assert_eq!(times, [500, 2000, 4000]);
        assert_eq!([cpu, run_queue, switches, memory], [[667, 250], [333, 125], [67, 25], [2, 2]]);
        assert_eq!([course(&moments[..2], 30), course(&[], 30)], [None, None]);
    }
}
