//! One trial as the rules see it: how full each set of CPUs was, and with what.

use std::collections::BTreeSet;
use std::time::Duration;

use corewise_model::cpus::CpuList;
use corewise_model::explain::Controls;
use corewise_model::measurement::{Measurement, Reading, TierUse};
use corewise_model::telemetry::{Cpu, State, Telemetry, Tier};
use corewise_model::trial::{Load, Trial};
use corewise_model::units::{Share, readable_number, readable_time, rounded};
use corewise_model::verdict::SATURATED;

/// Random arrivals queue, and so break an objective, well before the CPUs are full. A closed loop fills them.
const FULL_WHEN_PACED: Share = Share(0.75);
const FULL: Share = Share(0.88);
/// Fewer looks at threads show any pattern by chance.
const ENOUGH_LOOKS: u32 = 10;

pub struct Seen<'a> {
    pub measured: &'a Measurement,
    pub load: Load,
    /// None unless corewise started the server.
    pub controls: Option<&'a Controls>,
    /// Empty unless all could be watched. A tier on two hosts is there twice.
    pub tiers: Vec<Watched<'a>>,
}

pub struct Watched<'a> {
    pub name: &'a str,
    /// Whether the application calls it, as it does a database or a cache.
    pub is_backend: bool,
    pub host: Host<'a>,
    pub cpus: &'a CpuList,
    /// In CPUs.
    pub used: f64,
    pub threads: Option<&'a Tier>,
}

/// A CPU's number means something only with its host.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub name: &'a str,
    pub telemetry: Option<&'a Telemetry>,
}

/// What a set of CPUs was used for, in shares of it.
pub struct Usage {
    cpus: usize,
    /// Where they are, if that needs saying.
    place: String,
    /// With the interrupts that the kernel bills to no process.
    pub server: Share,
    /// Those interrupts alone.
    pub unbilled: Share,
    pub generator: Share,
    /// What other programs took while the server waited, and what the hypervisor did.
    pub displaced: Share,
}

impl Usage {
    pub fn pressure(&self) -> Share {
        Share((self.server.0 + self.generator.0 + self.displaced.0).min(1.0))
    }

    /// `the server used 52% of its 2 CPUs`.
    pub fn in_words(&self) -> String {
        let cpus = if self.cpus == 1 { "its CPU".to_owned() } else { format!("its {} CPUs", self.cpus) };
        let others = [("interrupts", self.unbilled, 0.02), ("the generator", self.generator, 0.005)].into_iter();
        let others = others
            .filter(|(_, share, notable)| share.0 >= *notable)
            .map(|(name, share, _)| format!("{name} took {share}"));
        let others = others.reduce(|one, other| format!("{one}, and {other}")).map(|both| format!(" ({both})"));
        let own = Share((self.server.0 - self.unbilled.0).max(0.0));
        format!("the server used {own} of {cpus}{}{}", self.place, others.unwrap_or_default())
    }
}

