//! Merges the hosts' measurements into one trial, and raises the doubts that concern several hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use corewise_host::settings::HostSettings;
use corewise_model::doubts::Doubt;
use corewise_model::measurement::{HostSteal, Measurement};
use corewise_model::placement::PlacementPlan;
use corewise_model::profile::{CallChain, CpuProfile};
use corewise_model::reading::Reading;
use corewise_model::trial::{Trial, TrialOutcome, TrialSpec};
use corewise_model::units::{Share, Span};

use crate::cluster::Cluster;
use crate::host::ClusterHost;
use crate::outliers::discount_outliers;
use crate::protocol::ServerMetrics;
use crate::setup::DeploymentSetup;
use crate::trial::HostResults;

/// Generators that start further apart than this blur the time slices.
const MAX_START_SKEW: Duration = Duration::from_millis(50);
/// Unless asked for more, Slurm gives a task one core, which may have two threads.
const DEFAULT_TASK_CPUS: usize = 2;

impl Cluster {
    pub(crate) fn merge(&self, setup: &DeploymentSetup, spec: &TrialSpec, results: HostResults) -> Trial {
        let HostResults { servers, mut generators } = results;
        let placed =
            |host: &ClusterHost, doubt: Doubt| if self.has_remote_hosts() { doubt.on(&host.name) } else { doubt };
        let (mut doubts, mut host_settings) = (Vec::new(), Vec::new());
        for ((host, metrics), plan) in servers.iter().zip(setup.plans().flatten()) {
            let own = shared_cores(host, plan, &generators).into_iter().chain(metrics.doubts.clone());
            let is_looped_back = self.generators.iter().all(|generator| generator.shares_loopback(host));
            doubts.extend(own.chain(nics_not_crossed(plan).filter(|_| is_looped_back)).map(|it| placed(host, it)));
        }
        doubts.extend(discount_outliers(&mut generators));
        let overlap = self.overlapping(setup.plans());
        doubts.extend(overlap.map(|(one, other, cpus)| Doubt::hosts_share_cores(&one.name, &other.name, &cpus)));
        doubts.extend(self.over_quota(setup).into_iter().chain(self.few_cpus_allocated()));
        let late = generators.iter().find_map(|(host, own)| Some(placed(host, out_of_step(own)?)));
        doubts.extend(late.filter(|_| self.has_remote_hosts()));

        let mut whole = Measurement::default();
        for (host, ServerMetrics { measurement: mut own, host_settings: applied, .. }) in servers {
            // When remote generators load a URL, the controller's host takes no part.
            let has_part = host.is_remote() || self.generators.iter().any(|generator| generator.shares_kernel(host));
            if setup.server.stack().is_none() && setup.watched.is_none() && !has_part {
                own.telemetry.clear();
            }
            host_settings.extend(applied);
            add(&mut whole, host, own);
        }
        generators.into_iter().for_each(|(host, own)| add(&mut whole, host, own));
        whole.pack();
        let (controls, backend_tiers) = setup.server.stack().map(|it| (it.controls(), it.backend_tiers())).unzip();
        let trial = Trial::new(spec.clone(), TrialOutcome::Measured(whole.into()), Span::default());
        Trial { doubts, host_settings, controls, backend_tiers, ..trial }
    }

    /// A doubt if a started server's plan uses more CPUs than its host's cgroup quota allows.
    fn over_quota(&self, setup: &DeploymentSetup) -> Option<Doubt> {
        let is_moved_out = setup.host_settings.as_ref().is_some_and(HostSettings::has_quota);
        self.servers.iter().zip(setup.plans()).find_map(|(host, plan)| {
            let quota = host.info.topology.cpu_quota().filter(|_| !is_moved_out)?;
            let server = plan.map(|plan| plan.server.len()).filter(|&cpus| cpus > 0)?;
            let sharing = self.generators.iter().zip(&setup.generators).filter(|(it, _)| it.shares_quota(host));
            let loops: usize = sharing.map(|(_, own)| own.resources.cpus.len()).sum();
            let cpus = server + loops;
            let doubt = (cpus as f64 > quota).then(|| Doubt::over_cpu_quota(cpus, loops > 0, quota))?;
            Some(if host.is_remote() { doubt.prefixed(&host.name) } else { doubt })
        })
    }

    /// A doubt if a Slurm task has only the default allocation, on a node of which the run has at most half.
    fn few_cpus_allocated(&self) -> Option<Doubt> {
        let tasks = || self.hosts().filter(|host| host.client.is_slurm_task());
        tasks().find_map(|task| {
            let (own, node) = (task.info.metadata.cpus.len(), task.info.topology.online().len());
            let beside = tasks().filter(|other| other.shares_kernel(task));
            let allocated: BTreeSet<_> = beside.flat_map(|other| other.info.metadata.cpus.iter()).collect();
            (own <= DEFAULT_TASK_CPUS && 2 * allocated.len() <= node)
                .then(|| Doubt::few_cpus_allocated(&task.name, own, node))
        })
    }
}

