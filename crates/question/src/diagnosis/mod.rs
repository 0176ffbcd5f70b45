//! Finds a server's bottleneck from the telemetry of its trials. docs/reference/explain.md gives each rule.

mod advice;
mod cores;
mod environment;
mod request_time;
mod runtime_locks;
mod scaling;
mod tiers;
pub(crate) mod view;
mod waiting;

use std::collections::BTreeMap;

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::profile_costs::FunctionCost;
use corewise_model::reading::Reading;
use corewise_model::results::Capacity;
use corewise_model::slo::Slo;
use corewise_model::trial::{Instrument, Trial, TrialPurpose};
use corewise_model::units::Share;
use corewise_model::verdict::Verdict;
use corewise_model::waiting::RequestTime;

use self::view::{TrialView, max_by_value};
use crate::{gain, signatures};

/// A finding must hold for this share of the trials' time, or it is put down to chance.
const MIN_TIME_SHARE: f64 = 0.25;
/// Trials within this factor of the one nearest to the capacity count as being at it.
const NEAR_FACTOR: f64 = 1.15;

/// The likeliest bottleneck of one deployment, from its trials near the capacity. None if no rule matches.
pub fn top_finding(trials: &[&Trial], capacity: Option<Capacity>) -> Option<Finding> {
    persistent_findings(trials, capacity).into_iter().next()
}

/// The trials of one deployment that can show its bottleneck.
pub struct DeploymentTrials<'a> {
    /// The closed-loop trials, and those run for the profiler or the counters.
    saturated: Vec<&'a Trial>,
    /// The trials where a search ended. An SLO can break before the server is saturated, for a different reason.
    near_capacity: Vec<&'a Trial>,
    pub capacity: Option<Capacity>,
}

impl<'a> DeploymentTrials<'a> {
    pub fn of(trials: impl IntoIterator<Item = &'a Trial>, capacity: Option<Capacity>) -> Self {
        let is_loaded = |trial: &&Trial| {
            !matches!(trial.spec.purpose, TrialPurpose::Probe | TrialPurpose::Light | TrialPurpose::Steady)
                && trial.spec.purpose != TrialPurpose::WarmUp
                && trial.spec.mix.is_none()
                && trial.measurement().is_some()
        };
        let saturates = |trial: &&Trial| !trial.spec.load.is_paced() || trial.spec.purpose == TrialPurpose::Inspect;
        let mut loaded: Vec<_> = trials.into_iter().filter(is_loaded).collect();
        // Interleaved trials have no telemetry.
        if loaded.iter().any(|trial| trial.spec.turn.is_none()) {
            loaded.retain(|trial| trial.spec.turn.is_none());
        }
        let (mut saturated, mut paced): (Vec<_>, Vec<_>) = loaded.into_iter().partition(saturates);
        let level = |trial: &Trial| trial.spec.load.level().map_or(0.0, |(level, _)| level);
        let ended_at = paced.last().map_or(0.0, |last| level(last));
        let wanted = capacity.map_or(ended_at, |capacity| capacity.interval.estimate_or_low());
        let distance = |level: &f64| (level / wanted).ln().abs();
        let last =
            paced.iter().map(|trial| level(trial)).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(wanted);
        paced.retain(|trial| (last / NEAR_FACTOR..=last * NEAR_FACTOR).contains(&level(trial)));
        // A search opens with a few connections, which may have left a large server with time to spare.
        let rate = |trial: &Trial| trial.measurement().map_or(0.0, |measured| measured.achieved().0);
        let most = paced.iter().map(|trial| rate(trial)).fold(0.0, f64::max);
        let fell_short = |trial: &Trial| {
            rate(trial) * NEAR_FACTOR < most && TrialView::of(trial).is_some_and(|view| !view.is_exhausted())
        };
        saturated.retain(|trial| trial.spec.purpose == TrialPurpose::Inspect || !fell_short(trial));
        Self { saturated, near_capacity: paced, capacity }
    }

