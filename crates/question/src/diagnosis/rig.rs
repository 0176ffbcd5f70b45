//! Limits that lie around the server: the generator, a quota, the network, the disk and other programs.

use corewise_model::explain::{Code, Finding};
use corewise_model::measurement::GeneratorUse;
use corewise_model::telemetry::{Nic, State};
use corewise_model::units::{Share, readable_number};
use corewise_model::verdict::SATURATED;

use super::seen::{Seen, Watched, greatest, known};

/// Each throttled period stalls every request, so a few are enough to break a percentile.
const THROTTLED: Share = Share(0.1);
/// Of a link's speed, about 6% goes on what its counters leave out.
const FULL_LINK: Share = Share(0.8);
const LOSSY: Share = Share(0.02);
/// Of the workers' time: enough alone, and enough beside a disk that is never idle.
const WAITING_FOR_DISK: [Share; 2] = [Share(0.4), Share(0.1)];
/// Of the server's CPU time. A generator that takes so much of the same CPUs halves what they can show, or nearly.
const RIVAL: f64 = 0.75;
const DISPLACED: Share = Share(0.2);

pub fn generator(seen: &Seen) -> Option<Finding> {
    rival_generator(seen).or_else(|| weak_generator(seen))
}

pub fn rival_generator(seen: &Seen) -> Option<Finding> {
    let full = seen.tiers.iter().filter(|tier| seen.is_full(tier)).filter_map(|tier| seen.server_on(tier.host));
    let server = greatest(full, |server| server.generator.0).filter(|it| it.generator.0 > RIVAL * it.server.0)?;
    Some(Code::Generator.finding(
        format!(
            "The load generator is the limit: it shares the server's cores, so at {} {}.",
            seen.rate(),
            server.in_words()
        ),
        format!(
            "Give the generator cores of its own ({}), or a machine (--agent).",
            if seen.controls.is_some() { "fewer --cores" } else { "--generator-cpus" }
        ),
    ))
}

fn weak_generator(seen: &Seen) -> Option<Finding> {
    let demand = |one: &&GeneratorUse| one.busy.0 + one.displaced.value().unwrap_or_default().0;
    let busiest = greatest(&seen.measured.generators, demand)?;
    let (demand, on) = (Share(demand(&busiest).min(1.0)), seen.measured.on_host(&busiest.host));
    let server = seen.server().map(|server| format!(", while {}", server.in_words())).unwrap_or_default();
    (demand > SATURATED && !seen.is_spent()).then(|| {
        Code::Generator.finding(
            format!(
                "The load generator is the limit: its busiest loop{on} had work {demand} of the time at {}{server}.",
                seen.rate()
            ),
            "Give the generator more cores (-t, --generator-cpus) or a machine of its own.",
        )
    })
}

pub fn throttling(seen: &Seen) -> Option<Finding> {
    let quotas = seen.tiers.iter().filter_map(|tier| Some((tier, known(&tier.threads?.throttling)?.as_ref()?)));
    let (tier, found) = greatest(quotas, |(_, found)| found.throttled.mean)?;
    let (share, quota) = (Share(found.throttled.mean), readable_number(found.quota));
    (share >= THROTTLED).then(|| {
        Code::Throttling.finding(
            format!(
                "The CPU quota is the limit: {} used up its {quota} CPU and was stopped in {share} of the quota's periods, at {}.",
                seen.called(tier), seen.rate()
            ),
            format!(
                "Raise the quota ({}), or run no more workers than it has CPUs.",
                if seen.controls.is_some() { "the container's CPU limit, or --cpu-quota with --tune-host" } else { "the container's CPU limit" }
            ),
        )
    })
}

pub fn network(seen: &Seen) -> Option<Finding> {
    full_link(seen).or_else(|| lossy_link(seen)).filter(|_| seen.has_room())
}

fn full_link(seen: &Seen) -> Option<Finding> {
    let carried = |nic: &Nic| nic.received.mean.max(nic.sent.mean);
    let nics = seen.hosts().flat_map(|host| host.read(|it| &it.nics).into_iter().flatten().map(move |nic| (host, nic)));
    let rated = nics.filter_map(|(host, nic)| Some((host, nic, nic.speed?)));
    let (host, nic, speed) = greatest(rated, |(_, nic, speed)| carried(nic) / speed)?;
    let name = nic.name.clone() + &seen.on(host);
    let [megabits, of] = [carried(nic), speed].map(readable_number);
    (Share::of(carried(nic), speed) >= FULL_LINK).then(|| {
        Code::Network.finding(
            format!("The network is the limit: {name} carried {megabits} of its {of} Mb/s at {}.", seen.rate()),
            "Use a faster link or more of them, or compress the answers.",
        )
    })
}

fn lossy_link(seen: &Seen) -> Option<Finding> {
    let all = || seen.hosts().filter_map(|host| Some((host, host.read(|it| &it.tcp)?)));
    let each = all().map(|(host, tcp)| (host, Share::of(tcp.retransmits.mean, tcp.segments_sent.mean)));
    let (host, share) = greatest(each, |(_, share)| share.0)?;
    let (on, rate) = (seen.on(host), seen.rate());
    // A full backlog makes clients send again too, on whichever host they are.
    (share >= LOSSY && all().all(|(_, tcp)| tcp.listen_overflows.mean == 0.0)).then(|| {
        Code::Network.finding(
            format!("The network is the limit: {share} of the TCP segments{on} had to be sent again at {rate}."),
            "Find where packets are dropped: the NIC's rings (ethtool -S), net.core.netdev_max_backlog, or a switch.",
        )
    })
}

pub fn disk(seen: &Seen) -> Option<Finding> {
    let iowait = |tier: &Watched| tier.host.mean(tier.cpus, |cpu| cpu.iowait.mean);
    let each = seen.tiers.iter().map(|tier| (tier, tier.found(&[State::Disk]).unwrap_or_else(|| iowait(tier))));
    let (tier, waiting) = greatest(each, |(_, waiting)| waiting.0)?;
    let disk = greatest(tier.host.read(|it| &it.disks).into_iter().flatten(), |disk| disk.busy.mean);
    let disk = disk.filter(|disk| Share(disk.busy.mean) >= seen.full());
    let device = disk.map(|disk| {
        let (busy, megabytes) = (Share(disk.busy.mean.min(1.0)), readable_number(disk.read.mean + disk.written.mean));
        format!(", and {} was {busy} busy with {megabytes} MB/s", disk.name)
    });
    (waiting >= WAITING_FOR_DISK[usize::from(disk.is_some())] && seen.has_room()).then(|| {
        Code::Disk.finding(
            format!(
                "The disk is the limit: {} waited for it {waiting} of the time at {}{}.",
                seen.called(tier),
                seen.rate(),
                device.unwrap_or_default()
            ),
            format!(
                "Fit the files into memory, write less{}, or use a faster disk.",
                seen.if_taken(|it| it.can_drop_access_log, "--set access_log=false")
            ),
        )
    })
}

pub fn other_programs(seen: &Seen) -> Option<Finding> {
    let crowded = seen.tiers.iter().filter(|tier| seen.is_full(tier)).filter_map(|tier| seen.server_on(tier.host));
    let server = greatest(crowded, |server| server.displaced.0).filter(|server| server.displaced >= DISPLACED)?;
    Some(Code::OtherPrograms.finding(
        format!(
            "Other work is the limit: programs or the hypervisor took {} of the CPUs while the server waited, so at {} {}.",
            server.displaced, seen.rate(), server.in_words()
        ),
        format!("Stop the other programs, or move the server to other CPUs{}.", seen.if_started("--server-cpus")),
    ))
}
