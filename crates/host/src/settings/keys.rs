//! Parses the `host.*` keys into the settings that a placement plan needs. It does no I/O.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use crate::Topology;
use corewise_model::cpus::CpuList;
use corewise_model::deployment::CpuQuota;
use corewise_model::placement::{PlacementPlan, nic_names};
use corewise_model::refuse;
use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, parse_switch, unknown};
use serde::{Deserialize, Serialize};

use crate::grouping::grouped;
use crate::settings::sysctl;

const SYSCTLS: &str = "host.sysctls";
const QUEUES: &str = "host.queues";
const IRQ: &str = "host.irq";
const RPS: &str = "host.rps";
const XPS: &str = "host.xps";
const OFFLINE: &str = "host.offline";
const FREQUENCY: &str = "host.frequency";
const STEERING: [&str; 4] = [QUEUES, IRQ, RPS, XPS];

/// The host settings of one deployment. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostSettings {
    pub(crate) sysctls: bool,
    pub(crate) queues: bool,
    pub(crate) irq: bool,
    pub(crate) rps: bool,
    pub(crate) xps: bool,
    /// The steering of each NIC, by name.
    pub(crate) nics: BTreeMap<String, NicSteering>,
    pub(crate) offline: CpuList,
    pub(crate) server: CpuList,
    /// The cap for the server's CPUs, except those of tiers that have their own.
    pub(crate) frequency: Option<Frequency>,
    pub(crate) tier_frequencies: BTreeMap<String, Frequency>,
    pub(crate) quota: Option<CpuQuota>,
}

/// Where one NIC's packets go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NicSteering {
    /// Distinct CPUs, which are assigned to the queues round-robin.
    pub queue_cpus: Vec<usize>,
    /// The CPUs of the replicas that the NIC serves.
    pub replica_cpus: CpuList,
}

impl HostSettings {
    /// Whether they apply to the processes of one stack, and so cannot serve two at once.
    pub fn are_for_one_stack(&self) -> bool {
        self.quota.is_some() || !self.tier_frequencies.is_empty()
    }

    /// For `--tune-host`. `given` holds the `host.*` keys, with their prefix.
    pub fn new(
        given: &Settings,
        quota: Option<CpuQuota>,
        topology: &Topology,
        plan: &PlacementPlan,
    ) -> Result<Self, BadInput> {
        let (nics, server) = (steering(plan), plan.server.clone());
        let mut settings =
            Self { sysctls: true, queues: true, irq: true, xps: true, nics, server, quota, ..Self::default() };
        for (key, value) in given {
            settings.parse_key(key, value, topology, plan)?;
        }
        match quota {
            Some(quota) if quota.cpus() > plan.server.len() as f64 => {
                refuse!("--cpu-quota is {quota}, more than the server's CPU {} can use; raise --cores", plan.server)
            }
            _ => Ok(settings),
        }
    }

    fn parse_key(&mut self, key: &str, value: &str, topology: &Topology, plan: &PlacementPlan) -> Result<(), BadInput> {
        let on = || match parse_switch(value) {
            Some(true) if STEERING.contains(&key) && self.nics.is_empty() => {
                refuse!("{key} is for the NICs that serve the stack, and there are none; name them with placement.nics")
            }
            Some(is_on) => Ok(is_on),
            None => refuse!("{key} must be true or false (or on or off), not '{value}'"),
        };
        // So that a comparison can have a side without a cap.
        let is_cap = !["false", "off", "no"].contains(&value.trim().to_lowercase().as_str());
        let cap = || is_cap.then(|| value.parse::<Frequency>()).transpose().map_err(|cause| cause.within(key));
        match (key, key.strip_prefix("host.").and_then(|name| name.strip_suffix("_frequency"))) {
            (SYSCTLS, _) => self.sysctls = on()?,
            (QUEUES, _) => self.queues = on()?,
            (IRQ, _) => self.irq = on()?,
            (RPS, _) => self.rps = on()?,
            (XPS, _) => self.xps = on()?,
            (OFFLINE, _) => self.offline = if on()? { self.unused(topology, plan) } else { CpuList::default() },
            (FREQUENCY, _) => self.frequency = cap()?,
            (_, Some(tier)) => self.tier_frequencies.extend(cap()?.map(|cap| (tier.to_owned(), cap))),
            _ => {
                let names = [SYSCTLS, QUEUES, IRQ, RPS, XPS, OFFLINE, FREQUENCY].map(without_prefix);
                // The shared prefix is dropped, or all keys would look alike.
                let message = unknown("host setting", without_prefix(key), names.into_iter().chain(["TIER_frequency"]));
                return Err(message.within(key));
            }
        }
        Ok(())
    }

