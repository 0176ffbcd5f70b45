//! Names what limits a server. docs/explain.md gives each rule.

mod advice;
mod cores;
mod growth;
mod rig;
mod seen;
mod turns;
mod waiting;

use std::collections::BTreeMap;

use corewise_model::answer::Capacity;
use corewise_model::explain::{Code, Finding};
use corewise_model::measurement::{Measurement, Reading};
use corewise_model::profile::Function;
use corewise_model::trial::{Instrument, Load, Purpose, Trial};
use corewise_model::units::Share;

use self::seen::{Seen, greatest};
use crate::{gain, signatures};

/// A finding that holds for less of the trials' time is chance.
const QUORUM: f64 = 0.25;
/// Trials within this factor of a search's last load show what things are like at the capacity.
const NEAR: f64 = 1.15;

/// The likeliest limit of one deployment, by the telemetry of its trials near the capacity; none if nothing fits.
pub fn top_finding(trials: &[&Trial], capacity: Option<Capacity>) -> Option<Finding> {
    agreed(trials, capacity).into_iter().next()
}

/// The trials of one deployment that say something of its limit.
pub struct Evidence<'a> {
    /// In a closed loop, or for an instrument.
    saturated: Vec<&'a Trial>,
    /// Where a search ended. An objective can break for a reason of its own before the server is saturated.
    near_capacity: Vec<&'a Trial>,
    pub capacity: Option<Capacity>,
}

impl<'a> Evidence<'a> {
    pub fn of(trials: impl IntoIterator<Item = &'a Trial>, capacity: Option<Capacity>) -> Self {
        let tells = |trial: &&Trial| {
            !matches!(trial.spec.purpose, Purpose::Probe | Purpose::Light | Purpose::Steady)
                && trial.measurement().is_some()
        };
        let saturates = |trial: &&Trial| !trial.spec.load.is_paced() || trial.spec.purpose == Purpose::Inspect;
        let (mut saturated, mut paced): (Vec<_>, Vec<_>) = trials.into_iter().filter(tells).partition(saturates);
        let level = |trial: &Trial| trial.spec.load.level().map_or(0.0, |(level, _)| level);
        let last = paced.last().map_or(0.0, |last| level(last));
        paced.retain(|trial| (last / NEAR..=last * NEAR).contains(&level(trial)));
        // A search opens with a few connections, which may have left a large server with time to spare.
        let rate = |trial: &Trial| trial.measurement().map_or(0.0, |measured| measured.achieved().0);
        let most = paced.iter().map(|trial| rate(trial)).fold(0.0, f64::max);
        let fell_short =
            |trial: &Trial| rate(trial) * NEAR < most && Seen::of(trial).is_some_and(|seen| !seen.is_spent());
        saturated.retain(|trial| trial.spec.purpose == Purpose::Inspect || !fell_short(trial));
        Self { saturated, near_capacity: paced, capacity }
    }

    /// The one trial that shows the limit best: the profiled one, or else that with the most answers at the hardest load.
    pub fn chief(&self) -> Option<&'a Trial> {
        let hardest = if self.saturated.is_empty() { &self.near_capacity } else { &self.saturated };
        let merit = |trial: &&Trial| {
            (
                trial.spec.instrument == Some(Instrument::Profiler),
                trial.measurement().map(|measured| measured.completed),
            )
        };
        hardest.iter().copied().max_by_key(merit)
    }

    /// Those with readings of counters, or with the reason for having none.
    pub fn passes(&self) -> Vec<&'a Measurement> {
        let measured = self.saturated.iter().filter_map(|trial| trial.measurement());
        measured.filter(|measured| measured.counters.is_some()).collect()
    }

    fn measured(&self) -> Option<&'a Measurement> {
        self.chief()?.measurement()
    }
}

/// The functions of `many`, with their gains if it can be held against `few`.
pub fn functions(few: Option<&Evidence>, many: &Evidence) -> Vec<Function> {
    match (few.and_then(Evidence::measured), many.measured()) {
        (Some(few), Some(many)) => gain::functions(few, many),
        (None, Some(many)) => gain::top_functions(many),
        (_, None) => Vec::new(),
    }
}

