//! The open counters of one pass, and their readings.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use corewise_host::{TierProcesses, process};
use corewise_model::counters::{CounterScope, CounterSeries};
use corewise_model::cpus::CpuList;
use corewise_model::reading::Reading;
use perf_event::{Counter, ReadFormat};

use super::events::{Catalogue, Device, EventSource};
use super::pmu::EventCode;
use crate::profiler::access;

const NO_COUNTERS: &str = "this host exposes no hardware counters, as is usual in a virtual machine";
const MULTIPLEXED: &str = "it was not counted all the time, since another program uses the counters";

const FORMAT: ReadFormat =
    ReadFormat::GROUP.union(ReadFormat::TOTAL_TIME_ENABLED).union(ReadFormat::TOTAL_TIME_RUNNING);

pub struct CounterGroups {
    pub with_kernel: bool,
    groups: Vec<CounterGroup>,
    series: BTreeMap<Key, Reading<Vec<u64>>>,
}

type Key = (String, CounterScope);

/// Counters that the kernel runs together or not at all.
struct CounterGroup {
    /// The first counter is the group leader.
    counters: Vec<Counter>,
    /// The series that each counter adds to.
    keys: Vec<Key>,
    scale: f64,
    /// How long the group had been multiplexed out at the first reading.
    idle_at_first: Option<Duration>,
}

impl CounterGroups {
    /// An event that cannot be counted gets a series that says why.
    pub fn open(catalogue: &Catalogue, events: &[String], tiers: &[TierProcesses]) -> Result<Self, String> {
        let mut groups =
            Self { with_kernel: access::can_observe_kernel(), groups: Vec::new(), series: BTreeMap::new() };
        let mut of_threads = Vec::new();
        let cpus = process::cpus(&Vec::from_iter(tiers.iter().flat_map(TierProcesses::pids)));
        for event in events {
            match countable(catalogue, event, &cpus) {
                Ok(EventSource::Threads(code)) => of_threads.push((event, code)),
                Ok(EventSource::Devices(devices)) => devices.iter().for_each(|device| groups.add_device(event, device)),
                Ok(EventSource::Absent(reason)) | Err(reason) => {
                    groups.fail((event.clone(), CounterScope::Kernel), &reason)
                }
            }
        }
        if !of_threads.is_empty() {
            for (tier, threads) in tiers.iter().zip(access::threads(tiers)?) {
                threads.into_iter().for_each(|thread| groups.add_thread(&of_threads, tier.tier(), thread));
            }
        }
        Ok(groups)
    }

    fn add_device(&mut self, event: &str, device: &Device) {
        let keys = vec![(event.to_owned(), CounterScope::Device(device.name.clone()))];
        let opened = open_device(device).map_err(|error| access::describe_error(&error, 0));
        self.add(opened.map(|counter| vec![counter]), keys, device.scale);
    }

    /// Opens a group for one thread. Threads and processes that it starts inherit the group.
    fn add_thread(&mut self, events: &[(&String, EventCode)], tier: &str, thread: i32) {
        let scopes = || {
            [CounterScope::Tier(tier.to_owned())].into_iter().chain(self.with_kernel.then_some(CounterScope::Kernel))
        };
        let keyed_codes =
            events.iter().flat_map(|&(event, code)| scopes().map(move |scope| ((event.clone(), scope), code)));
        let (keys, codes): (Vec<Key>, Vec<EventCode>) = keyed_codes.unzip();
        let open = || {
            let mut counters: Vec<Counter> = Vec::new();
            for ((_, scope), code) in keys.iter().zip(&codes) {
                let (mut builder, in_kernel) = (code.builder(), *scope == CounterScope::Kernel);
                builder.observe_pid(thread).inherit(true).exclude_kernel(!in_kernel).exclude_user(in_kernel);
                let counter = match counters.first_mut() {
                    Some(leader) => builder.enabled(true).build_with_group(leader)?,
                    None => builder.read_format(FORMAT).build()?,
                };
                counters.push(counter);
            }
            counters.first_mut().map_or(Ok(()), Counter::enable).map(|()| counters)
        };
        if let Some(opened) = access::unless_ended(open()).transpose() {
            self.add(opened.map_err(|error| access::describe_error(&error, 2)), keys, 1.0);
        }
    }

