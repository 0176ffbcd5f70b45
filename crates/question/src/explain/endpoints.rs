//! The CPU cost of each request class, found by experiment. docs/reference/explain.md gives the method.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::application_costs::EndpointCost;
use corewise_model::deployment::Deployment;
use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::results::Interval;
use corewise_model::trial::{Mix, Trial, TrialPurpose, TrialSpec};
use corewise_model::units::{Count, Share, Span};
use corewise_stats::least_squares;
use corewise_stats::paired::MeanEstimate;

use super::inspection;
use crate::estimate::sample::is_evidence;

/// Each cycle has one step for each class and one of the whole mix, and gives an estimate of its own.
const CYCLES: usize = 6;
const MIN_CYCLES: usize = 3;
/// A shorter step would be mostly its start and its end.
const MIN_STEP_SECONDS: f64 = 0.1;
/// The requests that each connection should send in a step.
const REQUESTS_EACH: f64 = 8.0;
const MAX_CLASSES: usize = 20;
/// The name for all the classes that have no step of their own.
const OTHER: &str = "(other)";

/// Whether one deployment's trials have its CPU time.
pub fn can_measure(trials: &[&Trial]) -> bool {
    trials.iter().filter_map(|trial| trial.measurement()).any(|measured| measured.cpu_per_request().is_some())
}

/// The next step on a deployment with these `trials`, under a closed loop of up to so many `connections`.
/// All steps together take `budget` seconds.
pub fn next(
    deployment: &Deployment,
    shares: &BTreeMap<String, Share>,
    trials: &[&Trial],
    connections: Count,
    budget: f64,
    seed: u64,
) -> Option<TrialSpec> {
    let measured = || trials.iter().filter(|trial| is_evidence(trial)).filter_map(|trial| trial.measurement());
    // The classes in which requests spend the most time are the likeliest to be costly.
    let time = |(name, share): (&String, &Share)| {
        let means = measured().filter_map(|it| it.observed(Some(name)).ok.mean());
        (name.clone(), share.0 * means.min().unwrap_or_default().as_secs_f64())
    };
    let mut classes = Vec::from_iter(shares.iter().map(time));
    classes.sort_by(|one, other| other.1.total_cmp(&one.1));
    let most_steps = (budget / (MIN_CYCLES as f64 * MIN_STEP_SECONDS)) as usize;
    classes.truncate(most_steps.saturating_sub(1).clamp(1, MAX_CLASSES));
    let steps = Vec::from_iter(
        [Mix::Whole(shares.clone())].into_iter().chain(classes.into_iter().map(|(name, _)| Mix::Mostly(name))),
    );

    let done = Vec::from_iter(trials.iter().filter(|trial| trial.spec.mix.is_some()));
    let (cycle, place) = (done.len() / steps.len(), done.len() % steps.len());
    let left = budget - done.iter().map(|trial| trial.took.as_secs_f64()).sum::<f64>();
    let has_no_time = left < (budget - left) / cycle.max(1) as f64 / 2.0;
    if place == 0 && (cycle >= CYCLES || cycle >= MIN_CYCLES && has_no_time) {
        return None;
    }
    // A step lasts until its last response, so its requests are sent for less than its share of the time.
    let overrun = done.iter().map(|trial| trial.took.as_secs_f64() - trial.spec.duration.as_secs_f64());
    let seconds = left / (CYCLES * steps.len() - done.len()) as f64 - overrun.sum::<f64>() / done.len().max(1) as f64;
    // Each connection needs the time to get to the later pages of its visit.
    let seconds_each = REQUESTS_EACH / measured().map(|it| it.achieved().0).fold(1.0, f64::max);
    let cpus = measured().map(|it| it.server_cpu_count() as u32).max().unwrap_or_default();
    let connections = Count(((seconds / seconds_each) as u32).max(cpus).min(connections.0).max(1));
    let seconds = seconds.max(seconds_each * f64::from(connections.0));
    let duration = Span::from_millis((1e3 * seconds.max(MIN_STEP_SECONDS)) as u64);
    // Every other cycle runs backwards, which cancels a steady drift in the machine's speed.
    let mix = steps[if cycle % 2 == 0 { place } else { steps.len() - 1 - place }].clone();
    let spec = TrialSpec::new(TrialPurpose::Inspect, Load::Connections(connections), Span::default(), duration, seed);
    Some(TrialSpec { deployment: deployment.clone(), mix: Some(mix), turn: Some(duration), ..spec })
}