/// All that limits `many`, likeliest first, and never nothing. `few` is the same deployment on fewer cores.
pub fn findings(few: Option<&Evidence>, many: &Evidence) -> Vec<Finding> {
    let Some(seen) = many.chief().and_then(Seen::of) else {
        let message = "The run has no trial with telemetry, so nothing can be said of its limit.";
        return vec![Code::NoneFits.finding(message, "Run it again: every trial under load records telemetry.")];
    };
    let (mut found, at_capacity) = (agreed(&many.saturated, many.capacity), agreed(&many.near_capacity, many.capacity));
    if at_capacity.first().is_some_and(|top| top.code != Code::Generator) {
        // The generator could reach the capacity, if not much further.
        found.retain(|finding| finding.code != Code::Generator);
    }
    // What holds a server back short of saturation is a queue that overflows, or a quota that stalls it.
    let telling = |finding: &Finding| matches!(finding.code, Code::BacklogTooSmall | Code::Throttling);
    let is_open = found.is_empty();
    found.extend(at_capacity.into_iter().filter(|finding| is_open || telling(finding)));

    let (before, functions) = (few.and_then(Evidence::chief).and_then(Seen::of), functions(few, many));
    let mut causes = Vec::from_iter(growth::spin_lock(before.as_ref(), &seen, &functions));
    if !causes.is_empty() {
        // More workers would only spin too.
        found.retain(|finding| finding.code != Code::PoolTooSmall);
    } else if let Some(few) = few {
        causes = signatures::findings(&few.passes(), &many.passes());
    }
    if let Some(place) = found.iter().position(|finding| finding.code == Code::CpuBound) {
        let plain = found.remove(place);
        if causes.is_empty() {
            causes.push(growth::judged(plain, before.as_ref(), &seen, &functions));
        }
    }
    found.extend(causes);
    if let Some(lock) = found.iter_mut().find(|finding| finding.code == Code::SleepingLock)
        && let Some(Reading::Value(profile)) = &seen.measured.profile
    {
        lock.remedy.extend(growth::locker(profile).map(|name| format!(" Most calls to sleep or wake are in {name}.")));
    }
    if let Some(lock) = turns::global_lock(&seen) {
        // It says more than any other lock's finding, and more threads would only wait too.
        found.retain(|finding| !matches!(finding.code, Code::SleepingLock | Code::PoolTooSmall));
        found.push(lock);
    } else if found.iter().all(|finding| finding.code == Code::OtherPrograms) {
        found.extend(before.and_then(|few| turns::one_cpu_of_many(&few, &seen)));
    }
    found.sort_by_key(|finding| finding.code);
    found.dedup_by_key(|finding| finding.code);
    if found.is_empty() { vec![none_fits(&seen)] } else { found }
}

/// The findings that hold for enough of the trials' time, in their rank, each in the figures of its fullest trial.
fn agreed(trials: &[&Trial], capacity: Option<Capacity>) -> Vec<Finding> {
    let is_bounded = capacity.is_some_and(|capacity| capacity.interval.high.is_some());
    let mut seen: Vec<_> = trials.iter().filter_map(|trial| Seen::of(trial)).collect();
    seen.sort_by_key(|seen| std::cmp::Reverse(seen.measured.completed));
    let mut support = BTreeMap::<Code, (f64, Finding)>::new();
    for seen in &seen {
        // A generator that cannot saturate the server is not the limit of a capacity above which the server failed.
        let is_cleared = is_bounded && rig::rival_generator(seen).is_none();
        for finding in of_trial(seen).into_iter().filter(|finding| !(is_cleared && finding.code == Code::Generator)) {
            support.entry(finding.code).or_insert((0.0, finding)).0 += seen.measured.duration.as_secs_f64();
        }
    }
    let whole: f64 = seen.iter().map(|seen| seen.measured.duration.as_secs_f64()).sum();
    support.into_values().filter(|(seconds, _)| *seconds >= QUORUM * whole).map(|(_, finding)| finding).collect()
}

/// No two have the same code.
fn of_trial(seen: &Seen) -> Vec<Finding> {
    let causes = [rig::generator, rig::throttling, rig::network, rig::disk, cores::interrupts, cores::saturated_tier];
    let mut found: Vec<_> = causes.iter().filter_map(|rule| rule(seen)).collect();
    // Each of these is also how a server looks that waits for one of those, or for one before it here.
    let symptoms = [waiting::sleeping_lock, cores::uneven_replicas, cores::busy_workers, waiting::pool];
    if found.is_empty() {
        found.extend(symptoms.iter().find_map(|rule| rule(seen)));
    }
    if found.is_empty() {
        found.extend(rig::other_programs(seen).or_else(|| cores::cpu_bound(seen)));
    }
    found.extend(waiting::backlog(seen, found.is_empty()));
    found
}

fn none_fits(seen: &Seen) -> Finding {
    let waits = seen.measured.generators.iter().filter_map(|one| one.displaced.value());
    let waited = greatest(waits, |wait| wait.0).filter(|&wait| wait >= Share(0.05));
    let waited = waited.map(|wait| format!(" (and waited for a CPU {wait} of the time)")).unwrap_or_default();
    let (rate, generator) =
        (seen.rate(), format!("{} busy{waited}", seen.measured.generator_busy().unwrap_or_default()));
    let Some(cpus) = seen.server() else {
        return Code::NoneFits.finding(
            format!("No known limit fits: at {rate} the generator was {generator}, and the server was not watched."),
            "If the server runs on this host, name it with --pid or --cgroup.",
        );
    };
    let remedy = match seen.load {
        _ if rig::generator(seen).is_some() => {
            "To saturate the server, give the generator more cores (-t, --generator-cpus) or a machine of its own."
        }
        Load::Connections(_) => "Give it more connections (-c), or look for a wait on something outside the server.",
        _ => "Raise the load, or look for a wait on something outside the server.",
    };
    let (queued, busy) = (seen.queued_in_words(), cpus.in_words());
    Code::NoneFits.finding(
        format!("No known limit fits: at {rate}, with {queued}, {busy} and the generator was {generator}."),
        remedy,
    )
}
