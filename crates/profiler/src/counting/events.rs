//! What an event's name means on this host. The models' own codes are those of Linux 6.1's perf.

use std::fs;
use std::path::Path;

use corewise_model::counters::event::*;
use corewise_model::text::{BadInput, nearest, unknown};

use super::pmu::{Code, Pmu};

// The types of perf_event.h.
const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CACHE: u32 = 3;
const RAW: u32 = 4;
/// Added to a cache's number, this counts the loads that miss it.
const MISSED: u64 = 1 << 16;

pub const FRONT_END_STALLS: &str = "stalled-cycles-frontend";
pub const BACK_END_STALLS: &str = "stalled-cycles-backend";
pub const BRANCH_STALLS: &str = "stalled-cycles-branch";
pub const REORDER_STALLS: &str = "stalled-cycles-reorder-buffer";
pub const SCHEDULER_STALLS: &str = "stalled-cycles-reservation-station";
pub const LOAD_STALLS: &str = "stalled-cycles-load-queue";
pub const STORE_STALLS: &str = "stalled-cycles-store-queue";

/// The kernel translates these for each model. Its clocks are left out: they cannot tell kernel from user.
const GENERIC: [(&str, Code); 23] = [
    (CYCLES, Code::new(HARDWARE, 0)),
    (INSTRUCTIONS, Code::new(HARDWARE, 1)),
    (CACHE_REFERENCES, Code::new(HARDWARE, 2)),
    (CACHE_MISSES, Code::new(HARDWARE, 3)),
    (BRANCHES, Code::new(HARDWARE, 4)),
    (BRANCH_MISSES, Code::new(HARDWARE, 5)),
    (FRONT_END_STALLS, Code::new(HARDWARE, 7)),
    (BACK_END_STALLS, Code::new(HARDWARE, 8)),
    ("ref-cycles", Code::new(HARDWARE, 9)),
    ("L1-dcache-loads", Code::new(CACHE, 0)),
    ("L1-dcache-load-misses", Code::new(CACHE, MISSED)),
    ("L1-icache-load-misses", Code::new(CACHE, 1 | MISSED)),
    ("LLC-loads", Code::new(CACHE, 2)),
    ("LLC-load-misses", Code::new(CACHE, 2 | MISSED)),
    (TLB_LOADS, Code::new(CACHE, 3)),
    (TLB_MISSES, Code::new(CACHE, 3 | MISSED)),
    ("iTLB-load-misses", Code::new(CACHE, 4 | MISSED)),
    (LOCAL_LOADS, Code::new(CACHE, 6)),
    (REMOTE_LOADS, Code::new(CACHE, 6 | MISSED)),
    ("page-faults", Code::new(SOFTWARE, 2)),
    ("context-switches", Code::new(SOFTWARE, 3)),
    ("cpu-migrations", Code::new(SOFTWARE, 4)),
    ("major-faults", Code::new(SOFTWARE, 6)),
];

/// Raw codes, with the cores that they are right for. They go before the generic ones.
const BY_CORE: [(&str, u64, &[&str]); 12] = [
    (MEMORY_STALLS, 0x0600_06a3, &["haswell", "broadwell", "skylake", "icelake", "sapphire_rapids"]),
    (BRANCH_STALLS, 0x0100_030d, &["haswell", "broadwell"]),
    (BRANCH_STALLS, 0x010d, &["skylake", "icelake"]),
    (BRANCH_STALLS, 0x01ad, &["sapphire_rapids"]),
    (REORDER_STALLS, 0x10a2, &["haswell", "broadwell"]),
    (REORDER_STALLS, 0x20af, &[ZEN]),
    (SCHEDULER_STALLS, 0x04a2, &["haswell", "broadwell"]),
    (STORE_STALLS, 0x08a2, &["haswell", "broadwell", "skylake", "icelake", "sapphire_rapids"]),
    (STORE_STALLS, 0x04ae, &[ZEN]),
    (LOAD_STALLS, 0x02ae, &[ZEN]),
    (LOCAL_LOADS, 0x0843, &[ZEN]),
    (REMOTE_LOADS, 0x4043, &[ZEN]),
];
const ZEN: &str = "zen 2 or 3";

/// An event, the start of the names of the units that count it, their terms for it, and the bytes in each count.
const BY_DEVICE: [(&str, &str, &str, f64); 8] = [
    (MEMORY_READ, "uncore_imc", "cas_count_read", 64.0),
    (MEMORY_WRITTEN, "uncore_imc", "cas_count_write", 64.0),
    (MEMORY_READ, "uncore_imc_free_running", "data_read", 64.0),
    (MEMORY_WRITTEN, "uncore_imc_free_running", "data_write", 64.0),
    (MEMORY_READ, "amd_umc", "event=0x0a,rdwrmask=1", 64.0),
    (MEMORY_WRITTEN, "amd_umc", "event=0x0a,rdwrmask=2", 64.0),
    // Nine flits carry a cache line.
    (INTERCONNECT, "uncore_upi", "event=0x02,umask=0x0f", 64.0 / 9.0),
    (INTERCONNECT, "uncore_qpi", "event=0x00,umask=0x02", 8.0),
];