    fn add(&mut self, counters: Result<Vec<Counter>, String>, keys: Vec<Key>, scale: f64) {
        match counters {
            Ok(counters) => {
                for key in &keys {
                    self.series.entry(key.clone()).or_insert(Reading::Value(Vec::new()));
                }
                self.groups.push(CounterGroup { counters, keys, scale, idle_at_first: None });
            }
            Err(reason) => keys.into_iter().for_each(|key| self.fail(key, &reason)),
        }
    }

    fn fail(&mut self, key: Key, reason: &str) {
        self.series.insert(key, Reading::Unavailable(reason.to_owned()));
    }

    /// Adds a running total to each series.
    pub fn read(&mut self) {
        let mut totals = BTreeMap::<&Key, u64>::new();
        for group in &mut self.groups {
            match group.read() {
                Ok(counts) => {
                    group.keys.iter().zip(counts).for_each(|(key, count)| *totals.entry(key).or_default() += count)
                }
                Err(reason) => {
                    self.series.extend(group.keys.iter().map(|key| (key.clone(), Reading::Unavailable(reason.clone()))))
                }
            }
        }
        for (key, total) in totals {
            if let Some(Reading::Value(counts)) = self.series.get_mut(key) {
                counts.push(total);
            }
        }
    }

    pub fn into_series(self) -> Vec<CounterSeries> {
        self.series.into_iter().map(|((event, scope), counts)| CounterSeries { event, scope, counts }).collect()
    }
}

impl CounterGroup {
    fn read(&mut self) -> Result<Vec<u64>, String> {
        let read = self.counters[0].read_group().map_err(|error| format!("it could not be read: {error}"))?;
        let idle = read.time_enabled().unwrap_or_default().saturating_sub(read.time_running().unwrap_or_default());
        check_always_counted(&mut self.idle_at_first, idle)?;
        Ok(read.iter().map(|entry| (entry.value() as f64 * self.scale) as u64).collect())
    }
}

/// Rejects a multiplexed count, since scaling it up would only give an estimate.
fn check_always_counted(idle_at_first: &mut Option<Duration>, idle: Duration) -> Result<(), String> {
    // The kernel rotates multiplexed groups in slices of a millisecond or more.
    let waited = idle.saturating_sub(*idle_at_first.get_or_insert(idle)) > Duration::from_micros(500);
    if waited { Err(MULTIPLEXED.to_owned()) } else { Ok(()) }
}

fn open_device(device: &Device) -> io::Result<Counter> {
    let mut builder = device.code.builder();
    builder.any_pid().one_cpu(device.cpu).include_kernel().include_hv().read_format(FORMAT).enabled(true).build()
}

/// Resolves an event and, if it is counted per thread, checks that it opens on this thread.
pub fn countable(catalogue: &Catalogue, event: &str, cpus: &CpuList) -> Result<EventSource, String> {
    let try_open = |code: EventCode| code.builder().build().map(drop);
    match catalogue.source(event, cpus).map_err(|bad| bad.0)? {
        EventSource::Threads(code) => try_open(code).map(|()| EventSource::Threads(code)).map_err(|error| {
            let has_none = try_open(EventCode::new(0, 0)).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
            if has_none { NO_COUNTERS.to_owned() } else { access::describe_error(&error, 2) }
        }),
        EventSource::Absent(reason) => Err(reason),
        devices => Ok(devices),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_that_is_multiplexed_in_the_interval_is_rejected() {
        let mut first = None;
        let verdicts = [7, 7, 11].map(|idle| check_always_counted(&mut first, Duration::from_millis(idle)).is_ok());
        assert_eq!(verdicts, [true, true, false]);
    }
}
