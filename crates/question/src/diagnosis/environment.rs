//! Bottlenecks outside the server: the load generator, a CPU quota, the network, the disk and other programs.

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::measurement::EventLoopStats;
use corewise_model::telemetry::{NicSeries, ThreadState};
use corewise_model::units::{Share, readable_number};

use super::view::{TierView, TrialView, clamped, known, max_by_value};

/// The share of throttled periods that makes a quota the bottleneck. Each one stalls every request, so a few are enough
/// to break a percentile.
const MIN_THROTTLED_SHARE: Share = Share(0.1);
/// The utilisation at which a link counts as saturated. About 6% of its speed goes on framing that its counters omit.
const SATURATED_LINK: Share = Share(0.8);
/// The share of retransmitted TCP segments that marks a lossy link.
const MIN_RETRANSMIT_SHARE: Share = Share(0.02);
/// The share of time that workers must wait for I/O: without other evidence, and when a disk is saturated too.
const MIN_IO_WAIT: [Share; 2] = [Share(0.4), Share(0.1)];
/// A generator on the server's CPUs is the bottleneck if it uses this much CPU time relative to the server. It then
/// about halves the throughput.
const MAX_GENERATOR_CPU_RATIO: f64 = 0.75;
/// The share of the server's CPUs that other work must take to be the bottleneck.
const MIN_DISPLACED_SHARE: Share = Share(0.2);

pub fn generator(view: &TrialView) -> Option<Finding> {
    competing_generator(view).or_else(|| saturated_generator(view))
}

pub fn competing_generator(view: &TrialView) -> Option<Finding> {
    let full = view.tiers.iter().filter(|tier| view.is_full(tier)).filter_map(|tier| view.server_on(tier.host));
    let server = max_by_value(full, |server| server.generator.0)
        .filter(|it| it.generator.0 > MAX_GENERATOR_CPU_RATIO * it.server.0)?;
    let (rate, used) = (view.describe_rate(), server.describe());
    let flag = if view.controls.is_some() { "fewer --cores" } else { "--generator-cpus" };
    Some(FindingCode::Generator.finding(
        format!("The load generator is the bottleneck: it shares the server's cores, so at {rate} {used}."),
        format!("Give the generator its own cores ({flag}) or its own machine (--agent)."),
    ))
}

fn saturated_generator(view: &TrialView) -> Option<Finding> {
    let demand = |one: &&EventLoopStats| one.busy.0 + one.cpu_wait.value().unwrap_or_default().0;
    let busiest = max_by_value(&view.measured.generators, demand)?;
    let (demand, on) = (clamped(demand(&busiest)), view.measured.on_host(&busiest.host));
    let server = view.server().map(|server| format!(", while {}", server.describe())).unwrap_or_default();
    let message = format!(
        "The load generator is the bottleneck: its busiest event loop{on} had work {demand} of the time at {}{server}.",
        view.describe_rate()
    );
    let remedy = "Give the generator more cores (-t, --generator-cpus) or a machine of its own.";
    (demand > Share::SATURATED && !view.is_exhausted()).then(|| FindingCode::Generator.finding(message, remedy))
}

pub fn throttling(view: &TrialView) -> Option<Finding> {
    let quotas = view.tiers.iter().filter_map(|tier| Some((tier, known(&tier.threads?.throttling)?.as_ref()?)));
    let (tier, found) = max_by_value(quotas, |(_, found)| found.throttled.mean)?;
    let (share, quota) = (clamped(found.throttled.mean), readable_number(found.quota));
    let (of, rate) = (view.tier_label(tier), view.describe_rate());
    let flag = match &view.controls {
        Some(controls) if controls.quota_tier.is_some() => ", with --set SERVICE.cpus or --cpu-quota",
        Some(_) => ", or --cpu-quota with --tune-host",
        None => "",
    };
    let message = format!(
        "The CPU quota is the bottleneck: {of} used up its quota of {quota} CPU and was throttled in {share} of the periods, at {rate}."
    );
    let remedy =
        format!("Raise the quota (the container's CPU limit{flag}), or run no more workers than the quota has CPUs.");
    (share >= MIN_THROTTLED_SHARE).then(|| FindingCode::Throttling.finding(message, remedy))
}

pub fn network(view: &TrialView) -> Option<Finding> {
    full_link(view).or_else(|| lossy_link(view)).filter(|_| view.has_spare_cpu())
}

