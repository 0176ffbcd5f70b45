//! Bottlenecks that show in which CPUs and workers are busy.

use std::collections::BTreeSet;

use corewise_model::cpus::CpuList;
use corewise_model::finding::{Finding, FindingCode};
use corewise_model::telemetry::ThreadStats;
use corewise_model::units::{Share, readable_number};

use super::advice::flag_hint;
use super::view::{HostView, TierView, TrialView, clamped, max_by_value, seconds};

/// The share of one CPU spent on interrupts that makes it a bottleneck, if the others spend under half as much.
const MIN_INTERRUPT_SHARE: Share = Share(0.5);
/// A tier saturates its CPUs if it does at least this share of the work on them.
const MIN_TIER_SHARE: Share = Share(0.5);
/// The gap in utilisation between the busiest and the idlest replica that counts as uneven. In published runs, 15% of
/// idle time cost a tenth of the capacity.
const MIN_REPLICA_GAP: f64 = 0.12;
/// The share of a saturated server's CPUs from which the time that others took is mentioned.
const MIN_DISPLACED_SHARE: Share = Share(0.05);

/// The utilisation at which one of several workers or replicas counts as saturated. The busiest is above the mean by
/// chance, so the threshold is higher than for the whole.
fn individual_threshold(view: &TrialView) -> Share {
    Share(view.full_threshold().0.max(0.85))
}

pub fn interrupts(view: &TrialView) -> Option<Finding> {
    view.hosts().find_map(|host| interrupts_on(view, host))
}

fn interrupts_on(view: &TrialView, host: HostView) -> Option<Finding> {
    let queues = |cpu: usize| host.read(|it| &it.queues).into_iter().flatten().filter(move |queue| queue.cpu == cpu);
    // Over loopback, the kernel delivers each packet on its sender's CPU, and nothing can move that.
    let with_nic_queue = host.cpus().filter(|cpu| queues(cpu.id).next().is_some());
    let hot = max_by_value(with_nic_queue, |cpu| cpu.softirq.mean)?;
    let rest = view.measured.server_cpus_on(host.name).without(&CpuList::from_iter([hot.id]));
    let (share, others) = (clamped(hot.softirq.mean), host.mean(&rest, |cpu| cpu.busy().0));
    let stands_out = share >= MIN_INTERRUPT_SHARE && host.mean(&rest, |cpu| cpu.softirq.mean).0 < share.0 / 2.0;
    let nic = &max_by_value(queues(hot.id), |queue| queue.interrupts.mean)?.nic;
    let rate = readable_number(queues(hot.id).map(|queue| queue.interrupts.mean).sum());
    let (cpu, on, full) = (hot.id, view.on_host(host), view.full_threshold());
    let flags = view.hint_if_accepted(|it| it.takes_address, &format!("--tune-host --set placement.nics={nic}"));
    let message = format!(
        "Interrupts on one core are the bottleneck: CPU {cpu}{on} spent {share} of its time on them ({rate} per second from {nic}), while the server's other CPUs were {others} busy."
    );
    let remedy =
        format!("Give each core its own queue and IRQ of {nic}{flags}, or spread one queue's packets with RPS.");
    let is_alone = stands_out && !rest.is_empty() && others < full;
    (hot.busy() >= full && is_alone).then(|| FindingCode::Interrupts.finding(message, remedy))
}

pub fn saturated_tier(view: &TrialView) -> Option<Finding> {
    let fills = |tier: &&TierView| {
        let all = view.usage_of(tier).server.0 * tier.cpus.len() as f64;
        view.has_several_tiers() && tier.is_backend && view.is_full(tier) && Share::of(tier.used, all) >= MIN_TIER_SHARE
    };
    let tier = max_by_value(view.tiers.iter().filter(fills), |tier| tier.used)?;
    let (name, cpus, share) = (tier.name, tier.cpus, clamped(Share::of(tier.used, tier.cpus.len() as f64).0));
    let of_all = Share::of(tier.used, view.tiers.iter().map(|tier| tier.used).sum());
    Some(FindingCode::SaturatedTier.finding(
        format!("The {name} tier is the bottleneck: it used {share} of CPU {cpus}{} at {}, which is {of_all} of all tiers' CPU time.", view.on_host(tier.host), view.describe_rate()),
        format!("Give the {name} tier more CPUs or instances, or make each request use it less."),
    ))
}

pub fn uneven_replicas(view: &TrialView) -> Option<Finding> {
    // Only the kernel's per-CPU statistics tell replicas apart, and they include other programs.
    let is_undisturbed =
        |&host: &HostView| view.server_on(host).is_some_and(|server| server.displaced.0 < MIN_REPLICA_GAP / 2.0);
    let hosts = view.hosts().filter(is_undisturbed).filter(|host| host.cpus().next().is_some());
    let all: Vec<_> = hosts.flat_map(|host| replicas(view, host)).collect();
    let others =
        |one: &ReplicaLoad| max_by_value(all.iter().filter(|other| other.tiers == one.tiers), |other| -other.busy.0);
    let pairs =
        all.iter().filter(|one| one.busy >= individual_threshold(view)).filter_map(|one| Some((one, others(one)?)));
    let (busiest, idlest) = max_by_value(pairs, |(one, other)| one.busy.0 - other.busy.0)?;
    let (rate, flags) = (view.describe_rate(), view.hint_if_started("--set placement.replicas=1"));
    let message = format!(
        "Uneven replicas are the bottleneck: the one on {} was {} busy at {rate}, and the one on {} only {}.",
        busiest.place, busiest.busy, idlest.place, idlest.busy
    );
    let remedy =
        format!("Send each connection to the replica with the fewest pending requests, or run one replica{flags}.");
    (busiest.busy.0 - idlest.busy.0 >= MIN_REPLICA_GAP).then(|| FindingCode::UnevenReplicas.finding(message, remedy))
}

