//! Resolves event names to this host's perf events. Model-specific codes come from perf's event tables.

use std::fs;
use std::path::Path;

use corewise_model::counters::event::*;
use corewise_model::cpus::CpuList;
use corewise_model::text::{BadInput, nearest_spelling, unknown};

use super::pmu::{EventCode, Pmu};

// The types of perf_event.h.
const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CACHE: u32 = 3;
const RAW: u32 = 4;
/// Added to a cache's number, this counts the loads that miss it.
const CACHE_RESULT_MISS: u64 = 1 << 16;
/// `PERF_PMU_TYPE_SHIFT`: where a generic event names its unit, on a CPU with several kinds of core.
const PMU_TYPE_SHIFT: u32 = 32;

pub const FRONT_END_STALLS: &str = "stalled-cycles-frontend";
pub const BACK_END_STALLS: &str = "stalled-cycles-backend";
pub const BRANCH_STALLS: &str = "stalled-cycles-branch";
pub const REORDER_STALLS: &str = "stalled-cycles-reorder-buffer";
pub const SCHEDULER_STALLS: &str = "stalled-cycles-reservation-station";
pub const LOAD_STALLS: &str = "stalled-cycles-load-queue";
pub const STORE_STALLS: &str = "stalled-cycles-store-queue";

/// Generic events, which the kernel maps to each CPU model. Its clocks are left out: they do not separate kernel and
/// user time.
const GENERIC_EVENTS: [(&str, EventCode); 23] = [
    (CYCLES, EventCode::new(HARDWARE, 0)),
    (INSTRUCTIONS, EventCode::new(HARDWARE, 1)),
    (CACHE_REFERENCES, EventCode::new(HARDWARE, 2)),
    (CACHE_MISSES, EventCode::new(HARDWARE, 3)),
    (BRANCHES, EventCode::new(HARDWARE, 4)),
    (BRANCH_MISSES, EventCode::new(HARDWARE, 5)),
    (FRONT_END_STALLS, EventCode::new(HARDWARE, 7)),
    (BACK_END_STALLS, EventCode::new(HARDWARE, 8)),
    ("ref-cycles", EventCode::new(HARDWARE, 9)),
    ("L1-dcache-loads", EventCode::new(CACHE, 0)),
    ("L1-dcache-load-misses", EventCode::new(CACHE, CACHE_RESULT_MISS)),
    ("L1-icache-load-misses", EventCode::new(CACHE, 1 | CACHE_RESULT_MISS)),
    ("LLC-loads", EventCode::new(CACHE, 2)),
    ("LLC-load-misses", EventCode::new(CACHE, 2 | CACHE_RESULT_MISS)),
    (TLB_LOADS, EventCode::new(CACHE, 3)),
    (TLB_MISSES, EventCode::new(CACHE, 3 | CACHE_RESULT_MISS)),
    ("iTLB-load-misses", EventCode::new(CACHE, 4 | CACHE_RESULT_MISS)),
    (LOCAL_LOADS, EventCode::new(CACHE, 6)),
    (REMOTE_LOADS, EventCode::new(CACHE, 6 | CACHE_RESULT_MISS)),
    ("page-faults", EventCode::new(SOFTWARE, 2)),
    ("context-switches", EventCode::new(SOFTWARE, 3)),
    ("cpu-migrations", EventCode::new(SOFTWARE, 4)),
    ("major-faults", EventCode::new(SOFTWARE, 6)),
];

/// Raw codes, with the microarchitectures that they apply to. They take precedence over the generic events.
const RAW_EVENTS: [(&str, u64, &[&str]); 12] = [
    (MEMORY_STALLS, 0x0600_06a3, &["haswell", "broadwell", "skylake", "icelake", "sapphire_rapids", "granite_rapids"]),
    (BRANCH_STALLS, 0x0100_030d, &["haswell", "broadwell"]),
    (BRANCH_STALLS, 0x010d, &["skylake", "icelake"]),
    (BRANCH_STALLS, 0x01ad, &["sapphire_rapids", "granite_rapids"]),
    (REORDER_STALLS, 0x10a2, &["haswell", "broadwell"]),
    (REORDER_STALLS, 0x20af, &[ZEN]),
    (SCHEDULER_STALLS, 0x04a2, &["haswell", "broadwell"]),
    (STORE_STALLS, 0x08a2, &["haswell", "broadwell", "skylake", "icelake", "sapphire_rapids", "granite_rapids"]),
    (STORE_STALLS, 0x04ae, &[ZEN]),
    (LOAD_STALLS, 0x02ae, &[ZEN]),
    (LOCAL_LOADS, 0x0843, &[ZEN]),
    (REMOTE_LOADS, 0x4043, &[ZEN]),
];
const ZEN: &str = "zen 2 to 5";

