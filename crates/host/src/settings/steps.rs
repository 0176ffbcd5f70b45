//! From what is wanted to the knobs of a host as it is now. Nothing here writes.

use std::collections::BTreeMap;

use corewise_model::cpus::CpuList;
use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use corewise_model::tuning::Applied;

use crate::settings::host::{CGROUPS, Host, POLICIES};
use crate::settings::knob::{self, Knob, OFF, ON};
use crate::settings::sysctl;
use crate::settings::wanted::{Frequency, Steering, Wanted};

/// The period that container runtimes give a quota, in microseconds.
const PERIOD: f64 = 100_000.0;

/// A knob and the value that it should have.
pub type Step = (Knob, String);

impl Wanted {
    pub(crate) fn sysctl_steps(&self, host: &Host) -> Vec<Step> {
        let step = |sysctl: sysctl::Sysctl| {
            let knob = Knob::Sysctl { name: sysctl.name.to_owned() };
            let value = sysctl.value(&host.read(&knob).unwrap_or_default());
            (knob, value)
        };
        sysctl::all(self.nics.len()).filter(|_| self.sysctls).map(step).collect()
    }

    pub(crate) fn offline_steps(&self) -> Vec<Step> {
        self.offline.iter().map(|&cpu| (Knob::Online { cpu }, OFF.to_owned())).collect()
    }

    /// A NIC whose queues are fixed has no such step: its RSS table leaves the spare ones idle.
    pub(crate) fn queue_steps(&self, host: &Host) -> Vec<Step> {
        let step = |nic: &String| Some((Knob::Queues { nic: nic.clone() }, self.queue_count(host, nic)?.to_string()));
        self.nics.keys().filter_map(step).collect()
    }

    pub(crate) fn queue_count(&self, host: &Host, nic: &str) -> Option<usize> {
        let most = host.queues(nic).ok().filter(|queues| self.queues && queues.most > 1)?.most;
        Some(self.nics.get(nic)?.queue_cpus.len().min(most))
    }

    /// For NICs that have as many queues as `count` says, or else as many as now.
    pub(crate) fn steering_steps(&self, host: &Host, count: impl Fn(&str) -> Option<usize>) -> Vec<Step> {
        let mut steps = Vec::new();
        for (nic, Steering { queue_cpus, fed }) in &self.nics {
            let queues = |direction| count(nic).unwrap_or_else(|| host.queues_in_use(nic, direction));
            let (receiving, sending) = (queues("rx-"), queues("tx-"));
            let cpu_of = |queue: usize| queue_cpus[queue % queue_cpus.len()].to_string();
            let table = Knob::Rss { nic: nic.clone() };
            if self.queues && host.read(&table).is_ok() {
                steps.push((table, knob::even(receiving.min(queue_cpus.len()))));
            }
            if self.irq {
                let used = interrupts(host, nic).into_iter().filter(|(_, queue)| *queue < receiving.max(sending));
                steps.extend(used.map(|(number, queue)| (host.interrupt(number), cpu_of(queue))));
            }
            if self.rps {
                steps.extend((0..receiving).map(|queue| (Knob::Rps { nic: nic.clone(), queue }, fed.to_string())));
            }
            // With one queue there is nothing to choose, and no knob.
            if self.xps && sending > 1 {
                steps.extend((0..sending).map(|queue| (Knob::Xps { nic: nic.clone(), queue }, cpu_of(queue))));
            }
        }
        steps
    }

    /// For each NIC whose interrupts should be placed and are not to be found.
    pub(crate) fn unplaced(&self, host: &Host) -> Vec<Applied> {
        let unplaced = |(nic, steering): (&String, &Steering)| Applied {
            setting: format!("the interrupts of {nic}"),
            before: None,
            wanted: CpuList::from_iter(steering.queue_cpus.iter().copied()).to_string(),
            found: None,
            error: Some(format!("/proc/interrupts shows no queue of {nic}")),
        };
        self.nics.iter().filter(|(nic, _)| self.irq && interrupts(host, nic).is_empty()).map(unplaced).collect()
    }

    pub(crate) fn quota_steps(&self, host: &Host) -> Result<Vec<Step>, BadInput> {
        let Some(quota) = self.quota else { return Ok(Vec::new()) };
        let controllers = host.text(&format!("{CGROUPS}/cgroup.controllers")).unwrap_or_default();
        if !controllers.split(' ').any(|name| name == "cpu") {
            return refuse!(
                "--cpu-quota needs root, and the cpu controller of cgroup version 2, which this host lacks"
            );
        }
        let limit = format!("{:.0} {PERIOD}", quota.cpus() * PERIOD);
        Ok(vec![(Knob::CpuController, ON.to_owned()), (Knob::Quota, limit)])
    }

