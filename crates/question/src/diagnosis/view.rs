//! One trial as the diagnosis rules see it: how busy each set of CPUs was, and with what.

use std::collections::BTreeSet;
use std::time::Duration;

use corewise_model::controls::ServerControls;
use corewise_model::cpus::CpuList;
use corewise_model::load::Load;
use corewise_model::measurement::{Measurement, TierCpuUsage};
use corewise_model::reading::Reading;
use corewise_model::telemetry::{CpuSeries, Telemetry, ThreadState, TierSeries};
use corewise_model::trial::Trial;
use corewise_model::units::{Share, counted, readable_number, readable_time, rounded};

/// The utilisation that counts as saturated in an open loop, where queues break an SLO before the CPUs are full.
const FULL_IN_OPEN_LOOP: Share = Share(0.75);
/// The utilisation that counts as saturated in a closed loop.
const FULL_IN_CLOSED_LOOP: Share = Share(0.88);
/// With fewer samples of thread states than this, any pattern can be chance.
const MIN_STATE_SAMPLES: u32 = 10;

pub struct TrialView<'a> {
    pub measured: &'a Measurement,
    pub load: Load,
    /// None unless corewise started the server.
    pub controls: Option<&'a ServerControls>,
    /// Empty unless all tiers could be monitored. A tier on two hosts appears twice.
    pub tiers: Vec<TierView<'a>>,
}

/// One tier on one host.
pub struct TierView<'a> {
    pub name: &'a str,
    /// Whether the application calls it, as it does a database or a cache.
    pub is_backend: bool,
    pub host: HostView<'a>,
    pub cpus: &'a CpuList,
    /// Its CPU use, as a number of CPUs.
    pub used: f64,
    pub threads: Option<&'a TierSeries>,
}

/// One host of a trial. CPU numbers are only meaningful together with their host.
#[derive(Clone, Copy)]
pub struct HostView<'a> {
    pub name: &'a str,
    pub telemetry: Option<&'a Telemetry>,
}

/// What a set of CPUs was used for, as shares of their time.
pub struct CpuUsage {
    cpus: usize,
    /// ` on HOST` if the trial has several hosts, or else empty.
    place: String,
    /// The server's processes, plus `uncharged`.
    pub server: Share,
    /// Interrupt time that the kernel charges to no process.
    pub uncharged: Share,
    pub generator: Share,
    /// What other programs took while the server waited for a CPU, plus steal time.
    pub displaced: Share,
}

impl CpuUsage {
    /// The share of the CPUs' time that was in use or unavailable to the server.
    pub fn pressure(&self) -> Share {
        clamped(self.server.0 + self.generator.0 + self.displaced.0)
    }

    /// `the server used 52% of its 2 CPUs`.
    pub fn describe(&self) -> String {
        let cpus = if self.cpus == 1 { "its CPU".to_owned() } else { format!("its {} CPUs", self.cpus) };
        let others = [("interrupts", self.uncharged, 0.02), ("the generator", self.generator, 0.005)].into_iter();
        let others = others
            .filter(|(_, share, notable)| share.0 >= *notable)
            .map(|(name, share, _)| format!("{name} took {share}"));
        let others = others.reduce(|one, other| format!("{one}, and {other}")).map(|both| format!(" ({both})"));
        let own = Share((self.server.0 - self.uncharged.0).max(0.0));
        format!("the server used {own} of {cpus}{}{}", self.place, others.unwrap_or_default())
    }
}

