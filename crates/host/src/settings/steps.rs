//! Turns host settings into writes to tunables, given the host's current state. Nothing here writes.

use std::collections::BTreeMap;

use corewise_model::cpus::CpuList;
use corewise_model::host_settings::AppliedSetting;
use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};

use crate::files;
use crate::settings::host::{CGROUPS, HostTunables, POLICIES};
use crate::settings::keys::{Frequency, HostSettings, NicSteering};
use crate::settings::sysctl;
use crate::settings::tunable::{self, OFF, ON, Tunable};

/// The period that container runtimes give a quota, in microseconds.
const QUOTA_PERIOD_MICROS: f64 = 100_000.0;

/// A tunable and the value to write to it.
pub type TunableWrite = (Tunable, String);

impl HostSettings {
    pub(crate) fn sysctl_steps(&self, host: &HostTunables) -> Vec<TunableWrite> {
        let step = |sysctl: sysctl::Sysctl| {
            let tunable = Tunable::Sysctl { name: sysctl.name.to_owned() };
            let value = sysctl.value(&host.read(&tunable).unwrap_or_default());
            (tunable, value)
        };
        sysctl::all(self.nics.len()).filter(|_| self.sysctls).map(step).collect()
    }

    pub(crate) fn offline_steps(&self) -> Vec<TunableWrite> {
        self.offline.iter().map(|&cpu| (Tunable::Online { cpu }, OFF.to_owned())).collect()
    }

    /// A NIC whose queues are fixed has no such step: its RSS table leaves the spare ones idle.
    pub(crate) fn queue_steps(&self, host: &HostTunables) -> Vec<TunableWrite> {
        let step =
            |nic: &String| Some((Tunable::Queues { nic: nic.clone() }, self.queue_count(host, nic)?.to_string()));
        self.nics.keys().filter_map(step).collect()
    }

    pub(crate) fn queue_count(&self, host: &HostTunables, nic: &str) -> Option<usize> {
        let most = host.queues(nic).ok().filter(|queues| self.queues && queues.max > 1)?.max;
        Some(self.nics.get(nic)?.queue_cpus.len().min(most))
    }

    /// `count` gives a NIC's number of queues, or None for the number that it has now.
    pub(crate) fn steering_steps(
        &self,
        host: &HostTunables,
        count: impl Fn(&str) -> Option<usize>,
    ) -> Vec<TunableWrite> {
        let mut steps = Vec::new();
        for (nic, NicSteering { queue_cpus, replica_cpus }) in &self.nics {
            let queues = |direction| count(nic).unwrap_or_else(|| host.queues_in_use(nic, direction));
            let (receiving, sending) = (queues("rx-"), queues("tx-"));
            let cpu_of = |queue: usize| queue_cpus[queue % queue_cpus.len()].to_string();
            let table = Tunable::Rss { nic: nic.clone() };
            if self.queues && host.read(&table).is_ok() {
                steps.push((table, tunable::even(receiving.min(queue_cpus.len()))));
            }
            if self.irq {
                let used = interrupts(host, nic).into_iter().filter(|(_, queue)| *queue < receiving.max(sending));
                steps.extend(used.map(|(number, queue)| (host.interrupt(number), cpu_of(queue))));
            }
            if self.rps {
                let rps = |queue| (Tunable::Rps { nic: nic.clone(), queue }, replica_cpus.to_string());
                steps.extend((0..receiving).map(rps));
            }
            // A NIC with one transmit queue has no XPS file.
            if self.xps && sending > 1 {
                steps.extend((0..sending).map(|queue| (Tunable::Xps { nic: nic.clone(), queue }, cpu_of(queue))));
            }
        }
        steps
    }

    /// A failed setting for each NIC whose interrupts should be pinned but cannot be found.
    pub(crate) fn missing_interrupts(&self, host: &HostTunables) -> Vec<AppliedSetting> {
        let failed = |(nic, steering): (&String, &NicSteering)| AppliedSetting {
            setting: format!("the interrupts of {nic}"),
            before: None,
            wanted: CpuList::from_iter(steering.queue_cpus.iter().copied()).to_string(),
            found: None,
            error: Some(format!("/proc/interrupts shows no queue of {nic}")),
        };
        self.nics.iter().filter(|(nic, _)| self.irq && interrupts(host, nic).is_empty()).map(failed).collect()
    }