/// Adds one host's measurement, under the name that the user knows the host by.
fn add(whole: &mut Measurement, host: &ClusterHost, mut own: Measurement) {
    let names = own.generators.iter_mut().map(|it| &mut it.host).chain(own.tiers.iter_mut().map(|it| &mut it.host));
    names.chain(own.telemetry.iter_mut().map(|it| &mut it.host)).for_each(|name| name.clone_from(&host.name));
    whole.tiers.append(&mut own.tiers);
    whole.telemetry.append(&mut own.telemetry);
    for HostSteal { steal, .. } in std::mem::take(&mut own.hosts) {
        match whole.hosts.iter_mut().find(|known| known.name == host.name) {
            Some(known) if steal.value() > known.steal.value() => known.steal = steal,
            Some(_) => {}
            None => whole.hosts.push(HostSteal { name: host.name.clone(), steal }),
        }
    }
    join(&mut whole.profile, own.profile.take(), add_profile);
    join(&mut whole.counters, own.counters.take(), |all, own| {
        all.series.extend(own.series);
        Ok(())
    });
    whole.merge(own);
}

/// Merges a reading. If one host lacks it, it is unavailable for all, since a part would be mistaken for the whole.
fn join<T>(all: &mut Option<Reading<T>>, own: Option<Reading<T>>, add: impl FnOnce(&mut T, T) -> Result<(), String>) {
    match (&mut *all, own) {
        (Some(Reading::Value(sum)), Some(Reading::Value(own))) => {
            if let Err(reason) = add(sum, own) {
                *all = Some(Reading::Unavailable(reason));
            }
        }
        (Some(Reading::Unavailable(_)), _) | (_, None) => {}
        (_, own) => *all = own,
    }
}

fn add_profile(all: &mut CpuProfile, own: CpuProfile) -> Result<(), String> {
    if all.unit != own.unit {
        return Err("some of the server's hosts sample cycles and others only time, which cannot be added".to_owned());
    }
    // The sample-weighted mean period preserves the total cost of all samples.
    let (before, added) = (all.samples() as f64, own.samples() as f64);
    if added > 0.0 {
        all.period = (all.period * before + own.period * added) / (before + added);
    }
    all.with_kernel &= own.with_kernel;
    let mut known: BTreeMap<_, u32> = all.frames.iter().cloned().zip(0..).collect();
    let mut place_of = |frame: &_| {
        *known.entry(Clone::clone(frame)).or_insert_with(|| {
            all.frames.push(Clone::clone(frame));
            all.frames.len() as u32 - 1
        })
    };
    let places: Vec<u32> = own.frames.iter().map(&mut place_of).collect();
    let moved = |CallChain(samples, frames)| {
        CallChain(samples, frames.iter().filter_map(|&it| places.get(it as usize).copied()).collect())
    };
    for (tier, chains) in own.chains {
        all.chains.entry(tier).or_default().extend(chains.into_iter().map(moved));
    }
    Ok(())
}

fn shared_cores(host: &ClusterHost, plan: &PlacementPlan, generators: &[(&ClusterHost, Measurement)]) -> Option<Doubt> {
    let beside =
        generators.iter().filter(|(generator, _)| generator.shares_kernel(host)).flat_map(|(_, own)| &own.generators);
    let taken = beside.filter(|one| !one.cpus.common(&plan.shared).is_empty()).fold(0.0, |sum, one| sum + one.busy.0);
    let generator = Share::of(taken, plan.shared.len() as f64);
    (!plan.shared.is_empty()).then(|| Doubt::shared_cores(&plan.shared, generator))
}

fn nics_not_crossed(plan: &PlacementPlan) -> Option<Doubt> {
    let nics: BTreeSet<_> =
        plan.replicas.iter().flat_map(|replica| &replica.nics).map(|assignment| &*assignment.nic).collect();
    (!nics.is_empty()).then(|| Doubt::nics_not_crossed(&Vec::from_iter(nics)))
}

fn out_of_step(own: &Measurement) -> Option<Doubt> {
    let late = *own.generators.iter().map(|one| one.started_late).max()?;
    (late > MAX_START_SKEW).then(|| Doubt::agents_out_of_step(late))
}

#[cfg(test)]
mod tests {
    use corewise_model::doubts::DoubtCode;
    use corewise_model::measurement::EventLoopStats;

    use super::*;

    #[test]
    fn a_generator_whose_start_is_uncertain_by_over_50_ms_is_doubted() {
        let code = |millis| {
            let (host, cpus, busy) = Default::default();
            let (displaced, started_late) = (Reading::Value(Share(0.0)), Span::from_millis(millis));
            let generators = vec![EventLoopStats {
                host,
                cpus,
                lag: Measurement::default().lag(),
                busy,
                cpu_wait: displaced,
                started_late,
            }];
            out_of_step(&Measurement { generators, ..Measurement::default() }).map(|doubt| doubt.code)
        };
        assert_eq!([code(50), code(51)], [None, Some(DoubtCode::AGENTS_OUT_OF_STEP)]);
    }
}