/// Arm's own names for these. The kernel's generic cache events count the first level there.
const ARM_EVENTS: [(&str, &str); 3] =
    [(CACHE_REFERENCES, "ll_cache_rd"), (CACHE_MISSES, "ll_cache_miss_rd"), (MEMORY_STALLS, "stall_backend_mem")];

const MIXED_CORES: &str = "the server runs on two kinds of core, which count apart; keep it to one kind";

/// Uncore events: the name, the prefix of the PMUs that count it, the terms of each part, and the bytes per count.
const UNCORE_EVENTS: [(&str, &str, &[&str], f64); 10] = [
    (MEMORY_READ, "uncore_imc", &["cas_count_read"], 64.0),
    (MEMORY_WRITTEN, "uncore_imc", &["cas_count_write"], 64.0),
    // Granite Rapids counts the two halves of a channel apart.
    (MEMORY_READ, "uncore_imc", &["cas_count_read_sch0", "cas_count_read_sch1"], 64.0),
    (MEMORY_WRITTEN, "uncore_imc", &["cas_count_write_sch0", "cas_count_write_sch1"], 64.0),
    (MEMORY_READ, "uncore_imc_free_running", &["data_read"], 64.0),
    (MEMORY_WRITTEN, "uncore_imc_free_running", &["data_write"], 64.0),
    (MEMORY_READ, "amd_umc", &["event=0x0a,rdwrmask=1"], 64.0),
    (MEMORY_WRITTEN, "amd_umc", &["event=0x0a,rdwrmask=2"], 64.0),
    // Nine flits carry a cache line.
    (INTERCONNECT, "uncore_upi", &["event=0x02,umask=0x0f"], 64.0 / 9.0),
    (INTERCONNECT, "uncore_qpi", &["event=0x00,umask=0x02"], 8.0),
];

#[derive(Debug, PartialEq)]
pub enum EventSource {
    /// The event is counted for each of the server's threads.
    Threads(EventCode),
    Devices(Vec<Device>),
    /// The name is valid, but the event cannot be counted here, for this reason.
    Absent(String),
}

#[derive(Debug, PartialEq)]
pub struct Device {
    pub name: String,
    pub cpu: usize,
    pub code: EventCode,
    pub scale: f64,
}

pub struct Catalogue {
    units: Vec<Pmu>,
    /// Whether the cores are AMD's Zen 2 to 5, which sysfs does not say.
    is_zen: bool,
}

impl Catalogue {
    pub fn of_this_host() -> Self {
        Self::at(Path::new("/sys/bus/event_source/devices"), &cpuinfo())
    }

    pub fn at(folder: &Path, cpuinfo: &str) -> Self {
        let number = |label| cpuinfo_field(cpuinfo, label).and_then(|number| number.parse::<u32>().ok());
        let is_zen = cpuinfo_field(cpuinfo, "vendor_id") == Some("AuthenticAMD")
            && matches!(
                number("cpu family").zip(number("model")),
                Some((0x17, 0x30..) | (0x19, _) | (0x1a, ..0x30 | 0x40..0x50 | 0x60..0x80))
            );
        Self { units: Pmu::all(folder), is_zen }
    }

    /// Resolves a name, a raw code such as `r06a3`, or `unit/terms/`, for threads that run on `cpus`. If `cpus` is
    /// empty, any kind of core will do.
    pub fn source(&self, name: &str, cpus: &CpuList) -> Result<EventSource, BadInput> {
        if let Some((unit, terms)) = name.split_once('/') {
            return self.of_unit(unit, terms.strip_suffix('/').unwrap_or(terms)).map_err(|bad| bad.within(name));
        }
        let raw = name.strip_prefix('r').and_then(|code| u64::from_str_radix(code.trim_start_matches("0x"), 16).ok());
        let generic = GENERIC_EVENTS.iter().find(|(event, _)| *event == name).map(|&(_, code)| code);
        match raw.map(|config| EventCode::new(RAW, config)).or(generic) {
            Some(code) if code.kind == SOFTWARE => Ok(EventSource::Threads(code)),
            code if code.is_some() || RAW_EVENTS.iter().any(|(event, ..)| *event == name) => {
                Ok(self.of_cores(name, code, cpus))
            }
            _ if UNCORE_EVENTS.iter().any(|(event, ..)| *event == name) => Ok(self.of_devices(name)),
            _ => {
                let error = unknown("event", name, GENERIC_EVENTS.iter().map(|(event, _)| *event));
                Err(BadInput(format!("{error} (a raw event is written r06a3 or cpu/event=0xa3,umask=6/)")))
            }
        }
    }

