//! What an event's name means on this host. The models' own codes are those of perf's tables.

use std::fs;
use std::path::Path;

use corewise_model::counters::event::*;
use corewise_model::cpus::CpuList;
use corewise_model::text::{BadInput, nearest, unknown};

use super::pmu::{Code, Pmu};

// The types of perf_event.h.
const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CACHE: u32 = 3;
const RAW: u32 = 4;
/// Added to a cache's number, this counts the loads that miss it.
const MISSED: u64 = 1 << 16;
/// `PERF_PMU_TYPE_SHIFT`: where a generic event names its unit, on a CPU with several kinds of core.
const UNIT_SHIFT: u32 = 32;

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
const ON_ARM: [(&str, &str); 3] =
    [(CACHE_REFERENCES, "ll_cache_rd"), (CACHE_MISSES, "ll_cache_miss_rd"), (MEMORY_STALLS, "stall_backend_mem")];

const MIXED_CORES: &str = "the server runs on two kinds of core, which count apart; keep it to one kind";

/// An event, the start of the names of the units that count it, their terms for each part of it, and the bytes in each count.
const BY_DEVICE: [(&str, &str, &[&str], f64); 10] = [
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
    /// Whether the cores are AMD's Zen 2 to 5, which their unit does not say.
    is_zen: bool,
}

impl Catalogue {
    pub fn of_this_host() -> Self {
        Self::at(Path::new("/sys/bus/event_source/devices"), &cpuinfo())
    }

    pub fn at(folder: &Path, cpuinfo: &str) -> Self {
        let number = |label| cpu_fact(cpuinfo, label).and_then(|number| number.parse::<u32>().ok());
        let is_zen = cpu_fact(cpuinfo, "vendor_id") == Some("AuthenticAMD")
            && matches!(
                number("cpu family").zip(number("model")),
                Some((0x17, 0x30..) | (0x19, _) | (0x1a, ..0x30 | 0x40..0x50 | 0x60..0x80))
            );
        Self { units: Pmu::all(folder), is_zen }
    }

    /// A name, a raw code such as `r06a3`, or `unit/terms/`, for threads that run on `cpus`. With no CPUs, any kind of
    /// core will do.
    pub fn source(&self, name: &str, cpus: &CpuList) -> Result<Source, BadInput> {
        if let Some((unit, terms)) = name.split_once('/') {
            return self.of_unit(unit, terms.strip_suffix('/').unwrap_or(terms)).map_err(|bad| bad.within(name));
        }
        let raw = name.strip_prefix('r').and_then(|code| u64::from_str_radix(code.trim_start_matches("0x"), 16).ok());
        let generic = GENERIC.iter().find(|(event, _)| *event == name).map(|&(_, code)| code);
        match raw.map(|config| Code::new(RAW, config)).or(generic) {
            Some(code) if code.kind == SOFTWARE => Ok(Source::Threads(code)),
            code if code.is_some() || BY_CORE.iter().any(|(event, ..)| *event == name) => {
                Ok(self.of_cores(name, code, cpus))
            }
            _ if BY_DEVICE.iter().any(|(event, ..)| *event == name) => Ok(self.of_devices(name)),
            _ => {
                let refusal = unknown("event", name, GENERIC.iter().map(|(event, _)| *event));
                Err(BadInput(format!("{refusal} (a raw event is written r06a3 or cpu/event=0xa3,umask=6/)")))
            }
        }
    }

    /// An event of the cores. `usual` is its code where their model has none of its own.
    fn of_cores(&self, name: &str, usual: Option<Code>, cpus: &CpuList) -> Source {
        let kinds: Vec<_> = self.units.iter().filter(|unit| unit.name == "cpu" || unit.cores().is_some()).collect();
        let has_all = |unit: &&Pmu| kinds.len() == 1 || unit.cores().is_some_and(|own| cpus.without(&own).is_empty());
        // In reverse, `cpu_core` comes before `cpu_atom`.
        let unit = kinds.iter().copied().rfind(has_all);
        if let Some((unit, (_, own))) =
            unit.filter(|unit| unit.name.starts_with("armv")).zip(ON_ARM.iter().find(|it| it.0 == name))
        {
            let absent =
                |_| Source::Absent(format!("this Arm CPU lacks {own}, which counts it at the last cache level"));
            return unit.code(own).map_or_else(absent, Source::Threads);
        }
        let model = if self.is_zen { Some(ZEN.to_owned()) } else { unit.and_then(|unit| unit.read("caps/pmu_name")) };
        let own = BY_CORE
            .iter()
            .find(|(event, _, models)| *event == name && models.contains(&model.as_deref().unwrap_or("")));
        let Some(mut code) = own.map(|own| Code::new(RAW, own.1)).or(usual) else {
            return Source::Absent("corewise knows no such event of this CPU".to_owned());
        };
        match unit.and_then(Pmu::kind) {
            _ if kinds.len() < 2 => {}
            Some(kind) if code.kind == RAW => code.kind = kind,
            Some(kind) => code.configs[0] |= u64::from(kind) << UNIT_SHIFT,
            None => return Source::Absent(MIXED_CORES.to_owned()),
        }
        Source::Threads(code)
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
            let parts = units.flat_map(|unit| terms.iter().filter_map(move |part| Some((unit, unit.code(part).ok()?))));
            parts.flat_map(|(unit, code)| devices(unit, code, bytes)).collect::<Vec<_>>()
        });
        let absent = || Source::Absent("this host exposes no counter for it".to_owned());
        found.into_iter().find(|devices| !devices.is_empty()).map_or_else(absent, Source::Devices)
    }
}

fn devices(unit: &Pmu, code: Code, scale: f64) -> Vec<Device> {
    let device = |&cpu: &usize| Device { name: format!("{} at CPU {cpu}", unit.name), cpu, code, scale };
    unit.readers().unwrap_or_default().iter().map(device).collect()
}

pub fn cpuinfo() -> String {
    fs::read_to_string("/proc/cpuinfo").unwrap_or_default()
}

/// The first value under this label in the text of /proc/cpuinfo.
pub fn cpu_fact<'a>(cpuinfo: &'a str, label: &str) -> Option<&'a str> {
    let (_, value) = cpuinfo.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == label)?;
    Some(value.trim())
}
