//! The kernel's counters. What is made of them is stored with a trial, and so has to read back.

use std::time::Instant;

use corewise_host::nics;
use corewise_telemetry::host::HostLog;
use corewise_telemetry::thread_series::{ThreadSample, thread_series};
use corewise_telemetry::throttling::ThrottlingLog;
use corewise_telemetry::{pages, state};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{files, folder};

fn is_storable<T: Serialize + DeserializeOwned>(value: T) {
    let stored = serde_json::to_string(&value).unwrap();
    serde_json::from_str::<T>(&stored).expect(&stored);
}

/// What comes before and after the byte 1.
fn two_readings(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut readings = input.split(|&byte| byte == 1);
    readings.next().zip(readings.next())
}

pub fn counters(input: &[u8]) -> Option<()> {
    const FILES: [&str; 7] = [
        "proc/stat",
        "proc/interrupts",
        "proc/net/dev",
        "proc/diskstats",
        "proc/net/netstat",
        "proc/net/snmp",
        "proc/net/sockstat",
    ];
    let (before, after) = two_readings(input)?;
    let root = folder(files(&FILES, before));
    let mut log = HostLog::new(root.path(), Instant::now(), None);
    files(&FILES, after).for_each(|(name, bytes)| drop(std::fs::write(root.path().join(name), bytes)));
    log.read();
    let nics = nics(root.path());
    let series = [
        log.cpu_series().map(is_storable),
        log.queue_series(&nics).map(is_storable),
        log.nic_series(&nics).map(is_storable),
        log.disk_series().map(is_storable),
        log.tcp_series().map(is_storable),
    ];
    series.iter().all(Result::is_ok).then_some(())
}

/// `syscall` and `numa_maps`, and then any number of readings of `schedstat`, with a NUL after each.
pub fn thread(input: &[u8]) -> Option<()> {
    let text = String::from_utf8_lossy(input);
    let mut files = text.split('\0');
    is_storable(state::classify(files.next()?, || false));
    is_storable(pages::by_node(files.next()?));
    let samples = files.zip(0..).filter_map(|(schedstat, second)| ThreadSample::parse(schedstat, second.into(), 4096));
    thread_series(&samples.collect::<Vec<_>>(), 4).map(is_storable)
}

/// The cgroups of a process and their files, and after the byte 1 a later `cpu.stat`.
pub fn throttling(input: &[u8]) -> Option<()> {
    const FILES: [&str; 6] =
        ["cgroup", "a/cpu.max", "a/cpu.stat", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us", "cpu/cpu.stat"];
    let (before, after) = two_readings(input)?;
    let root = folder(files(&FILES, before));
    let mut quota =
        ThrottlingLog::find(root.path(), &std::fs::read_to_string(root.path().join("cgroup")).ok()?).ok()??;
    quota.read();
    for stat in ["a/cpu.stat", "cpu/cpu.stat"] {
        drop(std::fs::write(root.path().join(stat), after));
    }
    quota.read();
    quota.throttling().ok().map(is_storable)
}