    /// Resolves a core event. `generic` is its code where the CPU model has no specific one.
    fn of_cores(&self, name: &str, generic: Option<EventCode>, cpus: &CpuList) -> EventSource {
        let kinds: Vec<_> = self.units.iter().filter(|unit| unit.name == "cpu" || unit.cores().is_some()).collect();
        let has_all = |unit: &&Pmu| kinds.len() == 1 || unit.cores().is_some_and(|own| cpus.without(&own).is_empty());
        // In reverse, `cpu_core` comes before `cpu_atom`.
        let unit = kinds.iter().copied().rfind(has_all);
        if let Some((unit, (_, own))) =
            unit.filter(|unit| unit.name.starts_with("armv")).zip(ARM_EVENTS.iter().find(|it| it.0 == name))
        {
            let absent =
                |_| EventSource::Absent(format!("this Arm CPU lacks {own}, which counts it at the last cache level"));
            return unit.code(own).map_or_else(absent, EventSource::Threads);
        }
        let model = if self.is_zen { Some(ZEN.to_owned()) } else { unit.and_then(|unit| unit.read("caps/pmu_name")) };
        let model = model.unwrap_or_default();
        let own = RAW_EVENTS.iter().find(|(event, _, models)| *event == name && models.contains(&model.as_str()));
        let Some(mut code) = own.map(|own| EventCode::new(RAW, own.1)).or(generic) else {
            return EventSource::Absent("corewise knows no such event of this CPU".to_owned());
        };
        match unit.and_then(Pmu::kind) {
            _ if kinds.len() < 2 => {}
            Some(kind) if code.kind == RAW => code.kind = kind,
            Some(kind) => code.configs[0] |= u64::from(kind) << PMU_TYPE_SHIFT,
            None => return EventSource::Absent(MIXED_CORES.to_owned()),
        }
        EventSource::Threads(code)
    }

    fn of_unit(&self, name: &str, terms: &str) -> Result<EventSource, BadInput> {
        let names = || self.units.iter().map(|unit| unit.name.as_str());
        match self.units.iter().find(|unit| unit.name == name) {
            Some(unit) if unit.uncore_cpus().is_some() => {
                Ok(EventSource::Devices(devices(unit, unit.code(terms)?, 1.0)))
            }
            Some(unit) => Ok(EventSource::Threads(unit.code(terms)?)),
            None if nearest_spelling(name, names()).is_some() => Err(unknown("counter unit", name, names())),
            None => Ok(EventSource::Absent(format!("this host has no counter unit named {name}"))),
        }
    }

    /// Resolves an uncore event on the first kind of PMU that has it, since several kinds may count the same traffic.
    fn of_devices(&self, name: &str) -> EventSource {
        let found = UNCORE_EVENTS.iter().filter(|(event, ..)| *event == name).map(|&(_, kind, terms, bytes)| {
            let units = self.units.iter().filter(|unit| unit.name.starts_with(kind));
            let parts = units.flat_map(|unit| terms.iter().filter_map(move |part| Some((unit, unit.code(part).ok()?))));
            parts.flat_map(|(unit, code)| devices(unit, code, bytes)).collect::<Vec<_>>()
        });
        let absent = || EventSource::Absent("this host exposes no counter for it".to_owned());
        found.into_iter().find(|devices| !devices.is_empty()).map_or_else(absent, EventSource::Devices)
    }
}

fn devices(unit: &Pmu, code: EventCode, scale: f64) -> Vec<Device> {
    let device = |&cpu: &usize| Device { name: format!("{} at CPU {cpu}", unit.name), cpu, code, scale };
    unit.uncore_cpus().unwrap_or_default().iter().map(device).collect()
}

pub fn cpuinfo() -> String {
    fs::read_to_string("/proc/cpuinfo").unwrap_or_default()
}

/// The first value under this label in the text of /proc/cpuinfo.
pub fn cpuinfo_field<'a>(cpuinfo: &'a str, label: &str) -> Option<&'a str> {
    let (_, value) = cpuinfo.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == label)?;
    Some(value.trim())
}