    /// For `tiers` that run on those CPUs.
    pub(crate) fn frequency_steps(&self, host: &Host, tiers: &BTreeMap<&str, CpuList>) -> Result<Vec<Step>, BadInput> {
        let clocks = host.clocks();
        let policies = |cpus: &CpuList| match cpus.without(&clocks.iter().flat_map(|clock| clock.1.to_vec()).collect())
        {
            fixed if !fixed.is_empty() => refuse!("this host has no frequency control (cpufreq) for CPU {fixed}"),
            _ => {
                Ok(Vec::from_iter(clocks.iter().filter(|clock| !clock.1.common(cpus).is_empty()).map(|clock| clock.0)))
            }
        };
        let mut caps = BTreeMap::new();
        if let Some(cap) = self.frequency {
            caps.extend(policies(&self.server)?.into_iter().map(|policy| (policy, cap)));
        }
        for (tier, &cap) in self.tier_frequencies.iter().filter(|_| !tiers.is_empty()) {
            let key = format!("host.{tier}_frequency");
            let cpus = tiers.get(&**tier).ok_or_else(|| unknown("tier", tier, tiers.keys().copied()).within(&key))?;
            let own = policies(cpus)?;
            for (other, cpus) in tiers.iter().filter(|(other, _)| self.tier_frequencies.get(**other) != Some(&cap)) {
                if policies(cpus)?.iter().any(|policy| own.contains(policy)) {
                    let remedy = "give each its own cores, or both the same cap";
                    return refuse!("{key} would also cap the {other} tier, which shares its clock; {remedy}");
                }
            }
            caps.extend(own.into_iter().map(|policy| (policy, cap)));
        }
        caps.into_iter().map(|(policy, cap)| frequency_step(host, policy, cap)).collect()
    }
}

fn frequency_step(host: &Host, policy: usize, cap: Frequency) -> Result<Step, BadInput> {
    let numbers = |file: &str| {
        let text = host.text(&format!("{POLICIES}/policy{policy}/{file}")).unwrap_or_default();
        Vec::from_iter(text.split(' ').filter_map(|word| word.parse::<u64>().ok()))
    };
    let (knob, wanted) = (Knob::Frequency { policy }, cap.kilohertz.to_string());
    let out_of_reach = |offer| refuse!("a frequency cap of {cap} is out of reach: these CPUs run at {offer}");
    // A driver with a table, such as acpi-cpufreq, rounds a cap down to its next entry.
    let mut table = numbers("scaling_available_frequencies");
    table.sort_unstable();
    if let Some(nearest) = table.iter().min_by_key(|entry| entry.abs_diff(cap.kilohertz)).map(u64::to_string) {
        let offer = Vec::from_iter(table.iter().map(|&kilohertz| Frequency { kilohertz }.to_string())).join(", ");
        return if knob.agrees(&wanted, &nearest) { Ok((knob, nearest)) } else { out_of_reach(offer) };
    }
    match (&numbers("cpuinfo_min_freq")[..], &numbers("cpuinfo_max_freq")[..]) {
        (&[least], &[most]) if !(least..=most).contains(&cap.kilohertz) => {
            out_of_reach(format!("{} to {}", Frequency { kilohertz: least }, Frequency { kilohertz: most }))
        }
        _ => Ok((knob, wanted)),
    }
}

/// The numbers of a NIC's interrupts, each with its queue. They are read anew, since a change of queues renumbers them.
pub fn interrupts(host: &Host, nic: &str) -> BTreeMap<u32, usize> {
    let found = crate::nic(&host.root, nic).into_iter().flat_map(|nic| nic.interrupts);
    found.map(|interrupt| (interrupt.irq, interrupt.queue)).collect()
}

/// All that CPU hotplug or a change of queues may overwrite or drop, also on devices that no study has named.
pub fn bystanders(host: &Host) -> Vec<Knob> {
    let mut knobs: Vec<_> = host.interrupts().into_iter().map(|number| host.interrupt(number)).collect();
    // Virtual links have no driver that steers, and come and go with containers.
    let has_device = |nic: &String| host.root.join(format!("sys/class/net/{nic}/device")).exists();
    for nic in host.names("sys/class/net").filter(has_device) {
        knobs.extend((0..host.queues_in_use(&nic, "rx-")).map(|queue| Knob::Rps { nic: nic.clone(), queue }));
        knobs.extend((0..host.queues_in_use(&nic, "tx-")).map(|queue| Knob::Xps { nic: nic.clone(), queue }));
        knobs.push(Knob::Rss { nic });
    }
    knobs
}