impl<'a> TrialView<'a> {
    /// None if the trial has no telemetry.
    pub fn of(trial: &'a Trial) -> Option<Self> {
        let measured = trial.measurement().filter(|measured| !measured.telemetry.is_empty())?;
        let tier_view = |tier: &'a TierCpuUsage| {
            let telemetry =
                measured.telemetry.iter().find(|it| it.host == tier.host && it.tiers.contains_key(&tier.name));
            Some(TierView {
                name: &tier.name,
                is_backend: trial.backend_tiers.as_ref().is_some_and(|tiers| tiers.contains(&tier.name)),
                host: HostView { name: &tier.host, telemetry },
                cpus: &tier.cpus,
                used: tier.cpus_used()?,
                threads: telemetry.and_then(|telemetry| known(telemetry.tiers.get(&tier.name)?)),
            })
        };
        let tiers = measured.tiers.iter().map(tier_view).collect::<Option<_>>().unwrap_or_default();
        Some(Self { measured, load: trial.spec.load, controls: trial.controls.as_ref(), tiers })
    }

    /// The hosts that have telemetry.
    pub fn hosts(&self) -> impl Iterator<Item = HostView<'a>> + use<'a> {
        self.measured.telemetry.iter().map(|telemetry| HostView { name: &telemetry.host, telemetry: Some(telemetry) })
    }

    pub fn tiers_on(&self, host: HostView<'a>) -> impl Iterator<Item = &TierView<'a>> {
        self.tiers.iter().filter(move |tier| tier.host.name == host.name)
    }

    /// The same tier on each of its hosts.
    pub fn instances(&self, of: &TierView<'a>) -> impl Iterator<Item = &TierView<'a>> {
        self.tiers.iter().filter(|tier| tier.name == of.name)
    }

    /// The use of the server's CPUs on all hosts. None if it was not monitored.
    pub fn server(&self) -> Option<CpuUsage> {
        let mut counted = BTreeSet::new();
        let hosts = self.tiers.iter().map(|tier| tier.host).filter(|host| counted.insert(host.name));
        let mut each: Vec<_> = hosts.filter_map(|host| self.server_on(host)).collect();
        if each.len() < 2 {
            return each.pop();
        }
        let cpus = each.iter().map(|part| part.cpus).sum();
        let mean = |share: fn(&CpuUsage) -> Share| {
            Share::of(each.iter().map(|part| share(part).0 * part.cpus as f64).sum(), cpus as f64)
        };
        Some(CpuUsage {
            cpus,
            place: format!(" on {} hosts", each.len()),
            server: mean(|part| part.server),
            uncharged: mean(|part| part.uncharged),
            generator: mean(|part| part.generator),
            displaced: mean(|part| part.displaced),
        })
    }

    /// The use of the server's CPUs on one host. None if it was not monitored there.
    pub fn server_on(&self, host: HostView<'a>) -> Option<CpuUsage> {
        self.tiers_on(host).next().map(|_| self.usage(host, &self.measured.server_cpus_on(host.name)))
    }

    pub fn usage_of(&self, tier: &TierView<'a>) -> CpuUsage {
        self.usage(tier.host, tier.cpus)
    }

    fn usage(&self, host: HostView<'a>, cpus: &CpuList) -> CpuUsage {
        let parts = || self.tiers_on(host).map(|tier| (tier, overlap(tier.cpus, cpus)));
        let charged: f64 = parts().map(|(tier, part)| tier.used * part).sum();
        let waited: f64 = parts().filter_map(|(tier, part)| Some(tier.threads?.run_queue.mean * part)).sum();
        let sum = |figure| host.mean(cpus, figure).0 * cpus.len() as f64;
        let loops = self.measured.generators.iter().filter(|one| one.host == host.name);
        let generator = loops.fold(0.0, |sum, one| sum + one.busy.0 * overlap(&one.cpus, cpus));
        let rest = (sum(|cpu| cpu.busy().0) - charged - generator).max(0.0);
        let uncharged = rest.min(sum(|cpu| cpu.softirq.mean));
        let displaced = (rest - uncharged).min(waited) + sum(|cpu| cpu.steal.mean);
        let [server, uncharged, generator, displaced] = [charged + uncharged, uncharged, generator, displaced]
            .map(|used| clamped(Share::of(used, cpus.len() as f64).0));
        CpuUsage { cpus: cpus.len(), place: self.on_host(host), server, uncharged, generator, displaced }
    }

    /// The utilisation at which a CPU, a worker or a pool counts as saturated under this load.
    pub fn full_threshold(&self) -> Share {
        if self.load.is_paced() { FULL_IN_OPEN_LOOP } else { FULL_IN_CLOSED_LOOP }
    }

    pub fn is_full(&self, tier: &TierView<'a>) -> bool {
        self.usage_of(tier).pressure() >= self.full_threshold()
    }

    /// Whether some tier has almost no CPU time left, in an open or a closed loop.
    pub fn is_exhausted(&self) -> bool {
        self.tiers.iter().any(|tier| self.usage_of(tier).pressure() > Share::SATURATED)
    }

    /// Whether no tier is known to be short of CPU time.
    pub fn has_spare_cpu(&self) -> bool {
        self.tiers.iter().all(|tier| !self.is_full(tier))
    }

    /// The typical number of requests in flight, by Little's law. Medians leave out waits for lost packets.
    pub fn in_flight(&self) -> f64 {
        let classes = self.measured.classes.iter().filter(|class| !class.derived).map(|class| class.observed.latency());
        let each =
            classes.filter_map(|all| Some(self.measured.per_second(all.count()).0 * all.quantile(0.5)?.as_secs_f64()));
        each.sum()
    }

    pub fn describe_in_flight(&self) -> String {
        format!("{} in flight", counted((self.in_flight() * 10.0).round() / 10.0, "request"))
    }

    /// The throughput as text, rounded to three digits since it varies between trials.
    pub fn describe_rate(&self) -> String {
        let rate = self.measured.achieved().0;
        format!("{} requests/s", readable_number(rounded(rate, 3)))
    }

    pub fn has_several_tiers(&self) -> bool {
        self.tiers.windows(2).any(|pair| pair[0].name != pair[1].name)
    }

    /// `the server`, or `the NAME tier` if there are several tiers. The host follows if there are several hosts.
    pub fn tier_label(&self, tier: &TierView) -> String {
        let name = if self.has_several_tiers() { format!("the {} tier", tier.name) } else { "the server".to_owned() };
        name + &self.on_host(tier.host)
    }

    pub fn on_host(&self, host: HostView) -> String {
        self.measured.on_host(host.name)
    }
}

impl<'a> HostView<'a> {
    pub fn read<T>(self, part: fn(&Telemetry) -> &Reading<T>) -> Option<&'a T> {
        known(part(self.telemetry?))
    }

    pub fn cpus(self) -> impl Iterator<Item = &'a CpuSeries> {
        self.read(|it| &it.cpus).into_iter().flatten()
    }

    pub fn mean(self, cpus: &CpuList, figure: fn(&CpuSeries) -> f64) -> Share {
        Share::of(self.cpus().filter(|cpu| cpus.contains(&cpu.id)).map(figure).sum(), cpus.len() as f64)
    }
}