impl<'a> Seen<'a> {
    /// None without telemetry.
    pub fn of(trial: &'a Trial) -> Option<Self> {
        let measured = trial.measurement().filter(|measured| !measured.telemetry.is_empty())?;
        let watched = |tier: &'a TierUse| {
            let telemetry =
                measured.telemetry.iter().find(|it| it.host == tier.host && it.tiers.contains_key(&tier.name));
            Some(Watched {
                name: &tier.name,
                is_backend: trial.backend_tiers.as_ref().is_some_and(|tiers| tiers.contains(&tier.name)),
                host: Host { name: &tier.host, telemetry },
                cpus: &tier.cpus,
                used: tier.used()?,
                threads: telemetry.and_then(|telemetry| known(telemetry.tiers.get(&tier.name)?)),
            })
        };
        let tiers = measured.tiers.iter().map(watched).collect::<Option<_>>().unwrap_or_default();
        Some(Self { measured, load: trial.spec.load, controls: trial.controls.as_ref(), tiers })
    }

    /// Those with telemetry.
    pub fn hosts(&self) -> impl Iterator<Item = Host<'a>> + use<'a> {
        self.measured.telemetry.iter().map(|telemetry| Host { name: &telemetry.host, telemetry: Some(telemetry) })
    }

    pub fn tiers_on(&self, host: Host<'a>) -> impl Iterator<Item = &Watched<'a>> {
        self.tiers.iter().filter(move |tier| tier.host.name == host.name)
    }

    /// A tier on all its hosts.
    pub fn copies(&self, of: &Watched<'a>) -> impl Iterator<Item = &Watched<'a>> {
        self.tiers.iter().filter(|tier| tier.name == of.name)
    }

    /// Of all its CPUs on all hosts; none if it was not watched.
    pub fn server(&self) -> Option<Usage> {
        let mut counted = BTreeSet::new();
        let hosts = self.tiers.iter().map(|tier| tier.host).filter(|host| counted.insert(host.name));
        let mut each: Vec<_> = hosts.filter_map(|host| self.server_on(host)).collect();
        if each.len() < 2 {
            return each.pop();
        }
        let cpus = each.iter().map(|part| part.cpus).sum();
        let mean = |share: fn(&Usage) -> Share| {
            Share::of(each.iter().map(|part| share(part).0 * part.cpus as f64).sum(), cpus as f64)
        };
        Some(Usage {
            cpus,
            place: format!(" on {} hosts", each.len()),
            server: mean(|part| part.server),
            unbilled: mean(|part| part.unbilled),
            generator: mean(|part| part.generator),
            displaced: mean(|part| part.displaced),
        })
    }

    /// Of its CPUs on one host; none if it was not watched there.
    pub fn server_on(&self, host: Host<'a>) -> Option<Usage> {
        self.tiers_on(host).next().map(|_| self.usage(host, &self.measured.server_cpus_on(host.name)))
    }

    pub fn usage_of(&self, tier: &Watched<'a>) -> Usage {
        self.usage(tier.host, tier.cpus)
    }

    fn usage(&self, host: Host<'a>, cpus: &CpuList) -> Usage {
        let parts = || self.tiers_on(host).map(|tier| (tier, part_among(tier.cpus, cpus)));
        let billed: f64 = parts().map(|(tier, part)| tier.used * part).sum();
        let waited: f64 = parts().filter_map(|(tier, part)| Some(tier.threads?.run_queue.mean * part)).sum();
        let sum = |figure| host.mean(cpus, figure).0 * cpus.len() as f64;
        let loops = self.measured.generators.iter().filter(|one| one.host == host.name);
        let generator = loops.fold(0.0, |sum, one| sum + one.busy.0 * part_among(&one.cpus, cpus));
        let rest = (sum(|cpu| cpu.busy().0) - billed - generator).max(0.0);
        let unbilled = rest.min(sum(|cpu| cpu.softirq.mean));
        let displaced = (rest - unbilled).min(waited) + sum(|cpu| cpu.steal.mean);
        let [server, unbilled, generator, displaced] = [billed + unbilled, unbilled, generator, displaced]
            .map(|used| Share(Share::of(used, cpus.len() as f64).0.min(1.0)));
        Usage { cpus: cpus.len(), place: self.on(host), server, unbilled, generator, displaced }
    }

    /// From where on a CPU, a worker or a pool counts as full.
    pub fn full(&self) -> Share {
        if self.load.is_paced() { FULL_WHEN_PACED } else { FULL }
    }

    pub fn is_full(&self, tier: &Watched<'a>) -> bool {
        self.usage_of(tier).pressure() >= self.full()
    }

    /// Whether a tier could do next to no more, however the load came.
    pub fn is_spent(&self) -> bool {
        self.tiers.iter().any(|tier| self.usage_of(tier).pressure() > SATURATED)
    }

    /// Whether no tier is known to be short of CPU time.
    pub fn has_room(&self) -> bool {
        self.tiers.iter().all(|tier| !self.is_full(tier))
    }

    /// The requests that were usually under way, by Little's law. Medians leave out those that waited for a lost packet.
    pub fn queued(&self) -> f64 {
        let classes = self.measured.classes.iter().filter(|class| !class.derived).map(|class| class.observed.latency());
        let each =
            classes.filter_map(|all| Some(self.measured.per_second(all.count()).0 * all.quantile(0.5)?.as_secs_f64()));
        each.sum()
    }

    pub fn queued_in_words(&self) -> String {
        format!("{} requests under way", readable_number((self.queued() * 10.0).round() / 10.0))
    }

    /// Rounded, since another trial would give another.
    pub fn rate(&self) -> String {
        let rate = self.measured.achieved().0;
        format!("{} requests/s", readable_number(rounded(rate, 3)))
    }

    pub fn has_several_tiers(&self) -> bool {
        self.tiers.windows(2).any(|pair| pair[0].name != pair[1].name)
    }

    /// `the server`, or `the NAME tier` if it is one of several; with its host if that is.
    pub fn called(&self, tier: &Watched) -> String {
        let name = if self.has_several_tiers() { format!("the {} tier", tier.name) } else { "the server".to_owned() };
        name + &self.on(tier.host)
    }

    pub fn on(&self, host: Host) -> String {
        self.measured.on_host(host.name)
    }
}

impl<'a> Host<'a> {
    pub fn read<T>(self, part: fn(&Telemetry) -> &Reading<T>) -> Option<&'a T> {
        known(part(self.telemetry?))
    }

    pub fn cpus(self) -> impl Iterator<Item = &'a Cpu> {
        self.read(|it| &it.cpus).into_iter().flatten()
    }

    pub fn mean(self, cpus: &CpuList, figure: fn(&Cpu) -> f64) -> Share {
        Share::of(self.cpus().filter(|cpu| cpus.contains(&cpu.id)).map(figure).sum(), cpus.len() as f64)
    }
}

impl Watched<'_> {
    /// How often its working threads were found in any of these states.
    pub fn found(&self, wanted: &[State]) -> Option<Share> {
        let states = known(&self.threads?.states)?;
        let (all, those): (u32, u32) =
            (states.values().sum(), wanted.iter().filter_map(|state| states.get(state)).sum());
        (all >= ENOUGH_LOOKS).then(|| Share::of(those.into(), all.into()))
    }
}

/// How much of what is spread over its `own` CPUs falls on some others of that host.
fn part_among(own: &CpuList, others: &CpuList) -> f64 {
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

pub fn greatest<T>(items: impl IntoIterator<Item = T>, figure: impl Fn(&T) -> f64) -> Option<T> {
    items.into_iter().max_by(|one, other| figure(one).total_cmp(&figure(other)))
}
