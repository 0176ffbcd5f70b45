//! Limits that show in which cores and workers are busy.

use std::collections::BTreeSet;

use corewise_model::cpus::CpuList;
use corewise_model::explain::{Code, Finding};
use corewise_model::telemetry::Worker;
use corewise_model::units::{Share, readable_number};

use super::advice::with;
use super::seen::{Host, Seen, Watched, greatest, seconds};

/// Of one CPU. The others must spend under half as much on them.
const INTERRUPTS: Share = Share(0.5);
/// A tier with this much of the work on its CPUs is what fills them.
const MOST_OF_IT: Share = Share(0.5);
/// Between the busiest replica and the idlest. In published runs, 15% of idle time cost a tenth of the capacity.
const UNEVEN: f64 = 0.12;

/// The busiest of several is above their mean by chance, so it has to be fuller than that to count as the limit.
fn busy_alone(seen: &Seen) -> Share {
    Share(seen.full().0.max(0.85))
}

pub fn interrupts(seen: &Seen) -> Option<Finding> {
    seen.hosts().find_map(|host| interrupts_on(seen, host))
}

fn interrupts_on(seen: &Seen, host: Host) -> Option<Finding> {
    let queues = |cpu: usize| host.read(|it| &it.queues).into_iter().flatten().filter(move |queue| queue.cpu == cpu);
    // Over loopback, the kernel delivers each packet on its sender's CPU, and nothing can move that.
    let fed = host.cpus().filter(|cpu| queues(cpu.id).next().is_some());
    let hot = greatest(fed, |cpu| cpu.softirq.mean)?;
    let rest = seen.measured.server_cpus_on(host.name).without(&CpuList::from_iter([hot.id]));
    let (share, others) = (Share(hot.softirq.mean), host.mean(&rest, |cpu| cpu.busy().0));
    let stands_out = share >= INTERRUPTS && host.mean(&rest, |cpu| cpu.softirq.mean).0 < share.0 / 2.0;
    let nic = &greatest(queues(hot.id), |queue| queue.interrupts.mean)?.nic;
    let rate = readable_number(queues(hot.id).map(|queue| queue.interrupts.mean).sum());
    (stands_out && hot.busy() >= seen.full() && !rest.is_empty() && others < seen.full()).then(|| {
        Code::Interrupts.finding(
            format!(
                "Interrupts on one core are the limit: CPU {}{} spent {share} of its time on them ({rate} a second from {nic}), while the server's other CPUs were {others} busy.",
                hot.id, seen.on(host)
            ),
            format!(
                "Give each core a queue of {nic} and its interrupt{}, or spread one queue's packets with RPS.",
                seen.if_taken(|it| it.takes_address, &format!("--tune-host --set placement.nics={nic}"))
            ),
        )
    })
}

pub fn saturated_tier(seen: &Seen) -> Option<Finding> {
    let fills = |tier: &&Watched| {
        let all = seen.usage_of(tier).server.0 * tier.cpus.len() as f64;
        seen.has_several_tiers() && tier.is_backend && seen.is_full(tier) && Share::of(tier.used, all) >= MOST_OF_IT
    };
    let tier = greatest(seen.tiers.iter().filter(fills), |tier| tier.used)?;
    let (name, cpus, share) = (tier.name, tier.cpus, Share::of(tier.used, tier.cpus.len() as f64));
    let of_all = Share::of(tier.used, seen.tiers.iter().map(|tier| tier.used).sum());
    Some(Code::SaturatedTier.finding(
        format!("The {name} tier is the limit: it used {share} of CPU {cpus}{} at {}, which is {of_all} of all tiers' CPU time.", seen.on(tier.host), seen.rate()),
        format!("Give the {name} tier more CPUs or copies, or ask less of it for each request."),
    ))
}

pub fn uneven_replicas(seen: &Seen) -> Option<Finding> {
    // Only the kernel's account of each CPU tells replicas apart, and that includes other programs.
    let is_undisturbed = |&host: &Host| seen.server_on(host).is_some_and(|server| server.displaced.0 < UNEVEN / 2.0);
    let hosts = seen.hosts().filter(is_undisturbed).filter(|host| host.cpus().next().is_some());
    let all: Vec<_> = hosts.flat_map(|host| replicas(seen, host)).collect();
    let others = |one: &Replica| greatest(all.iter().filter(|other| other.tiers == one.tiers), |other| -other.busy.0);
    let pairs = all.iter().filter(|one| one.busy >= busy_alone(seen)).filter_map(|one| Some((one, others(one)?)));
    let (busiest, idlest) = greatest(pairs, |(one, other)| one.busy.0 - other.busy.0)?;
    (busiest.busy.0 - idlest.busy.0 >= UNEVEN).then(|| {
        Code::UnevenReplicas.finding(
            format!(
                "Uneven replicas are the limit: the one on {} was {} busy at {}, and the one on {} only {}.",
                busiest.place,
                busiest.busy,
                seen.rate(),
                idlest.place,
                idlest.busy
            ),
            format!(
                "Send each connection to the replica with the fewest pending requests, or run one replica{}.",
                seen.if_started("--set placement.replicas=1")
            ),
        )
    })
}