    pub(crate) fn quota_steps(&self, host: &HostTunables) -> Result<Vec<TunableWrite>, BadInput> {
        let Some(quota) = self.quota else { return Ok(Vec::new()) };
        let controllers = host.text(&format!("{CGROUPS}/cgroup.controllers")).unwrap_or_default();
        if !controllers.split(' ').any(|name| name == "cpu") {
            return refuse!(
                "--cpu-quota needs root, and the cpu controller of cgroup version 2, which this host lacks"
            );
        }
        let limit = format!("{:.0} {QUOTA_PERIOD_MICROS}", quota.cpus() * QUOTA_PERIOD_MICROS);
        Ok(vec![(Tunable::CpuController, ON.to_owned()), (Tunable::Quota, limit)])
    }

    /// `tiers` gives the CPUs of each running tier. It is empty before the stack starts.
    pub(crate) fn frequency_steps(
        &self,
        host: &HostTunables,
        tiers: &BTreeMap<&str, CpuList>,
    ) -> Result<Vec<TunableWrite>, BadInput> {
        let all = host.cpufreq_policies();
        let controlled: CpuList = all.iter().flat_map(|(_, cpus)| cpus.to_vec()).collect();
        let policies = |cpus: &CpuList| match cpus.without(&controlled) {
            fixed if !fixed.is_empty() => refuse!("this host has no frequency control (cpufreq) for CPU {fixed}"),
            _ => Ok(Vec::from_iter(all.iter().filter(|(_, own)| !own.common(cpus).is_empty()).map(|it| it.0))),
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

fn frequency_step(host: &HostTunables, policy: usize, cap: Frequency) -> Result<TunableWrite, BadInput> {
    let numbers = |file: &str| {
        let text = host.text(&format!("{POLICIES}/policy{policy}/{file}")).unwrap_or_default();
        Vec::from_iter(text.split(' ').filter_map(|word| word.parse::<u64>().ok()))
    };
    let (tunable, value) = (Tunable::Frequency { policy }, cap.kilohertz.to_string());
    let out_of_range = |supported| refuse!("a frequency cap of {cap} is out of range: these CPUs run at {supported}");
    // A driver with a table, such as acpi-cpufreq, rounds a cap down to its next entry.
    let mut table = numbers("scaling_available_frequencies");
    table.sort_unstable();
    if let Some(nearest) = table.iter().min_by_key(|entry| entry.abs_diff(cap.kilohertz)).map(u64::to_string) {
        let supported = Vec::from_iter(table.iter().map(|&kilohertz| Frequency { kilohertz }.to_string())).join(", ");
        return if tunable.matches_value(&value, &nearest) { Ok((tunable, nearest)) } else { out_of_range(supported) };
    }
    match (&numbers("cpuinfo_min_freq")[..], &numbers("cpuinfo_max_freq")[..]) {
        (&[least], &[most]) if !(least..=most).contains(&cap.kilohertz) => {
            out_of_range(format!("{} to {}", Frequency { kilohertz: least }, Frequency { kilohertz: most }))
        }
        _ => Ok((tunable, value)),
    }
}

/// Maps a NIC's IRQ numbers to its queues. They are read afresh, since a change of queues renumbers them.
pub fn interrupts(host: &HostTunables, nic: &str) -> BTreeMap<u32, usize> {
    let found = crate::nic(&host.root, nic).into_iter().flat_map(|nic| nic.interrupts);
    found.map(|interrupt| (interrupt.irq, interrupt.queue)).collect()
}

/// Every tunable that CPU hotplug or a change of queues may reset, even on devices that the study does not name.
pub fn steering_tunables(host: &HostTunables) -> Vec<Tunable> {
    let mut tunables: Vec<_> = host.interrupts().into_iter().map(|number| host.interrupt(number)).collect();
    // Virtual links have no driver that steers, and come and go with containers.
    let has_device = |nic: &String| host.root.join(format!("sys/class/net/{nic}/device")).exists();
    for nic in files::names(host.root.join("sys/class/net")).into_iter().filter(has_device) {
        tunables.extend((0..host.queues_in_use(&nic, "rx-")).map(|queue| Tunable::Rps { nic: nic.clone(), queue }));
        tunables.extend((0..host.queues_in_use(&nic, "tx-")).map(|queue| Tunable::Xps { nic: nic.clone(), queue }));
        tunables.push(Tunable::Rss { nic });
    }
    tunables
}
