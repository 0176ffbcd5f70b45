//! The open counters of one pass, and their readings.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use corewise_host::{Watch, process};
use corewise_model::counters::{Scope, Series};
use corewise_model::cpus::CpuList;
use corewise_model::measurement::Reading;
use perf_event::{Counter, ReadFormat};

use super::events::{Catalogue, Device, Source};
use super::pmu::Code;
use crate::profiler::access;

const NO_COUNTERS: &str = "this host exposes no hardware counters, as is usual in a virtual machine";
const MULTIPLEXED: &str = "it was not counted all the time, since another program uses the counters";

const FORMAT: ReadFormat =
    ReadFormat::GROUP.union(ReadFormat::TOTAL_TIME_ENABLED).union(ReadFormat::TOTAL_TIME_RUNNING);

pub struct Meters {
    pub with_kernel: bool,
    groups: Vec<Group>,
    series: BTreeMap<Key, Reading<Vec<u64>>>,
}

type Key = (String, Scope);

/// Counters that the kernel runs together or not at all.
struct Group {
    /// The first leads.
    counters: Vec<Counter>,
    /// The series that each adds to.
    keys: Vec<Key>,
    scale: f64,
    /// How long it had been kept off the hardware at the first reading.
    idle_at_first: Option<Duration>,
}

impl Meters {
    /// An event that cannot be counted gets a series that says why.
    pub fn open(catalogue: &Catalogue, events: &[String], tiers: &[Watch]) -> Result<Self, String> {
        let mut meters = Self { with_kernel: access::sees_kernel(), groups: Vec::new(), series: BTreeMap::new() };
        let mut of_threads = Vec::new();
        let cpus = process::cpus(&Vec::from_iter(tiers.iter().flat_map(Watch::pids)));
        for event in events {
            match countable(catalogue, event, &cpus) {
                Ok(Source::Threads(code)) => of_threads.push((event, code)),
                Ok(Source::Devices(devices)) => devices.iter().for_each(|device| meters.add_device(event, device)),
                Ok(Source::Absent(reason)) | Err(reason) => meters.fail((event.clone(), Scope::Kernel), &reason),
            }
        }
        if !of_threads.is_empty() {
            for (tier, threads) in tiers.iter().zip(access::threads(tiers)?) {
                threads.into_iter().for_each(|thread| meters.add_thread(&of_threads, tier.tier(), thread));
            }
        }
        Ok(meters)
    }

    fn add_device(&mut self, event: &str, device: &Device) {
        let keys = vec![(event.to_owned(), Scope::Device(device.name.clone()))];
        let opened = open_device(device).map_err(|error| access::refusal(&error, 0));
        self.add(opened.map(|counter| vec![counter]), keys, device.scale);
    }

    /// The group follows the threads and processes that this one starts.
    fn add_thread(&mut self, events: &[(&String, Code)], tier: &str, thread: i32) {
        let scopes = || [Scope::Tier(tier.to_owned())].into_iter().chain(self.with_kernel.then_some(Scope::Kernel));
        let wanted = events.iter().flat_map(|&(event, code)| scopes().map(move |scope| ((event.clone(), scope), code)));
        let (keys, codes): (Vec<Key>, Vec<Code>) = wanted.unzip();
        let open = || {
            let mut counters: Vec<Counter> = Vec::new();
            for ((_, scope), code) in keys.iter().zip(&codes) {
                let (mut builder, in_kernel) = (code.builder(), *scope == Scope::Kernel);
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
            self.add(opened.map_err(|error| access::refusal(&error, 2)), keys, 1.0);
        }
    }

    fn add(&mut self, counters: Result<Vec<Counter>, String>, keys: Vec<Key>, scale: f64) {
        match counters {
            Ok(counters) => {
                for key in &keys {
                    self.series.entry(key.clone()).or_insert(Reading::Value(Vec::new()));
                }
                self.groups.push(Group { counters, keys, scale, idle_at_first: None });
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

    pub fn into_series(self) -> Vec<Series> {
        self.series.into_iter().map(|((event, scope), counts)| Series { event, scope, counts }).collect()
    }
}

impl Group {
    fn read(&mut self) -> Result<Vec<u64>, String> {
        let read = self.counters[0].read_group().map_err(|error| format!("it could not be read: {error}"))?;
        let idle = read.time_enabled().unwrap_or_default().saturating_sub(read.time_running().unwrap_or_default());
        check_always_counted(&mut self.idle_at_first, idle)?;
        Ok(read.iter().map(|entry| (entry.value() as f64 * self.scale) as u64).collect())
    }
}

/// A count that is scaled up from part of the time is an estimate, and is refused.
fn check_always_counted(idle_at_first: &mut Option<Duration>, idle: Duration) -> Result<(), String> {
    // The kernel gives groups that share the hardware turns of a millisecond or more.
    let waited = idle.saturating_sub(*idle_at_first.get_or_insert(idle)) > Duration::from_micros(500);
    if waited { Err(MULTIPLEXED.to_owned()) } else { Ok(()) }
}

fn open_device(device: &Device) -> io::Result<Counter> {
    let mut builder = device.code.builder();
    builder.any_pid().one_cpu(device.cpu).include_kernel().include_hv().read_format(FORMAT).enabled(true).build()
}

/// An event's source, tried out on this thread where it is one for threads.
pub fn countable(catalogue: &Catalogue, event: &str, cpus: &CpuList) -> Result<Source, String> {
    let try_out = |code: Code| code.builder().build().map(drop);
    match catalogue.source(event, cpus).map_err(|bad| bad.0)? {
        Source::Threads(code) => try_out(code).map(|()| Source::Threads(code)).map_err(|error| {
            let has_none = try_out(Code::new(0, 0)).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
            if has_none { NO_COUNTERS.to_owned() } else { access::refusal(&error, 2) }
        }),
        Source::Absent(reason) => Err(reason),
        devices => Ok(devices),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_that_loses_its_turn_in_the_interval_is_refused() {
        let mut first = None;
        let verdicts = [7, 7, 11].map(|idle| check_always_counted(&mut first, Duration::from_millis(idle)).is_ok());
        assert_eq!(verdicts, [true, true, false]);
    }
}