    /// The trial that shows the bottleneck best: the profiled one, or else the one with the most responses, saturated
    /// if possible.
    pub fn representative(&self) -> Option<&'a Trial> {
        let candidates = if self.saturated.is_empty() { &self.near_capacity } else { &self.saturated };
        let is_profiled = |trial: &Trial| trial.spec.instrument == Some(Instrument::Profiler);
        candidates.iter().copied().max_by_key(|trial| (is_profiled(trial), trial.measurement().map(|it| it.completed)))
    }

    /// The measurements that hold counter readings, or the reason why they have none.
    pub fn counter_passes(&self) -> Vec<&'a Measurement> {
        let measured = self.saturated.iter().filter_map(|trial| trial.measurement());
        measured.filter(|measured| measured.counters.is_some()).collect()
    }

    fn measured(&self) -> Option<&'a Measurement> {
        self.representative()?.measurement()
    }
}

/// The costliest functions of `many`, with their potential gains if `few` has a comparable profile.
pub fn functions(few: Option<&DeploymentTrials>, many: &DeploymentTrials) -> Vec<FunctionCost> {
    many.measured().map(|many| gain::functions(few.and_then(DeploymentTrials::measured), many)).unwrap_or_default()
}

/// Where a request's time goes in the trials near the capacity: those that meet the SLO, if any does.
pub fn request_time(many: &DeploymentTrials, slo: Option<&Slo>) -> Option<RequestTime> {
    let mut near = many.near_capacity.clone();
    let passes = |trial: &&Trial| slo.is_some_and(|slo| trial.verdict(slo) == Verdict::Pass);
    if near.iter().any(passes) {
        near.retain(passes);
    }
    let [near, saturated] =
        [&near, &many.saturated].map(|trials| Vec::from_iter(trials.iter().filter_map(|it| TrialView::of(it))));
    request_time::split(&near, &saturated, many.measured().map_or(&[], |it| &it.waits))
}

/// All bottlenecks of `many`, likeliest first. Never empty. `few` is the same deployment on fewer cores.
pub fn findings(few: Option<&DeploymentTrials>, many: &DeploymentTrials) -> Vec<Finding> {
    let Some(view) = many.representative().and_then(TrialView::of) else {
        let message = "The run has no trial with telemetry, so its bottleneck is unknown.";
        return vec![FindingCode::NoneFits.finding(message, "Run it again: every trial under load records telemetry.")];
    };
    let (mut found, at_capacity) =
        (persistent_findings(&many.saturated, many.capacity), persistent_findings(&many.near_capacity, many.capacity));
    if at_capacity.first().is_some_and(|top| top.code != FindingCode::Generator) {
        // The generator could reach the capacity, if not much further.
        found.retain(|finding| finding.code != FindingCode::Generator);
    }
    // Below saturation, only an overflowing backlog or a CPU quota holds a server back.
    let holds_below_saturation =
        |finding: &Finding| matches!(finding.code, FindingCode::BacklogTooSmall | FindingCode::Throttling);
    let is_unexplained = found.is_empty();
    found.extend(at_capacity.into_iter().filter(|finding| is_unexplained || holds_below_saturation(finding)));

    let (before, functions) =
        (few.and_then(DeploymentTrials::representative).and_then(TrialView::of), functions(few, many));
    let mut causes = Vec::from_iter(scaling::spin_lock(before.as_ref(), &view, &functions));
    if !causes.is_empty() {
        // More workers would only spin too.
        found.retain(|finding| finding.code != FindingCode::PoolTooSmall);
    } else if let Some(few) = few {
        causes = signatures::findings(&few.counter_passes(), &many.counter_passes());
    }
    if let Some(place) = found.iter().position(|finding| finding.code == FindingCode::CpuBound) {
        let plain = found.remove(place);
        if causes.is_empty() {
            causes.push(scaling::refine_cpu_bound(plain, before.as_ref(), &view, &functions));
        }
    }
    found.extend(causes);
    if let Some(lock) = found.iter_mut().find(|finding| finding.code == FindingCode::SleepingLock)
        && let Some(Reading::Value(profile)) = &view.measured.profile
        && let Some(name) = scaling::locking_function(profile)
    {
        lock.remedy += &format!(" Most calls to sleep or wake are in {name}.");
    }
    if let Some(lock) = runtime_locks::global_lock(&view) {
        // This is more specific than any other lock finding, and more threads would only wait too.
        found.retain(|finding| !matches!(finding.code, FindingCode::SleepingLock | FindingCode::PoolTooSmall));
        found.push(lock);
    } else if found.iter().all(|finding| finding.code == FindingCode::OtherPrograms) {
        found.extend(before.as_ref().and_then(|few| runtime_locks::one_cpu_of_many(few, &view)));
    }
    found.sort_by_key(|finding| finding.code);
    found.dedup_by_key(|finding| finding.code);
    found.extend(found.is_empty().then(|| none_fits(&view)));
    found
        .into_iter()
        .map(|finding| tiers::with_forks(before.as_ref(), &view, tiers::with_tier(&view, finding)))
        .collect()
}

