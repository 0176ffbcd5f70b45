//! A performance monitoring unit (PMU) as sysfs describes it, and its events in perf's syntax: `event=0xa3,umask=6`.

use std::path::{Path, PathBuf};

use corewise_host::files;
use corewise_model::cpus::CpuList;
use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use perf_event::Builder;
use perf_event::events::Raw;

const CONFIGS: [&str; 3] = ["config", "config1", "config2"];

/// The `type` and `config` fields of a `perf_event_attr`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EventCode {
    pub kind: u32,
    pub configs: [u64; 3],
}

impl EventCode {
    pub const fn new(kind: u32, config: u64) -> Self {
        Self { kind, configs: [config, 0, 0] }
    }

    pub fn builder(self) -> Builder<'static> {
        let [config, first, second] = self.configs;
        let mut builder = Builder::new(Raw::new(config).config1(first).config2(second));
        builder.attrs_mut().type_ = self.kind;
        builder
    }
}

pub struct Pmu {
    pub name: String,
    folder: PathBuf,
}

impl Pmu {
    pub fn all(folder: &Path) -> Vec<Self> {
        files::names(folder).into_iter().map(|name| Self { folder: folder.join(&name), name }).collect()
    }

    pub fn read(&self, file: &str) -> Option<String> {
        files::text(self.folder.join(file))
    }

    /// For an uncore PMU, one CPU of each package to read it from.
    pub fn uncore_cpus(&self) -> Option<CpuList> {
        self.read("cpumask")?.parse().ok()
    }

    /// For a core PMU on Arm or a hybrid CPU, the CPUs that it covers.
    pub fn cores(&self) -> Option<CpuList> {
        self.read("cpus")?.parse().ok()
    }

    /// The `perf_event_attr.type` of this PMU's events.
    pub fn kind(&self) -> Option<u32> {
        self.read("type")?.parse().ok()
    }

    /// Encodes `terms`: `field=value` pairs, and names of events that the PMU lists.
    pub fn code(&self, terms: &str) -> Result<EventCode, BadInput> {
        let mut code =
            EventCode::new(self.kind().ok_or_else(|| BadInput(format!("sysfs gives {} no type", self.name)))?, 0);
        let [events, fields] = ["events", "format"].map(|part| files::names(self.folder.join(part)));
        let listed = |term: &str| self.read(&format!("events/{}", events.iter().find(|name| *name == term)?));
        let terms: Vec<_> = terms.split(',').map(|term| listed(term.trim()).unwrap_or(term.to_owned())).collect();
        for term in terms.iter().flat_map(|terms| terms.split(',')) {
            let (field, value) = term.split_once('=').map_or((term.trim(), "1"), |(key, to)| (key.trim(), to.trim()));
            let known = fields.iter().map(String::as_str).chain(CONFIGS);
            if !known.clone().any(|name| name == field) {
                let events = events.iter().map(String::as_str).filter(|name| !name.contains('.'));
                return Err(unknown("term", field, known.chain(events)));
            }
            let layout = self.read(&format!("format/{field}")).unwrap_or_else(|| format!("{field}:0-63"));
            if place(number(value)?, &layout, &mut code).is_none() {
                return refuse!("{value} does not fit {field}, which is {layout}");
            }
        }
        Ok(code)
    }
}

fn number(text: &str) -> Result<u64, BadInput> {
    let parsed = match text.to_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    parsed.map_err(|_| BadInput(format!("'{text}' is not a number such as 6 or 0xa3")))
}

/// Spreads a value's bits, lowest first, over a layout such as `config:0-7,32-35`. None if some are left over.
fn place(mut value: u64, layout: &str, code: &mut EventCode) -> Option<()> {
    let (config, ranges) = layout.split_once(':')?;
    let config = &mut code.configs[CONFIGS.iter().position(|name| *name == config)?];
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        for bit in low.parse::<u32>().ok()?..=high.parse::<u32>().ok()?.min(63) {
            *config = *config & !(1 << bit) | (value & 1) << bit;
            value >>= 1;
        }
    }
    (value == 0).then_some(())
}