impl TierView<'_> {
    /// The share of samples in which its working threads were in one of these states.
    pub fn state_share(&self, included: &[ThreadState]) -> Option<Share> {
        let states = known(&self.threads?.states)?;
        let (all, those): (u32, u32) =
            (states.values().sum(), included.iter().filter_map(|state| states.get(state)).sum());
        (all >= MIN_STATE_SAMPLES).then(|| Share::of(those.into(), all.into()))
    }
}

/// The share of the CPUs in `own` that are also in `others`.
fn overlap(own: &CpuList, others: &CpuList) -> f64 {
    Share::of(own.common(others).len() as f64, own.len() as f64).0
}

pub fn known<T>(reading: &Reading<T>) -> Option<&T> {
    match reading {
        Reading::Value(value) => Some(value),
        Reading::Unavailable(_) => None,
    }
}

pub fn seconds(seconds: f64) -> String {
    readable_time(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// A share limited to 100%. Counters that are read at slightly different times can add up to more.
pub fn clamped(share: f64) -> Share {
    Share(share.min(1.0))
}

pub fn max_by_value<T>(items: impl IntoIterator<Item = T>, figure: impl Fn(&T) -> f64) -> Option<T> {
    items.into_iter().max_by(|one, other| figure(one).total_cmp(&figure(other)))
}
