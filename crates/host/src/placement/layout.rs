//! The `placement.*` keys.

use corewise_model::placement::{Core, SiteLayout};
use corewise_model::settings::Settings;
use corewise_model::text::{self, BadInput, unknown};
use corewise_model::units::Count;
use corewise_model::{choice, refuse};

const HOSTS: &str = "placement.hosts";
pub(super) const ORDER: &str = "placement.order";
pub(super) const SMT: &str = "placement.smt";
pub(super) const WORKERS: &str = "placement.workers_per_core";
pub(super) const PIN: &str = "placement.pin";
pub(super) const REPLICAS: &str = "placement.replicas";
pub(super) const SITE: &str = "placement.site";
pub(super) const NICS: &str = "placement.nics";
pub(super) const MAPPING: &str = "placement.nic_mapping";

/// Each worker is a process or a thread, so a larger number is surely a typo.
const MAX_WORKERS_PER_CORE: u32 = 1024;

/// The parsed `placement.*` settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlacementSettings {
    /// How many of the study's hosts run the stack. None means all.
    pub hosts: Option<Count>,
    pub(super) order: CoreOrder,
    pub(super) smt: bool,
    pub(super) workers_per_core: Option<Count>,
    pub(super) pin: Pinning,
    pub(super) replicas: Domain,
    pub(super) site: SiteLayout,
    pub(super) nics: Vec<String>,
    pub(super) mapping: Option<NicMapping>,
}

choice! {
    pub enum CoreOrder("order") {
        Fill = "fill",
        Spread = "spread",
    }
}

choice! {
    pub enum Pinning("pinning") {
        Off = "off",
        Domain = "domain",
        Core = "core",
    }
}

choice! {
    /// A way to divide a machine.
    pub enum Domain("domain") {
        Machine = "1",
        Socket = "socket",
        Node = "node",
        Cache = "cache",
        Core = "core",
    }
}

choice! {
    pub enum NicMapping("mapping") {
        Direct = "direct",
        Indirect = "indirect",
    }
}

impl Domain {
    /// A key that is equal for all cores of one domain.
    pub(super) fn of(self, core: &Core) -> (i32, Option<usize>) {
        match self {
            Self::Machine => (0, None),
            Self::Socket => (core.package, None),
            Self::Node => (0, core.node),
            Self::Cache => (0, core.cache),
            Self::Core => (0, core.cpus.first().copied()),
        }
    }
}

impl PlacementSettings {
    /// `given` holds the `placement.*` keys, with their prefix.
    pub fn new(given: &Settings) -> Result<Self, BadInput> {
        given.iter().try_fold(Self::default(), |layout, (key, value)| layout.with(key, value))
    }

    pub(super) fn with(mut self, key: &str, value: &str) -> Result<Self, BadInput> {
        let read = match key {
            HOSTS => value.parse().map(|hosts| self.hosts = Some(hosts)),
            ORDER => value.parse().map(|order| self.order = order),
            SMT => switch(value).map(|smt| self.smt = smt),
            WORKERS => workers(value).map(|count| self.workers_per_core = Some(count)),
            PIN => value.parse().map(|pin| self.pin = pin),
            REPLICAS => domain(value).map(|domain| self.replicas = domain),
            SITE => value.parse().map(|site| self.site = site),
            NICS => names(value).map(|names| self.nics = names),
            MAPPING => value.parse().map(|mapping| self.mapping = Some(mapping)),
            _ => {
                let keys = [ORDER, SMT, WORKERS, PIN, REPLICAS, SITE, NICS, MAPPING, HOSTS];
                // The shared prefix is dropped, or any key would look like a near miss of all of them.
                let short = |key| str::trim_start_matches(key, "placement.");
                return Err(unknown("placement key", short(key), keys.map(short)).within(key));
            }
        };
        read.map(|()| self).map_err(|cause| cause.within(key))
    }
}

fn switch(text: &str) -> Result<bool, BadInput> {
    text::parse_switch(text).ok_or_else(|| BadInput(format!("'{text}' is neither true nor false")))
}

fn workers(text: &str) -> Result<Count, BadInput> {
    match text.parse() {
        Ok(Count(count)) if count <= MAX_WORKERS_PER_CORE => Ok(Count(count)),
        _ => refuse!("'{text}' is not a whole number from 1 to {MAX_WORKERS_PER_CORE}"),
    }
}

fn domain(text: &str) -> Result<Domain, BadInput> {
    match text.trim().parse::<u64>() {
        Ok(count) if count != 1 => refuse!("write 1, or what each replica gets: socket, node, cache or core"),
        _ => text.parse(),
    }
}

fn names(text: &str) -> Result<Vec<String>, BadInput> {
    let mut names: Vec<_> = text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect();
    names.sort();
    names.dedup();
    if names.is_empty() { refuse!("name the NICs, as in eth0,eth1") } else { Ok(names) }
}
