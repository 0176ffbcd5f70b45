//! Limits that show in which cores and workers are busy.

use corewise_model::cpus::CpuList;
use corewise_model::explain::{Code, Finding};
use corewise_model::telemetry::Worker;
use corewise_model::units::{Share, readable_number};

use super::seen::{Seen, Watched, greatest, known, seconds};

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
    let queues = |cpu: usize| known(&seen.telemetry.queues).into_iter().flatten().filter(move |queue| queue.cpu == cpu);
    // Over loopback, the kernel delivers each packet on its sender's CPU, and nothing can move that.
    let fed = seen.cpus().filter(|cpu| queues(cpu.id).next().is_some());
    let hot = greatest(fed, |cpu| cpu.softirq.mean)?;
    let rest = seen.measured.server_cpus().without(&CpuList::from_iter([hot.id]));
    let (share, others) = (Share(hot.softirq.mean), seen.mean(&rest, |cpu| cpu.busy().0));
    let stands_out = share >= INTERRUPTS && seen.mean(&rest, |cpu| cpu.softirq.mean).0 < share.0 / 2.0;
    let nic = &greatest(queues(hot.id), |queue| queue.interrupts.mean)?.nic;
    let rate = readable_number(queues(hot.id).map(|queue| queue.interrupts.mean).sum());
    (stands_out && hot.busy() >= seen.full() && !rest.is_empty() && others < seen.full()).then(|| {
        Code::Interrupts.finding(
            format!(
                "Interrupts on one core are the limit: CPU {} spent {share} of its time on them ({rate} a second from {nic}), while the server's other CPUs were {others} busy.",
                hot.id
            ),
            "Give each core a queue and its interrupt (--set host.queues=true --set host.irq=true --tune-host), or spread one queue's packets with host.rps.",
        )
    })
}

pub fn saturated_tier(seen: &Seen) -> Option<Finding> {
    let fills = |tier: &&Watched| {
        let all = seen.usage(tier.cpus).server.0 * tier.cpus.len() as f64;
        seen.tiers.len() > 1 && !tier.is_front() && seen.is_full(tier.cpus) && Share::of(tier.used, all) >= MOST_OF_IT
    };
    let tier = greatest(seen.tiers.iter().filter(fills), |tier| tier.used)?;
    let (name, cpus, share) = (tier.name, tier.cpus, Share::of(tier.used, tier.cpus.len() as f64));
    let of_all = Share::of(tier.used, seen.tiers.iter().map(|tier| tier.used).sum());
    Some(Code::SaturatedTier.finding(
        format!("The {name} tier is the limit: it used {share} of CPU {cpus} at {}, which is {of_all} of all tiers' CPU time.", seen.rate()),
        format!("Give the {name} tier more CPUs or copies, or ask less of it for each request."),
    ))
}

pub fn uneven_replicas(seen: &Seen) -> Option<Finding> {
    // Only the kernel's account of each CPU tells replicas apart, and that includes other programs.
    seen.server().filter(|server| server.displaced.0 < UNEVEN / 2.0)?;
    let replicas = || seen.telemetry.replicas.iter().map(|cpus| (cpus, seen.mean(cpus, |cpu| cpu.busy().0)));
    let (busiest, most) = greatest(replicas(), |(_, busy)| busy.0)?;
    let (idlest, least) = greatest(replicas(), |(_, busy)| -busy.0)?;
    (most >= busy_alone(seen) && most.0 - least.0 >= UNEVEN).then(|| {
        Code::UnevenReplicas.finding(
            format!("Uneven replicas are the limit: the one on CPU {busiest} was {most} busy at {}, and the one on CPU {idlest} only {least}.", seen.rate()),
            "Send each connection to the replica with the fewest pending requests, or run one replica (placement.replicas).",
        )
    })
}

/// Workers that have no time left, on CPUs that do.
pub fn busy_workers(seen: &Seen) -> Option<Finding> {
    seen.tiers.iter().filter(|tier| !seen.is_full(tier.cpus)).find_map(|tier| {
        let (threads, usage) = (tier.threads?, seen.usage(tier.cpus));
        // The interrupts that nobody is billed for took the workers' time too.
        let with_interrupts = usage.server.0 / (usage.server.0 - usage.unbilled.0).max(usage.server.0 / 2.0);
        let demand = |worker: &Worker| Share((worker.demand().0 * with_interrupts).min(1.0));
        let is_busy = |worker: &&Worker| demand(worker) >= busy_alone(seen);
        let (busy, rest): (Vec<&Worker>, Vec<_>) = threads.workers.iter().partition(is_busy);
        // More busy workers than that have been crowded onto too few of the CPUs.
        let first = busy.first().filter(|_| busy.len() < tier.cpus.len())?;
        let (of, rate, used) = (seen.called(tier), seen.rate(), seen.server()?.in_words());
        if busy.len() > 1 && busy.len() >= threads.working {
            let message = format!("Too few workers are the limit: all {} of {of} were saturated at {rate}, while {used}.", busy.len());
            return Some(Code::PoolTooSmall.finding(message, format!("Run a worker for each core (--set workers={}).", tier.cpus.len())));
        }
        let idlest = rest.get(tier.cpus.len() - busy.len() - 1).map_or(Share(0.0), |worker| demand(worker));
        let (name, thread, most) = (&first.name, first.thread, demand(first));
        let others = match tier.cpus.len() - busy.len() {
            1 if busy.len() == 1 => format!("the next {idlest}"),
            _ => format!("the last of the busiest {} only {idlest}", tier.cpus.len()),
        };
        Some(Code::UnevenWorkers.finding(
            format!("Uneven workers are the limit: {name} (thread {thread}) of {of} was {most} busy at {rate} and {others}, so {used}."),
            "Run a worker for each core (--set workers), and spread the connections over them (--set reuseport=true).",
        ))
    })
}

/// Telemetry cannot tell work from spinning, so this says only that the CPUs are full.
pub fn cpu_bound(seen: &Seen) -> Option<Finding> {
    let tier = greatest(seen.tiers.iter().filter(|tier| seen.is_full(tier.cpus)), |tier| tier.used)?;
    let (server, all) = (seen.server()?, seen.tiers.iter().map(|tier| tier.used).sum());
    let used = match seen.is_full(&seen.measured.server_cpus()) {
        true => server.in_words(),
        false => format!("the {} tier's CPU {} was {} busy", tier.name, tier.cpus, seen.usage(tier.cpus).pressure()),
    };
    let cost = seen.measured.cpu_per_request().map(|cost| format!(", {} for each", seconds(cost))).unwrap_or_default();
    let split =
        (seen.tiers.len() > 1).then(|| format!(", {} of it in the {} tier", Share::of(tier.used, all), tier.name));
    Some(Code::CpuBound.finding(
        format!("CPU time is the limit: {used} at {}{cost}{}.", seen.rate(), split.unwrap_or_default()),
        "Make requests cheaper or add cores; corewise explain --cores 1,N tells whether more cores would do useful work.",
    ))
}