#[derive(Debug, PartialEq)]
pub enum Source {
    /// It is counted for each of the server's threads.
    Threads(Code),
    Devices(Vec<Device>),
    /// A valid name, and why it is of no use here.
    Absent(String),
}

#[derive(Debug, PartialEq)]
pub struct Device {
    pub name: String,
    pub cpu: usize,
    pub code: Code,
    pub scale: f64,
}

pub struct Catalogue {
    units: Vec<Pmu>,
    core: String,
}

impl Catalogue {
    pub fn of_this_host() -> Self {
        let number = |fact| cpu_fact(fact).and_then(|number| number.parse::<u32>().ok());
        let is_zen = cpu_fact("vendor_id").is_some_and(|vendor| vendor == "AuthenticAMD")
            && matches!(number("cpu family").zip(number("model")), Some((0x17, 0x30..) | (0x19, ..0x10 | 0x20..0x60)));
        let listed = Self::at(Path::new("/sys/bus/event_source/devices"));
        Self { core: if is_zen { ZEN.to_owned() } else { listed.core }, ..listed }
    }

    pub fn at(folder: &Path) -> Self {
        let units = Pmu::all(folder);
        let core = units.iter().find(|unit| unit.name == "cpu").and_then(|cpu| cpu.read("caps/pmu_name"));
        Self { core: core.unwrap_or_default(), units }
    }

    /// A name, a raw code such as `r06a3`, or `unit/terms/`.
    pub fn source(&self, name: &str) -> Result<Source, BadInput> {
        if let Some((unit, terms)) = name.split_once('/') {
            return self.of_unit(unit, terms.strip_suffix('/').unwrap_or(terms)).map_err(|bad| bad.within(name));
        }
        let raw = name.strip_prefix('r').and_then(|code| u64::from_str_radix(code.trim_start_matches("0x"), 16).ok());
        let own = BY_CORE.iter().find(|(event, _, cores)| *event == name && cores.contains(&self.core.as_str()));
        let generic = GENERIC.iter().find(|(event, _)| *event == name).map(|&(_, code)| code);
        if let Some(code) = raw.or(own.map(|own| own.1)).map(|config| Code::new(RAW, config)).or(generic) {
            Ok(Source::Threads(code))
        } else if BY_CORE.iter().any(|(event, ..)| *event == name) {
            Ok(Source::Absent("corewise knows no such event of this CPU".to_owned()))
        } else if BY_DEVICE.iter().any(|(event, ..)| *event == name) {
            Ok(self.of_devices(name))
        } else {
            let refusal = unknown("event", name, GENERIC.iter().map(|(event, _)| *event));
            Err(BadInput(format!("{refusal} (a raw event is written r06a3 or cpu/event=0xa3,umask=6/)")))
        }
    }

    fn of_unit(&self, name: &str, terms: &str) -> Result<Source, BadInput> {
        let names = || self.units.iter().map(|unit| unit.name.as_str());
        match self.units.iter().find(|unit| unit.name == name) {
            Some(unit) if unit.readers().is_some() => Ok(Source::Devices(devices(unit, unit.code(terms)?, 1.0))),
            Some(unit) => Ok(Source::Threads(unit.code(terms)?)),
            None if nearest(name, names()).is_some() => Err(unknown("counter unit", name, names())),
            None => Ok(Source::Absent(format!("this host has no counter unit named {name}"))),
        }
    }

    /// From the first kind of unit that has the event, since a host can have several that count the same traffic.
    fn of_devices(&self, name: &str) -> Source {
        let found = BY_DEVICE.iter().filter(|(event, ..)| *event == name).map(|&(_, kind, terms, bytes)| {
            let units = self.units.iter().filter(|unit| unit.name.starts_with(kind));
            units.filter_map(|unit| Some(devices(unit, unit.code(terms).ok()?, bytes))).flatten().collect::<Vec<_>>()
        });
        let absent = || Source::Absent("this host exposes no counter for it".to_owned());
        found.into_iter().find(|devices| !devices.is_empty()).map_or_else(absent, Source::Devices)
    }
}

fn devices(unit: &Pmu, code: Code, scale: f64) -> Vec<Device> {
    let device = |&cpu: &usize| Device { name: format!("{} at CPU {cpu}", unit.name), cpu, code, scale };
    unit.readers().unwrap_or_default().iter().map(device).collect()
}

/// The first value under this label in /proc/cpuinfo.
pub fn cpu_fact(label: &str) -> Option<String> {
    let facts = fs::read_to_string("/proc/cpuinfo").ok()?;
    let (_, value) = facts.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == label)?;
    Some(value.trim().to_owned())
}