    /// The CPUs to take offline. Those outside corewise's cpuset belong to others, and most machines need CPU 0.
    fn unused(&self, topology: &Topology, plan: &PlacementPlan) -> CpuList {
        let queues = self.nics.values().flat_map(|nic| &nic.queue_cpus);
        topology.allowed().without(&plan.server.iter().chain(&plan.loops).chain(queues).chain(&[0]).copied().collect())
    }

    /// Whether the server is moved to a cgroup with a quota of its own.
    pub fn has_quota(&self) -> bool {
        self.quota.is_some()
    }

    /// Describes each setting in one line.
    pub fn describe(&self) -> Vec<String> {
        let mut lines: Vec<_> =
            sysctl::all(self.nics.len()).filter(|_| self.sysctls).map(|one| one.describe()).collect();
        lines.extend((!self.offline.is_empty()).then(|| format!("CPU {} offline", self.offline)));
        for alike in grouped(&self.nics, |&(_, steering)| steering) {
            let NicSteering { queue_cpus, replica_cpus } = alike[0].1;
            let nic = nic_names(alike.iter().map(|(name, _)| name.as_str()));
            let (count, cpus) = (queue_cpus.len(), CpuList::from_iter(queue_cpus.iter().copied()));
            let queues = if count == 1 { "1 queue".to_owned() } else { format!("up to {count} queues") };
            let parts = [
                (self.queues, format!("{nic}: {queues}, and an even RSS table")),
                (self.irq, format!("{nic}: each queue's interrupt on one of CPU {cpus}")),
                (self.rps, format!("{nic}: RPS from each queue to CPU {replica_cpus}")),
                (self.xps, format!("{nic}: XPS to each queue from its CPU")),
            ];
            lines.extend(parts.into_iter().filter_map(|(is_set, line)| is_set.then_some(line)));
        }
        lines.extend(self.frequency.map(|cap| format!("CPU {} at {cap} or less", self.server)));
        lines
            .extend(self.tier_frequencies.iter().map(|(tier, cap)| format!("the {tier} tier's CPUs at {cap} or less")));
        lines.extend(self.quota.map(|quota| format!("a cgroup with a quota of {quota} CPU")));
        lines
    }
}

fn without_prefix(key: &str) -> &str {
    key.trim_start_matches("host.")
}

fn steering(plan: &PlacementPlan) -> BTreeMap<String, NicSteering> {
    let mut nics = BTreeMap::<_, NicSteering>::new();
    for replica in &plan.replicas {
        for (assignment, cpu) in replica.nics.iter().flat_map(|it| it.queue_cpus.iter().map(move |cpu| (it, cpu))) {
            let NicSteering { queue_cpus, replica_cpus } = nics.entry(assignment.nic.clone()).or_default();
            queue_cpus.extend((!queue_cpus.contains(cpu)).then_some(cpu));
            *replica_cpus = replica_cpus.iter().chain(replica.cpus.iter()).copied().collect();
        }
    }
    nics
}

/// The `host.*` keys that are worth varying under this plan. Each one's first value leaves the host unchanged.
pub fn choices(topology: &Topology, plan: &PlacementPlan) -> Vec<(String, Vec<String>)> {
    let steering = steering(plan);
    let nics = || topology.nics.iter().filter_map(|nic| Some((nic, steering.get(&nic.name)?)));
    let worth = [
        (SYSCTLS, true),
        (QUEUES, nics().any(|(nic, steering)| nic.receive_queues != steering.queue_cpus.len())),
        (IRQ, nics().any(|(nic, _)| !nic.interrupts.is_empty())),
        (RPS, nics().any(|(_, it)| it.replica_cpus.len() > 1 || it.replica_cpus[..] != it.queue_cpus)),
        (XPS, nics().any(|(nic, _)| nic.transmit_queues > 1)),
    ];
    let keys = worth.into_iter().filter_map(|(key, is_worth)| is_worth.then_some(key));
    keys.map(|key| (key.to_owned(), vec![false.to_string(), true.to_string()])).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frequency {
    pub kilohertz: u64,
}

impl FromStr for Frequency {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let typed = text.trim().to_lowercase();
        let in_unit = |(unit, scale): (&str, f64)| Some(typed.strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale);
        match [("ghz", 1e6), ("mhz", 1e3), ("khz", 1.0)].into_iter().find_map(in_unit) {
            Some(kilohertz @ 1e4..=1e8) => Ok(Self { kilohertz: kilohertz.round() as u64 }),
            _ => refuse!("'{text}' is not a CPU frequency, such as 1.8GHz or 800MHz"),
        }
    }
}

impl Display for Frequency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} GHz", self.kilohertz as f64 / 1e6)
    }
}