/// The steps of one deployment, and the classes whose costs they tell apart.
pub struct MixSteps<'a> {
    /// With each one's share of the workload's requests.
    pub classes: Vec<(String, f64)>,
    cycles: Vec<Vec<&'a Measurement>>,
}

impl<'a> MixSteps<'a> {
    pub fn of(trials: &[&'a Trial]) -> Self {
        let is_sound = |it: &&Measurement| inspection::is_sound(it) && it.cpu_per_request().is_some();
        let steps = trials.iter().filter_map(|it| Some((it.spec.mix.as_ref()?, it.measurement().filter(is_sound))));
        let (mut cycles, mut sound) = (Vec::<Vec<_>>::new(), BTreeMap::new());
        let mut counts = BTreeMap::<Option<&str>, usize>::new();
        for (mix, measured) in steps {
            let class = if let Mix::Mostly(class) = mix { Some(class.as_str()) } else { None };
            let measured = measured.filter(|it| it.observed(class).ok.count() > 0);
            let cycle = counts.entry(class).or_default();
            cycles.resize_with(cycles.len().max(*cycle + 1), Vec::new);
            cycles[*cycle].extend(measured);
            *sound.entry(class).or_insert(0) += usize::from(measured.is_some());
            *cycle += 1;
        }
        let usual =
            trials.iter().find_map(|it| if let Some(Mix::Whole(shares)) = &it.spec.mix { Some(shares) } else { None });
        let share = |(name, share): (&String, &Share)| (name.clone(), share.0);
        let has_steps = |(name, _): &(String, f64)| sound.get(&Some(name)).is_some_and(|&count| count >= MIN_CYCLES);
        let (mut classes, rest): (Vec<_>, Vec<_>) = usual.into_iter().flatten().map(share).partition(has_steps);
        // One class that is left over is known from the whole mix.
        classes.extend(rest.into_iter().reduce(|all, one| (OTHER.to_owned(), all.1 + one.1)));
        Self { classes, cycles }
    }

    /// For each cycle, the CPU seconds of one request of each class, in one tier or in all. None if too many of its
    /// steps failed.
    pub fn costs(&self, tier: Option<&str>) -> Vec<Option<Vec<f64>>> {
        let row = |measured: &&Measurement| {
            let mut counts = vec![0.0; self.classes.len()];
            for class in measured.classes.iter().filter(|class| !class.derived) {
                let place = |name: &str| self.classes.iter().position(|(own, _)| own == name);
                if let Some(place) = place(&class.name).or(place(OTHER)) {
                    counts[place] += class.observed.scheduled() as f64;
                }
            }
            let seconds = |tier: Option<&str>| {
                let tiers = measured.tiers.iter().filter(|it| tier.is_none_or(|name| it.name == name));
                tiers.filter_map(|it| it.cpus_used()).sum::<f64>() * measured.duration.as_secs_f64()
            };
            // The error of a step is in proportion to its CPU time.
            (counts.iter().map(|count| count / seconds(None)).collect(), seconds(tier) / seconds(None))
        };
        self.cycles.iter().map(|cycle| least_squares::fit(&Vec::from_iter(cycle.iter().map(row)))).collect()
    }

    /// Largest first. `capacity` is given if CPU time is what limits it.
    pub fn endpoints(&self, capacity: Option<f64>) -> Vec<EndpointCost> {
        let known_costs = |tier| Vec::from_iter(self.costs(tier).into_iter().flatten());
        let costs = known_costs(None);
        if costs.len() < MIN_CYCLES || self.classes.len() < 2 {
            return Vec::new();
        }
        let shares = Vec::from_iter(costs.iter().map(|cycle| {
            let parts = cycle.iter().zip(&self.classes).map(|(cost, (_, share))| cost * share);
            Vec::from_iter(parts.clone().map(|part| part / parts.clone().sum::<f64>()))
        }));
        let tiers = BTreeSet::from_iter(self.cycles.iter().flatten().flat_map(|it| &it.tiers).map(|tier| &tier.name));
        let by_tier = Vec::from_iter(tiers.into_iter().map(|tier| (tier, known_costs(Some(tier)))));
        let endpoint = |(place, (class, request_share)): (usize, &(String, f64))| {
            let mean = |cycles: &[Vec<f64>]| {
                let mean = MeanEstimate::of(&Vec::from_iter(cycles.iter().map(|it| it[place])))?;
                Some(Interval::from(mean).map(|value| value.max(0.0))).filter(|_| mean.half_width.is_finite())
            };
            let millis = |cycles: &[Vec<f64>]| Some(mean(cycles)?.map(|seconds| 1e3 * seconds));
            let cpu_ms = millis(&costs)?;
            // Where noise makes one tier's cost negative, the others' would exceed the whole.
            let capped = |it: Interval| {
                let estimate = it.estimate_or_low().min(cpu_ms.estimate_or_low());
                Interval { estimate: Some(estimate), low: it.low.min(estimate), ..it }
            };
            let share = mean(&shares)?.map(|share| share.min(1.0));
            Some(EndpointCost {
                class: class.clone(),
                request_share: Share(*request_share),
                cpu_share: Share(share.estimate_or_low()),
                cpu_share_interval: share,
                cpu_ms,
                tier_cpu_ms: by_tier
                    .iter()
                    .filter_map(|(tier, costs)| Some(((*tier).clone(), capped(millis(costs)?))))
                    .collect(),
                capacity_if_halved: capacity.map(|capacity| capacity / (1.0 - share.estimate_or_low() / 2.0)),
            })
        };
        let mut all = Vec::from_iter(self.classes.iter().enumerate().filter_map(endpoint));
        all.sort_by(|one, other| other.cpu_share.0.total_cmp(&one.cpu_share.0));
        all
    }
}

#[cfg(test)]
mod tests {
    use corewise_model::measurement::{ClassTally, TierCpuUsage};
    use corewise_model::reading::Reading;
    use corewise_model::tally::Tally;

