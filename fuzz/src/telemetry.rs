//! The kernel's counters. The series derived from them are stored with a trial, so they must deserialise again.

use std::time::Instant;

use corewise_host::nics;
use corewise_telemetry::host::HostLog;
use corewise_telemetry::thread_series::{ThreadSample, thread_series};
use corewise_telemetry::throttling::ThrottlingLog;
use corewise_telemetry::{pages, state};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{files, folder};

fn assert_storable<T: Serialize + DeserializeOwned>(value: T) {
    let stored = serde_json::to_string(&value).unwrap();
    serde_json::from_str::<T>(&stored).expect(&stored);
}

/// Splits the input at the byte 1 into an earlier and a later reading.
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
        log.cpu_series().map(assert_storable),
        log.queue_series(&nics).map(assert_storable),
        log.nic_series(&nics).map(assert_storable),
        log.disk_series().map(assert_storable),
        log.tcp_series().map(assert_storable),
    ];
    series.iter().all(Result::is_ok).then_some(())
}

/// The input is `syscall`, `numa_maps` and any number of readings of `schedstat`, separated by NULs.
pub fn thread(input: &[u8]) -> Option<()> {
    let text = String::from_utf8_lossy(input);
    let mut files = text.split('\0');
    assert_storable(state::classify(files.next()?, || false));
    assert_storable(pages::by_node(files.next()?));
    let samples = files.zip(0..).filter_map(|(schedstat, second)| ThreadSample::parse(schedstat, second.into(), 4096));
    thread_series(&samples.collect::<Vec<_>>(), 4).map(assert_storable)
}

/// The input is a process's cgroups and their files, the byte 1, and a later `cpu.stat`.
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
    quota.throttling().ok().map(assert_storable)
}