fn full_link(view: &TrialView) -> Option<Finding> {
    let carried = |nic: &NicSeries| nic.received.mean.max(nic.sent.mean);
    let nics = view.hosts().flat_map(|host| host.read(|it| &it.nics).into_iter().flatten().map(move |nic| (host, nic)));
    let rated = nics.filter_map(|(host, nic)| Some((host, nic, nic.speed?)));
    let (host, nic, speed) = max_by_value(rated, |(_, nic, speed)| carried(nic) / speed)?;
    let name = nic.name.clone() + &view.on_host(host);
    let [megabits, of] = [carried(nic).min(speed), speed].map(readable_number);
    let rate = view.describe_rate();
    let message = format!("The network is the bottleneck: {name} carried {megabits} of its {of} Mb/s at {rate}.");
    let remedy = "Use a faster link or more of them, or compress the responses.";
    (Share::of(carried(nic), speed) >= SATURATED_LINK).then(|| FindingCode::Network.finding(message, remedy))
}

fn lossy_link(view: &TrialView) -> Option<Finding> {
    let all = || view.hosts().filter_map(|host| Some((host, host.read(|it| &it.tcp)?)));
    let each = all().map(|(host, tcp)| (host, clamped(Share::of(tcp.retransmits.mean, tcp.segments_sent.mean).0)));
    let (host, share) = max_by_value(each, |(_, share)| share.0)?;
    let (on, rate) = (view.on_host(host), view.describe_rate());
    // A full listen backlog also causes retransmissions, on whichever host the clients are.
    (share >= MIN_RETRANSMIT_SHARE && all().all(|(_, tcp)| tcp.listen_overflows.mean == 0.0)).then(|| {
        FindingCode::Network.finding(
            format!("The network is the bottleneck: {share} of the TCP segments{on} were retransmitted at {rate}."),
            "Find where packets are dropped: the NIC's rings (ethtool -S), net.core.netdev_max_backlog, or a switch.",
        )
    })
}

pub fn disk(view: &TrialView) -> Option<Finding> {
    let iowait = |tier: &TierView| tier.host.mean(tier.cpus, |cpu| cpu.iowait.mean);
    let each =
        view.tiers.iter().map(|tier| (tier, tier.state_share(&[ThreadState::Disk]).unwrap_or_else(|| iowait(tier))));
    let (tier, waiting) = max_by_value(each, |(_, waiting)| waiting.0)?;
    let disk = max_by_value(tier.host.read(|it| &it.disks).into_iter().flatten(), |disk| disk.busy.mean);
    let disk = disk.filter(|disk| Share(disk.busy.mean) >= view.full_threshold());
    let device = disk.map(|disk| {
        let (busy, megabytes) = (clamped(disk.busy.mean), readable_number(disk.read.mean + disk.written.mean));
        format!(", and {} was {busy} busy with {megabytes} MB/s", disk.name)
    });
    let (of, rate, device) = (view.tier_label(tier), view.describe_rate(), device.unwrap_or_default());
    let flags = view.hint_if_accepted(|it| it.can_drop_access_log, "--set access_log=false");
    let message = format!("The disk is the bottleneck: {of} waited for it {waiting} of the time at {rate}{device}.");
    let remedy = format!("Fit the files into memory, write less{flags}, or use a faster disk.");
    let min_wait = MIN_IO_WAIT[usize::from(disk.is_some())];
    (waiting >= min_wait && view.has_spare_cpu()).then(|| FindingCode::Disk.finding(message, remedy))
}

pub fn other_programs(view: &TrialView) -> Option<Finding> {
    let crowded = view.tiers.iter().filter(|tier| view.is_full(tier)).filter_map(|tier| view.server_on(tier.host));
    let server =
        max_by_value(crowded, |server| server.displaced.0).filter(|server| server.displaced >= MIN_DISPLACED_SHARE)?;
    Some(FindingCode::OtherPrograms.finding(
        format!(
            "Other work on the host is the bottleneck: other programs or the hypervisor took {} of the CPUs while the server waited, so at {} {}.",
            server.displaced, view.describe_rate(), server.describe()
        ),
        format!("Stop the other programs, or move the server to other CPUs{}.", view.hint_if_started("--server-cpus")),
    ))
}