struct ReplicaLoad<'a> {
    place: String,
    /// The tiers on its host. Hosts with different tiers are not expected to be equally busy.
    tiers: BTreeSet<&'a str>,
    busy: Share,
}

fn replicas<'a>(view: &TrialView<'a>, host: HostView<'a>) -> Vec<ReplicaLoad<'a>> {
    let listed = host.telemetry.map(|telemetry| telemetry.replicas.clone()).filter(|replicas| !replicas.is_empty());
    let replica = |cpus: CpuList| ReplicaLoad {
        place: format!("CPU {cpus}{}", view.on_host(host)),
        tiers: view.tiers_on(host).map(|tier| tier.name).collect(),
        busy: host.mean(&cpus, |cpu| cpu.busy().0),
    };
    listed.unwrap_or_else(|| vec![view.measured.server_cpus_on(host.name)]).into_iter().map(replica).collect()
}

/// Finds workers that are saturated while their CPUs are not.
pub fn busy_workers(view: &TrialView) -> Option<Finding> {
    view.tiers.iter().filter(|tier| !view.is_full(tier)).find_map(|tier| {
        let (threads, usage) = (tier.threads?, view.usage_of(tier));
        // Interrupt time that is charged to no process also came out of the workers' time.
        let with_interrupts = usage.server.0 / (usage.server.0 - usage.uncharged.0).max(usage.server.0 / 2.0);
        let demand = |worker: &ThreadStats| Share((worker.demand().0 * with_interrupts).min(1.0));
        let is_busy = |worker: &&ThreadStats| demand(worker) >= individual_threshold(view);
        let (busy, rest): (Vec<&ThreadStats>, Vec<_>) = threads.workers.iter().partition(is_busy);
        // With as many saturated workers as CPUs, the cause is their placement on too few of those CPUs.
        let first = busy.first().filter(|_| busy.len() < tier.cpus.len())?;
        let (of, rate, used) = (view.tier_label(tier), view.describe_rate(), view.server_on(tier.host)?.describe());
        let more = flag_hint(view.worker_for_each_cpu(tier, threads.working));
        if busy.len() > 1 && busy.len() >= threads.working {
            let message = format!("The worker pool is the bottleneck: all {} workers of {of} were saturated at {rate}, while {used}.", busy.len());
            return Some(FindingCode::PoolTooSmall.finding(message, format!("Run a worker for each of the {} CPUs{more}.", tier.cpus.len())));
        }
        let idlest = rest.get(tier.cpus.len() - busy.len() - 1).map_or(Share(0.0), |worker| demand(worker));
        let (name, thread, most) = (&first.name, first.thread, demand(first));
        let others = match tier.cpus.len() - busy.len() {
            1 if busy.len() == 1 => format!("the next busiest only {idlest}"),
            _ => format!("the least loaded of the top {} only {idlest}", tier.cpus.len()),
        };
        let message = match threads.working {
            0 | 1 => format!("A single worker is the bottleneck: {name} (thread {thread}) of {of} was {most} busy at {rate}, so {used}."),
            _ if busy.len() == 1 => format!("One thread is the bottleneck: {name} (thread {thread}) of {of} was {most} busy at {rate} and {others}, so {used}."),
            _ => format!("Uneven workers are the bottleneck: {name} (thread {thread}) of {of} was {most} busy at {rate} and {others}, so {used}."),
        };
        let reuseport = view.hint_if_accepted(|it| it.can_add_reuseport, "--set reuseport=true");
        Some(FindingCode::UnevenWorkers.finding(
            message,
            format!("Run a worker for each core{more}, and spread the connections over them with SO_REUSEPORT{reuseport}."),
        ))
    })
}

/// Telemetry cannot tell useful work from spinning, so this only says that the CPUs are saturated.
pub fn cpu_bound(view: &TrialView) -> Option<Finding> {
    let tier = max_by_value(view.tiers.iter().filter(|tier| view.is_full(tier)), |tier| tier.used)?;
    let (name, on, all) = (tier.name, view.on_host(tier.host), view.tiers.iter().map(|tier| tier.used).sum());
    let server = Some(view.server()?).filter(|server| server.pressure() >= view.full_threshold());
    let rest = server.as_ref().filter(|server| server.displaced >= MIN_DISPLACED_SHARE).map(|server| {
        format!(
            " Other programs or the hypervisor took {}, so {} was in use in all.",
            server.displaced,
            server.pressure()
        )
    });
    let used = match server {
        Some(server) => server.describe(),
        None => format!("the {name} tier's CPU {}{on} was {} busy", tier.cpus, view.usage_of(tier).pressure()),
    };
    let cost =
        view.measured.cpu_per_request().map(|cost| format!(", {} per request", seconds(cost))).unwrap_or_default();
    let share = Share::of(view.instances(tier).map(|copy| copy.used).sum(), all);
    let split = view.has_several_tiers().then(|| format!(", {share} of it in the {name} tier"));
    Some(FindingCode::CpuBound.finding(
        format!(
            "CPU time is the bottleneck: {used} at {}{cost}{}.{}",
            view.describe_rate(),
            split.unwrap_or_default(),
            rest.unwrap_or_default()
        ),
        "Make requests cheaper, or add cores.",
    ))
}