    use super::*;

    #[test]
    fn no_tier_costs_more_than_its_endpoint_where_another_comes_out_negative() {
        let step = |lists, items, database| {
            let class = |name: &str, failed| ClassTally::new(name.to_owned(), Tally { failed, ..Tally::COARSE });
            let tier = |name: &str, share| TierCpuUsage {
                name: name.to_owned(),
                host: String::new(),
                cpus: [0].into_iter().collect(),
                cpu: Reading::Value(Share(share)),
            };
            Measurement {
                duration: Span::from_secs(1.0),
                classes: vec![class("list", lists), class("item", items)],
                tiers: vec![tier("app", 0.5), tier("database", database)],
                ..Measurement::default()
            }
        };
        let steps = [step(100, 10, 0.0), step(10, 100, 0.5)];
        let classes = vec![("list".to_owned(), 0.5), ("item".to_owned(), 0.5)];
        let list = &MixSteps { classes, cycles: vec![steps.iter().collect(); MIN_CYCLES] }.endpoints(None)[1];
        // The fit has 4.55 ms in the application, and -0.51 ms in the database.
        assert!((list.cpu_ms.estimate_or_low() - 4.04).abs() < 0.01, "{list:?}");
        assert_eq!(["app", "database"].map(|it| list.tier_cpu_ms[it].estimate), [list.cpu_ms.estimate, Some(0.0)]);
    }
}