struct Replica<'a> {
    place: String,
    /// Those of its host. Hosts with different tiers are not meant to be equally busy.
    tiers: BTreeSet<&'a str>,
    busy: Share,
}

fn replicas<'a>(seen: &Seen<'a>, host: Host<'a>) -> Vec<Replica<'a>> {
    let listed = host.telemetry.map(|telemetry| telemetry.replicas.clone()).filter(|replicas| !replicas.is_empty());
    let replica = |cpus: CpuList| Replica {
        place: format!("CPU {cpus}{}", seen.on(host)),
        tiers: seen.tiers_on(host).map(|tier| tier.name).collect(),
        busy: host.mean(&cpus, |cpu| cpu.busy().0),
    };
    listed.unwrap_or_else(|| vec![seen.measured.server_cpus_on(host.name)]).into_iter().map(replica).collect()
}

/// Workers that have no time left, on CPUs that do.
pub fn busy_workers(seen: &Seen) -> Option<Finding> {
    seen.tiers.iter().filter(|tier| !seen.is_full(tier)).find_map(|tier| {
        let (threads, usage) = (tier.threads?, seen.usage_of(tier));
        // The interrupts that nobody is billed for took the workers' time too.
        let with_interrupts = usage.server.0 / (usage.server.0 - usage.unbilled.0).max(usage.server.0 / 2.0);
        let demand = |worker: &Worker| Share((worker.demand().0 * with_interrupts).min(1.0));
        let is_busy = |worker: &&Worker| demand(worker) >= busy_alone(seen);
        let (busy, rest): (Vec<&Worker>, Vec<_>) = threads.workers.iter().partition(is_busy);
        // More busy workers than that have been crowded onto too few of the CPUs.
        let first = busy.first().filter(|_| busy.len() < tier.cpus.len())?;
        let (of, rate, used) = (seen.called(tier), seen.rate(), seen.server_on(tier.host)?.in_words());
        let more = with(seen.worker_for_each_cpu(tier, threads.working));
        if busy.len() > 1 && busy.len() >= threads.working {
            let message = format!("Too few workers are the limit: all {} of {of} were saturated at {rate}, while {used}.", busy.len());
            return Some(Code::PoolTooSmall.finding(message, format!("Run a worker for each of its {} CPUs{more}.", tier.cpus.len())));
        }
        let idlest = rest.get(tier.cpus.len() - busy.len() - 1).map_or(Share(0.0), |worker| demand(worker));
        let (name, thread, most) = (&first.name, first.thread, demand(first));
        let others = match tier.cpus.len() - busy.len() {
            1 if busy.len() == 1 => format!("the next {idlest}"),
            _ => format!("the last of the busiest {} only {idlest}", tier.cpus.len()),
        };
        Some(Code::UnevenWorkers.finding(
            format!("Uneven workers are the limit: {name} (thread {thread}) of {of} was {most} busy at {rate} and {others}, so {used}."),
            format!(
                "Run a worker for each core{more}, and spread the connections over them with SO_REUSEPORT{}.",
                seen.if_taken(|it| it.can_add_reuseport, "--set reuseport=true")
            ),
        ))
    })
}

/// Telemetry cannot tell work from spinning, so this says only that the CPUs are full.
pub fn cpu_bound(seen: &Seen) -> Option<Finding> {
    let tier = greatest(seen.tiers.iter().filter(|tier| seen.is_full(tier)), |tier| tier.used)?;
    let (name, on, all) = (tier.name, seen.on(tier.host), seen.tiers.iter().map(|tier| tier.used).sum());
    let used = match Some(seen.server()?).filter(|server| server.pressure() >= seen.full()) {
        Some(server) => server.in_words(),
        None => format!("the {name} tier's CPU {}{on} was {} busy", tier.cpus, seen.usage_of(tier).pressure()),
    };
    let cost = seen.measured.cpu_per_request().map(|cost| format!(", {} for each", seconds(cost))).unwrap_or_default();
    let share = Share::of(seen.copies(tier).map(|copy| copy.used).sum(), all);
    let split = seen.has_several_tiers().then(|| format!(", {share} of it in the {name} tier"));
    Some(Code::CpuBound.finding(
        format!("CPU time is the limit: {used} at {}{cost}{}.", seen.rate(), split.unwrap_or_default()),
        "Make requests cheaper, or add cores.",
    ))
}