/// The findings that hold for enough of the trials' time, by rank, each with the figures of its busiest trial.
fn persistent_findings(trials: &[&Trial], capacity: Option<Capacity>) -> Vec<Finding> {
    let is_bounded = capacity.is_some_and(|capacity| capacity.interval.high.is_some());
    let mut views: Vec<_> = trials.iter().filter_map(|trial| TrialView::of(trial)).collect();
    views.sort_by_key(|view| std::cmp::Reverse(view.measured.completed));
    let mut support = BTreeMap::<FindingCode, (f64, Finding)>::new();
    for view in &views {
        // If the server failed above its capacity, a generator too weak to saturate it is not the bottleneck.
        let is_cleared = is_bounded && environment::competing_generator(view).is_none();
        for finding in
            of_trial(view).into_iter().filter(|finding| !(is_cleared && finding.code == FindingCode::Generator))
        {
            support.entry(finding.code).or_insert((0.0, finding)).0 += view.measured.duration.as_secs_f64();
        }
    }
    let whole: f64 = views.iter().map(|view| view.measured.duration.as_secs_f64()).sum();
    let persistent = support.into_values().filter(|(seconds, _)| *seconds >= MIN_TIME_SHARE * whole);
    persistent.map(|(_, finding)| finding).collect()
}

/// The findings of one trial. No two have the same code.
fn of_trial(view: &TrialView) -> Vec<Finding> {
    let causes = [
        environment::generator,
        environment::throttling,
        environment::network,
        environment::disk,
        cores::interrupts,
        cores::saturated_tier,
    ];
    let mut found: Vec<_> = causes.iter().filter_map(|rule| rule(view)).collect();
    // Each of these can also be a symptom of a cause above, or of an earlier entry in this list.
    let symptoms = [waiting::sleeping_lock, cores::uneven_replicas, cores::busy_workers, waiting::pool];
    if found.is_empty() {
        found.extend(symptoms.iter().find_map(|rule| rule(view)));
    }
    if found.is_empty() {
        found.extend(environment::other_programs(view).or_else(|| cores::cpu_bound(view)));
    }
    found.extend(waiting::backlog(view, found.is_empty()));
    found.into_iter().map(|finding| tiers::with_tier(view, finding)).collect()
}

fn none_fits(view: &TrialView) -> Finding {
    let waits = view.measured.generators.iter().filter_map(|one| one.cpu_wait.value());
    let waited = max_by_value(waits, |wait| wait.0).filter(|&wait| wait >= Share(0.05));
    let waited = waited.map(|wait| format!(" (and waited for a CPU {wait} of the time)")).unwrap_or_default();
    let (rate, generator) =
        (view.describe_rate(), format!("{} busy{waited}", view.measured.generator_busy().unwrap_or_default()));
    let Some(cpus) = view.server() else {
        return FindingCode::NoneFits.finding(
            format!("No bottleneck was found: at {rate} the load generator was {generator}, and the server was not monitored."),
            "Name its processes with --pid or --cgroup, and their host with --on if it is another.",
        );
    };
    let remedy = match view.load {
        _ if environment::generator(view).is_some() => {
            "To saturate the server, give the generator more cores (-t, --generator-cpus) or a machine of its own."
        }
        Load::Connections(_) => "Use more connections (-c), or look for a wait on something outside the server.",
        _ => "Raise the load, or look for a wait on something outside the server.",
    };
    let (in_flight, busy) = (view.describe_in_flight(), cpus.describe());
    FindingCode::NoneFits.finding(
        format!("No bottleneck was found: at {rate}, with {in_flight}, {busy} and the load generator was {generator}."),
        remedy,
    )
}
